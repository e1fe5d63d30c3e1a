// Package management is a small client for RabbitMQ's HTTP API. It holds no
// connection between calls and follows no redirect.
package management

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
)

const (
	connectTimeout  = 3 * time.Second
	probeTimeout    = 5 * time.Second
	requestTimeout  = 2 * time.Minute
	maxResponseSize = 64 << 20
	realm           = `realm="RabbitMQ Management"`
)

// Client calls the management API of one cluster. It is safe for concurrent use.
type Client struct {
	endpoint endpoint.Endpoint
	http     *http.Client
	// trusted says, for each address, that credentials may be sent there.
	trusted  []atomic.Bool
	lastGood atomic.Int64
}

// StatusError is an answer other than success. If the API is closed to the
// user, it matches broker.ErrNoManagement.
type StatusError struct {
	Status int
	Reason string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the management API answered %q (status code %d)", e.Reason, e.Status)
}

// IsNotFound reports whether err says that an object does not exist.
func IsNotFound(err error) bool {
	var status *StatusError
	return errors.As(err, &status) && status.Status == http.StatusNotFound
}

// New returns a client for the endpoint's management addresses. It does no I/O.
func New(e endpoint.Endpoint) *Client {
	c := &Client{
		endpoint: e,
		trusted:  make([]atomic.Bool, len(e.Management)),
		http: &http.Client{
			Timeout:       requestTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Transport: &http.Transport{
				DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
				TLSClientConfig:     e.TLS.Clone(),
				TLSHandshakeTimeout: connectTimeout,
				DisableKeepAlives:   true,
			},
		},
	}
	for i := range c.trusted {
		c.trusted[i].Store(!e.ManagementGuessed)
	}
	return c
}

// Do calls /api/<path>, escaping each segment. A non-nil body is sent as JSON,
// and the answer is decoded into a non-nil out, with json.Number for numbers of
// no stated type. An API that is off, out of reach or closed to the user gives
// broker.ErrNoManagement, and any other refusal a *StatusError.
func (c *Client) Do(ctx context.Context, method string, body, out any, path ...string) error {
	return c.do(ctx, method, nil, body, out, path)
}

// Get is Do for a GET with query parameters.
func (c *Client) Get(ctx context.Context, query url.Values, out any, path ...string) error {
	return c.do(ctx, http.MethodGet, query, nil, out, path)
}

func (c *Client) do(ctx context.Context, method string, query url.Values, body, out any, path []string) error {
	bases := c.endpoint.Management
	if len(bases) == 0 {
		return fmt.Errorf("%w: the connection string gives it no address; add management=http://host:15672", broker.ErrNoManagement)
	}
	target, err := apiPath(path, query)
	if err != nil {
		return err
	}
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return fmt.Errorf("encode a management request: %w", err)
		}
	}

	first := int(c.lastGood.Load())
	for n := range bases {
		i := (first + n) % len(bases)
		if err = c.identify(ctx, i); err != nil {
			continue
		}
		var answer []byte
		var status int
		if status, answer, err = c.send(ctx, method, bases[i]+target, payload); err == nil {
			c.lastGood.Store(int64(i))
			return c.decode(status, answer, out)
		}
		if method == http.MethodPost {
			break // It may have taken effect, and is not safe to repeat.
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w; enable the rabbitmq_management plugin, or give its address as management=URL "+
		"in the connection string", broker.ErrNoManagement, err)
}

func apiPath(segments []string, query url.Values) (string, error) {
	var path strings.Builder
	path.WriteString("/api")
	for _, segment := range segments {
		// The server resolves these even when escaped, and would act on another object.
		if segment == "" || segment == "." || segment == ".." {
			return "", fmt.Errorf("the management API cannot address the name %q", segment)
		}
		path.WriteString("/" + url.PathEscape(segment))
	}
	if len(query) > 0 {
		path.WriteString("?" + query.Encode())
	}
	return path.String(), nil
}

// identify keeps the password from whatever else listens at a guessed address.
func (c *Client) identify(ctx context.Context, i int) error {
	if c.trusted[i].Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	base := c.endpoint.Management[i]
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/api/whoami", http.NoBody)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return withoutTimeout(err)
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized || !strings.Contains(response.Header.Get("WWW-Authenticate"), realm) {
		return fmt.Errorf("what listens at %s is not RabbitMQ", base)
	}
	c.trusted[i].Store(true)
	return nil
}

func (c *Client) send(ctx context.Context, method, target string, payload []byte) (status int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(payload))
	if err != nil {
		return 0, nil, err
	}
	request.SetBasicAuth(c.endpoint.User, c.endpoint.Password)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, withoutTimeout(err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxResponseSize+1))
	return response.StatusCode, answer, withoutTimeout(err)
}

// withoutTimeout keeps our own time limits from passing for the caller's.
func withoutTimeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New(err.Error())
	}
	return err
}

func (c *Client) decode(status int, answer []byte, out any) error {
	switch {
	case len(answer) > maxResponseSize:
		return fmt.Errorf("the management API's answer is over %d MiB", maxResponseSize>>20)
	case status >= http.StatusMultipleChoices:
		return c.refusal(status, answer)
	case out == nil || len(answer) == 0:
		return nil
	}
	if err := decodeJSON(answer, out); err != nil {
		return fmt.Errorf("%w: its answer is not the JSON expected: %w", broker.ErrNoManagement, err)
	}
	return nil
}

func decodeJSON(data []byte, out any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(out)
}

func (c *Client) refusal(status int, answer []byte) error {
	detail := struct {
		Reason string `json:"reason"`
	}{http.StatusText(status)}
	_ = json.Unmarshal(answer, &detail) // Without a reason, the status text stands.
	err := &StatusError{Status: status, Reason: detail.Reason}
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: %w; user %q needs the right password, the management tag and access to the virtual host",
			broker.ErrNoManagement, err, c.endpoint.User)
	case status < http.StatusBadRequest:
		return fmt.Errorf("%w: %w; redirects are not followed, so give the final address as management=URL",
			broker.ErrNoManagement, err)
	}
	return err
}
