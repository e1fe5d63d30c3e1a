package servicebus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/transport"
)

// Client makes senders and receivers, which share its connections and its locks.
type Client struct {
	handle
	bus      *core.Bus
	observer Observer
}

type handle = core.Handle

// ClientOptions configures a [Client].
type ClientOptions struct {
	// TLSConfig sets, for example, a private CA or a client certificate. It
	// needs a connection string that asks for TLS.
	TLSConfig *tls.Config
	// ApplicationID starts the names of the client's connections in RabbitMQ.
	ApplicationID string
	// CustomEndpoint is a host or host:port to dial instead of the connection
	// string's, whose name the certificate must still have.
	CustomEndpoint string
	// NewWebSocketConn is refused: RabbitMQ does not carry AMQP 0-9-1 over WebSockets.
	NewWebSocketConn func(ctx context.Context, args NewWebSocketConnArgs) (net.Conn, error)
	RetryOptions     RetryOptions

	// Logger hears of reconnections and of trouble in the background. The default is silence.
	Logger *slog.Logger
	// Observer hears of each send, receive, handler call and settlement. See package otelbus.
	Observer Observer
}

// NewWebSocketConnArgs is the argument of [ClientOptions.NewWebSocketConn].
type NewWebSocketConnArgs struct {
	Host string
}

// RetryOptions says how a call goes on after the connection is lost. Its context always ends it.
type RetryOptions struct {
	// MaxRetries limits the retries of a call; below zero there are none. By
	// default a call keeps trying for two minutes, or three times if the client
	// has never reached the broker.
	MaxRetries int32
	// RetryDelay is the first pause, which then doubles. The default is 50 ms.
	RetryDelay time.Duration
	// MaxRetryDelay is the longest pause. The default is 1 s.
	MaxRetryDelay time.Duration
}

// NewClientFromConnectionString returns a client. It connects at first use. The forms are:
//
//	amqp://user:password@host:5672/vhost      (amqps:// for TLS; several hosts between commas)
//	memory://name                             (offline: one name is one bus within the process)
//	Endpoint=sb://host/vhost;SharedAccessKeyName=user;SharedAccessKey=password
func NewClientFromConnectionString(connectionString string, options *ClientOptions) (*Client, error) {
	e, err := endpoint.Parse(connectionString)
	if err != nil {
		return nil, buserr.BadArgument(err)
	}
	return newClient(e, options)
}

// NewClient returns a client of the broker that stands in for a namespace. Its
// connection string is in the environment: for orders.example.net, in
// RELBUS_URL_ORDERS_EXAMPLE_NET or else RELBUS_URL. The credential is never used.
func NewClient(fullyQualifiedNamespace string, _ azcore.TokenCredential, options *ClientOptions) (*Client, error) {
	e, err := endpoint.ForNamespace(fullyQualifiedNamespace)
	if err != nil {
		return nil, buserr.BadArgument(err)
	}
	return newClient(e, options)
}

func newClient(e endpoint.Endpoint, options *ClientOptions) (*Client, error) {
	o := orZero(options)
	if o.NewWebSocketConn != nil {
		return nil, buserr.Errorf(CodeInvalidArgument, "NewWebSocketConn cannot be honoured, as RabbitMQ has no AMQP 0-9-1 over WebSockets: leave it nil")
	}
	if e.Memory == "" { // Offline there is no network to set up, and the same program must run.
		if err := o.applyNetwork(&e); err != nil {
			return nil, buserr.BadArgument(err)
		}
	}
	bus := core.New(transport.Config{Endpoint: e, Name: o.ApplicationID, Logger: o.Logger, Retry: transport.RetryOptions(o.RetryOptions)})
	return &Client{core.NewHandle(bus), bus, o.Observer}, nil
}

func (o ClientOptions) applyNetwork(e *endpoint.Endpoint) error {
	if o.TLSConfig != nil {
		if e.TLS == nil {
			return errors.New("TLSConfig is set, but the connection string asks for no TLS: use amqps://, or leave TLSConfig nil")
		}
		config := o.TLSConfig.Clone()
		if config.RootCAs == nil {
			config.RootCAs = e.TLS.RootCAs
		}
		if len(config.Certificates) == 0 {
			config.Certificates = e.TLS.Certificates
		}
		if config.ServerName == "" {
			config.ServerName = e.TLS.ServerName
		}
		e.TLS = config
	}
	if o.CustomEndpoint == "" {
		return nil
	}
	name, port, err := net.SplitHostPort(e.Hosts[0])
	if err != nil {
		return fmt.Errorf("CustomEndpoint: %w", err)
	}
	if e.TLS != nil && e.TLS.ServerName == "" {
		e.TLS.ServerName = name
	}
	e.Hosts = []string{o.CustomEndpoint}
	if _, _, err := net.SplitHostPort(o.CustomEndpoint); err != nil {
		e.Hosts[0] = net.JoinHostPort(o.CustomEndpoint, port)
	}
	return nil
}

// Close closes the client with its senders and receivers. Messages that are
// still locked go back to their queues, with one failed delivery counted.
func (c *Client) Close(ctx context.Context) error { return c.bus.Close(ctx) }

// orZero reads nil options as the defaults.
func orZero[T any](options *T) (value T) {
	if options != nil {
		value = *options
	}
	return value
}
