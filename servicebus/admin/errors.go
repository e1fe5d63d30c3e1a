package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/mapping"
)

// hintTimeout bounds the search for a name that differs by case alone.
const hintTimeout = 2 * time.Second

// errNoRule is wrapped when a subscription lacks a rule.
var errNoRule = errors.New("there is no such rule")

// request is the HTTP request that Azure would have been sent. Callers read it in a ResponseError.
type request struct {
	method string
	ref    mapping.Ref
}

// call runs an operation, and gives its error the form that the package promises.
func call[T any](ctx context.Context, c *Client, r request, operation func(context.Context, *core.Bus) (T, error)) (T, error) {
	result, err := withBus(ctx, c, func(ctx context.Context, bus *core.Bus) (T, error) {
		result, err := operation(ctx, bus)
		if buserr.HasCode(err, buserr.CodeNotFound) {
			err = withCaseHint(ctx, bus, r.ref, err)
		}
		return result, err
	})
	if err != nil {
		var zero T
		return zero, c.responseError(r, err)
	}
	return result, nil
}

func withCaseHint(ctx context.Context, bus *core.Bus, missing mapping.Ref, err error) error {
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	entities, _, _ := bus.Entities.List(ctx) // With no list there is no hint.
	for _, want := range []mapping.Ref{missing, mapping.TopicRef(missing.Topic)} {
		for _, e := range entities {
			if e.Ref != want && e.Kind == want.Kind && strings.EqualFold(e.Topic, want.Topic) && strings.EqualFold(e.Name, want.Name) {
				return fmt.Errorf("%w; the broker has %v, and RabbitMQ's names are case-sensitive", err, e.Ref)
			}
		}
	}
	return err
}

func refused(ref mapping.Ref, cause error) error {
	return fmt.Errorf("%v: %w", ref, invalid(cause))
}

func invalid(cause error) error { return fmt.Errorf("%w: %w", buserr.ErrInvalid, cause) }

// statusOf returns 0 for an error that is no answer from the broker.
func statusOf(err error) int {
	switch {
	case errors.Is(err, buserr.ErrExists), isNameTaken(err):
		return http.StatusConflict
	case errors.Is(err, buserr.ErrInvalid):
		return http.StatusBadRequest
	case buserr.HasCode(err, buserr.CodeNotFound), errors.Is(err, errNoRule):
		return http.StatusNotFound
	case buserr.HasCode(err, buserr.CodeUnauthorizedAccess):
		return http.StatusUnauthorized
	default:
		return 0
	}
}

// isNameTaken finds a queue and a topic of one name. Other collisions are no
// 409, which programs take to mean that their entity is there.
func isNameTaken(err error) bool {
	collision, ok := errors.AsType[*mapping.CollisionError](err)
	return ok && collision.First.Name == collision.Second.Name && collision.First.Topic == "" && collision.Second.Topic == ""
}

func (c *Client) responseError(r request, err error) error {
	status := statusOf(err)
	if status == 0 {
		return buserr.Coded(err)
	}
	target := &url.URL{Scheme: "sb", Host: "offline", Path: "/" + names.Address(r.ref)}
	if hosts := c.config.Endpoint.Hosts; len(hosts) > 0 {
		target.Host = hosts[0]
	}
	text := err.Error()
	return runtime.NewResponseErrorWithErrorCode(&http.Response{
		Status:        fmt.Sprintf("%d %s", status, http.StatusText(status)),
		StatusCode:    status,
		Header:        http.Header{"Content-Type": {"text/plain; charset=utf-8"}},
		Body:          io.NopCloser(strings.NewReader(text)),
		ContentLength: int64(len(text)),
		Request:       &http.Request{Method: cmp.Or(r.method, http.MethodGet), URL: target, Header: http.Header{}},
	}, strconv.Itoa(status))
}
