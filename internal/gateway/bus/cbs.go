package bus

import (
	"context"
	"net/http"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

// serveCBS serves a link of the node that takes tokens.
func serveCBS(c *client, link *server.Link, a address) error {
	if link.Request.IsReceiver {
		serveReplies(c, link, a)
		return nil
	}
	requestNode{
		client: c, address: a, statusKeys: [...]string{"status-code", "status-description", "error-condition"},
		maxSize: 4 * auth.MaxToken, // It leaves room for an Entra token, whose sender is then told what to use.
		handle:  func(ctx context.Context, r *request) (response, error) { return putToken(ctx, c, r) },
	}.serveRequests(link)
	return nil
}

func putToken(ctx context.Context, c *client, r *request) (response, error) {
	if operation := r.text("operation"); operation != "put-token" {
		return response{}, codec.Errorf(codec.NotImplemented, "$cbs has no operation %.100q: use put-token", operation)
	}
	token, _ := codec.Text(r.Body.Value)
	now, audience := time.Now(), splitAddress(r.text("name"))
	claim, err := c.keys.Verify(token, now)
	isEntity := audience.entity.Check() == nil
	if err == nil && isEntity { // This comes before the look-up, so that a key learns nothing of entities that it is not for.
		err = claim.Check(auth.Send|auth.Listen, audience.target(), now)
	}
	if err != nil {
		return response{}, buserr.Unauthorized.Mark(err)
	}
	if err := c.grant(claim); err != nil {
		return response{}, err
	}
	// Go's SDK, which alone gives the expiry as text, reports a missing entity as such only if it hears of it here.
	// Python's would call it a failure to authenticate, and drop the cause. So the others hear of it from the link.
	if isEntity && r.text("expiration") != "" {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if _, err := c.find(ctx, audience); buserr.IsMissing(err) {
			return response{}, err
		}
	}
	return response{status: http.StatusAccepted}, nil
}
