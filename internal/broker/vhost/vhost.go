// Package vhost gives a test, or a benchmark, a RabbitMQ virtual host of its own.
package vhost

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/management"
)

const (
	requestTimeout = 2 * time.Minute
	// deleteTries allows for a large virtual host: the broker hangs up on a request after a minute, and the next goes on from there.
	deleteTries = 10
)

// Create makes an empty virtual host on the broker at an amqp:// or amqps://
// URL, whose user must be an administrator. The connection string that it
// returns has a query, so more parameters can be appended after "&".
func Create(brokerURL, description string) (connectionString string, remove func() error, err error) {
	if !strings.HasPrefix(brokerURL, "amqp://") && !strings.HasPrefix(brokerURL, "amqps://") {
		return "", nil, errors.New("the broker's URL must start with amqp:// or amqps://")
	}
	e, err := endpoint.Parse(brokerURL)
	if err != nil {
		return "", nil, err
	}
	api := management.New(e)
	name := "relbus-test-" + strings.ToLower(rand.Text()[:12])
	do := func(method string, body any, path ...string) error {
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		return api.Do(ctx, method, body, nil, path...)
	}
	remove = func() error {
		err := io.EOF
		for try := 0; try < deleteTries && errors.Is(err, io.EOF); try++ {
			err = do(http.MethodDelete, nil, "vhosts", name)
		}
		if err != nil && !management.IsNotFound(err) {
			return fmt.Errorf("delete virtual host %s: %w", name, err)
		}
		return nil
	}

	if err := do(http.MethodPut, map[string]string{"description": description}, "vhosts", name); err != nil {
		return "", nil, fmt.Errorf("create a virtual host on %v, which takes an administrator and the management plugin: %w", e, err)
	}
	all := map[string]string{"configure": ".*", "write": ".*", "read": ".*"}
	if err := do(http.MethodPut, all, "permissions", name, e.User); err != nil {
		return "", nil, errors.Join(fmt.Errorf("open virtual host %s: %w", name, err), remove())
	}
	parts := Split(brokerURL, e)
	parts.vhost = name
	return parts.String(), remove, nil
}

// URL is an AMQP URL in which the hosts can be swapped.
type URL struct {
	// Hosts has commas between them.
	Hosts        string
	login, vhost string
	query        url.Values
}

// Split takes apart the URL that e was parsed from. It states the management
// address, so that it survives a change of hosts.
func Split(raw string, e endpoint.Endpoint) URL {
	scheme, _, _ := strings.Cut(raw, "://")
	_, rawQuery, _ := strings.Cut(raw, "?")
	query, _ := url.ParseQuery(rawQuery) // It parsed for e.
	if e.ManagementGuessed {
		query["management"] = e.Management
	}
	return URL{
		Hosts: strings.Join(e.Hosts, ","),
		login: scheme + "://" + url.UserPassword(e.User, e.Password).String(),
		vhost: e.VHost,
		query: query,
	}
}

// String has the password in it.
func (u URL) String() string {
	return u.login + "@" + u.Hosts + "/" + url.PathEscape(u.vhost) + "?" + u.query.Encode()
}
