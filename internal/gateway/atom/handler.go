// Package atom is Service Bus's admin protocol: Atom entries over HTTP, for queues, topics, subscriptions and rules.
//
// It only translates. Package servicebus/admin does the work, on the gateway's bus, so that the two agree on every
// default and refusal. Nothing is read from a request's body or from the broker before its token has been checked.
package atom

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/servicebus/admin"
)

const (
	// callTimeout is under the SDKs' minute, so that an outage reaches them as a 503, which they retry.
	callTimeout = 45 * time.Second
	// maxCalls is how many requests work on the broker at once. The others wait their turn.
	maxCalls = 16
)

// Handler serves the protocol.
type Handler struct {
	bus   *core.Bus
	keys  *auth.Keyring
	log   *slog.Logger
	turns chan struct{}
	// strangers keeps clients that have no key from flooding the log.
	strangers *rate.Limiter
}

// NewHandler returns a Handler that logs each change and each refusal.
func NewHandler(bus *core.Bus, keys *auth.Keyring, log *slog.Logger) *Handler {
	return &Handler{bus: bus, keys: keys, log: log, turns: make(chan struct{}, maxCalls), strangers: rate.NewLimiter(1, 20)}
}

// request is one that has passed the checks of access.
type request struct {
	route
	method string
	host   string
	// isUpdate tells a PUT that changes from one that creates.
	isUpdate bool
	body     content
	page     page
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	var (
		req      request
		document any
	)
	claim, err := h.keys.Verify(r.Header.Get("Authorization"), time.Now())
	if err != nil {
		err = unauthorized(err)
	} else if req, err = h.admit(r, claim); err == nil {
		document, err = h.perform(ctx, req)
	}

	status, level := http.StatusOK, slog.LevelInfo
	attrs := []any{"method", r.Method, "path", fmt.Sprintf("%.600s", r.URL.Path), "key", claim.KeyName, "peer", r.RemoteAddr}
	switch {
	case err != nil:
		refusal := refusalOf(err)
		status, document, attrs = refusal.Code, refusal, append(attrs, "error", refusal.Detail)
		if claim.KeyName == "" && !h.strangers.Allow() {
			level = slog.LevelDebug
		} else if status == http.StatusUnauthorized || status >= http.StatusInternalServerError {
			level = slog.LevelWarn
		}
	case r.Method == http.MethodGet:
		level = slog.LevelDebug
	case r.Method == http.MethodPut && !req.isUpdate:
		status = http.StatusCreated
	}
	h.log.Log(ctx, level, "admin request", append(attrs, "status", status)...)
	write(w, status, document)
}

// admit checks a request's rights, and reads it.
func (h *Handler) admit(r *http.Request, claim auth.Claim) (req request, err error) {
	req = request{method: r.Method, host: r.Host, isUpdate: r.Header.Get("If-Match") != ""}
	if req.route, err = parseRoute(r.URL.Path); err != nil {
		return req, err
	}
	if err := claim.Check(auth.Manage, auth.Target{Path: req.path, Entity: req.entity}, time.Now()); err != nil {
		return req, unauthorized(err)
	}
	if r.Method != http.MethodPut {
		req.page, err = parsePage(r.URL.Query())
		return req, err
	}
	if req.body, err = readEntry(r.Body); err != nil {
		return req, err
	}
	d := cmp.Or(req.body.Queue, req.body.Subscription, &description{})
	return req, cmp.Or(
		h.checkForwarding(d.ForwardTo, r.Header.Get("ServiceBusSupplementaryAuthorization"), claim),
		h.checkForwarding(d.ForwardDeadLetteredMessagesTo, r.Header.Get("ServiceBusDlqSupplementaryAuthorization"), claim),
	)
}

// checkForwarding keeps a key from sending, by way of its own entity, to one that it may not send to.
// The SDKs add a token for the target; without one, the request's own must cover it.
func (h *Handler) checkForwarding(target *string, token string, claim auth.Claim) (err error) {
	name := forwardingName(target)
	if name == nil {
		return nil
	}
	if token != "" {
		claim, err = h.keys.Verify(token, time.Now())
	}
	if err == nil {
		err = claim.Check(auth.Send, auth.Target{Path: *name, Entity: queueOrTopic(*name)}, time.Now())
	}
	if err != nil {
		return refuse(http.StatusUnauthorized, "forwarding to %.300q: %v", *name, err)
	}
	return nil
}

// perform returns the document to answer with, which is nil after a DELETE.
func (h *Handler) perform(ctx context.Context, r request) (any, error) {
	select {
	case h.turns <- struct{}{}:
		defer func() { <-h.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	entities, rules := entities{h.bus}, rules{lend(h.bus, nil)}
	switch (operation{r.method, r.resource}) {
	case operation{http.MethodGet, namespaceResource}:
		return h.namespace(ctx, r)
	case operation{http.MethodGet, entityList}:
		return entities.list(ctx, r)
	case operation{http.MethodGet, entityResource}:
		return entities.get(ctx, r)
	case operation{http.MethodPut, entityResource}:
		return entities.put(ctx, r)
	case operation{http.MethodDelete, entityResource}:
		return nil, entities.delete(ctx, r)
	case operation{http.MethodGet, ruleList}:
		return rules.list(ctx, r)
	case operation{http.MethodGet, ruleResource}:
		return rules.get(ctx, r)
	case operation{http.MethodPut, ruleResource}, operation{http.MethodPut, ruleList}: // Go leaves $Default out of the path.
		return rules.put(ctx, r)
	case operation{http.MethodDelete, ruleResource}:
		return nil, rules.delete(ctx, r)
	}
	return nil, refuse(http.StatusMethodNotAllowed, "%.20s is not for %.300q: GET reads, and PUT and DELETE take one entity or rule", r.method, r.path)
}

type operation struct {
	method   string
	resource resource
}

func (h *Handler) namespace(ctx context.Context, r request) (entry, error) {
	e := h.bus.Transport.Endpoint
	info := &namespaceInfo{Name: cmp.Or(e.Memory, e.VHost), MessagingSKU: "RabbitMQ", NamespaceType: "Messaging"}
	return newEntry(r.host, r.path, info.Name, content{Namespace: info}), h.bus.Ping(ctx)
}

// lend returns an admin client that works on bus, and whose pagers list the given entities.
func lend(bus *core.Bus, listed []catalog.Entity) *admin.Client {
	client := new(admin.Client)
	*core.LoanOf(client) = core.Loan{Bus: bus, Listed: listed}
	return client
}

func write(w http.ResponseWriter, status int, document any) {
	switch document.(type) {
	case entry:
		w.Header().Set("Content-Type", "application/atom+xml;type=entry;charset=utf-8")
	case feed:
		w.Header().Set("Content-Type", "application/atom+xml;type=feed;charset=utf-8")
	case *refusalError:
		w.Header().Set("Content-Type", "application/xml;charset=utf-8")
	}
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(document) // It fails only if the client has gone.
}
