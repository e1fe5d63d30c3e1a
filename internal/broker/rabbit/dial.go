package rabbit

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
)

const (
	// hostTimeout is a host's share of a Dial while others remain to be tried.
	hostTimeout = 2 * time.Second
	// lastHostTimeout bounds a Dial whose context does not.
	lastHostTimeout = 10 * time.Second
	frameSize       = 128 << 10
)

type dialer struct {
	endpoint endpoint.Endpoint
	lastGood atomic.Int64
	// These hold what the broker has refused, for all of the dialer's connections.
	streams     streamSupport
	channels    *channelBudget
	connections refusals
}

// NewDialer returns a Dialer for the endpoint's hosts. It does no I/O.
func NewDialer(e endpoint.Endpoint) broker.Dialer {
	e.Heartbeat = cmp.Or(e.Heartbeat, endpoint.DefaultHeartbeat)
	d := &dialer{endpoint: e, channels: newChannelBudget(limitPatience(e.Heartbeat))}
	d.streams.off = e.NoStreams
	d.connections.patience = limitPatience(e.Heartbeat)
	return d
}

func (d *dialer) Dial(ctx context.Context, name string) (broker.Conn, error) {
	hosts := d.endpoint.Hosts
	if len(hosts) == 0 {
		return nil, fmt.Errorf("%w: the endpoint has no host", broker.ErrClosed)
	}
	var failures []string
	var tlsErrs []error
	full := 0
	first := int(d.lastGood.Load())
	for n := range hosts {
		i := (first + n) % len(hosts)
		timeout := hostTimeout
		if n == len(hosts)-1 {
			timeout = lastHostTimeout
		}
		c, err := d.dialHost(ctx, hosts[i], name, timeout)
		switch {
		case err == nil:
			d.lastGood.Store(int64(i))
			d.connections.forget()
			return c, nil
		case broker.Is(err, broker.CodeAccessRefused):
			return nil, err // The nodes of a cluster share their users.
		case ctx.Err() != nil:
			failures = append(failures, hosts[i]+": no answer")
			return nil, fmt.Errorf("%w: %s: %w", broker.ErrClosed, strings.Join(failures, "; "), ctx.Err())
		case errors.Is(err, broker.ErrTLS):
			tlsErrs = append(tlsErrs, err)
		case errors.As(err, new(limitError)):
			full++
		}
		failures = append(failures, hosts[i]+": "+err.Error())
	}
	// While any host is merely down, trying again may yet succeed.
	if len(tlsErrs) == len(hosts) {
		return nil, fmt.Errorf("%s: %w", hosts[first], tlsErrs[0])
	}
	if full == len(hosts) {
		return nil, d.connections.refuse(time.Now(), limitError(strings.Join(failures, "; ")))
	}
	return nil, fmt.Errorf("%w: %s", broker.ErrClosed, strings.Join(failures, "; "))
}

func (d *dialer) dialHost(ctx context.Context, host, name string, timeout time.Duration) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", host)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = tcp.Close() })
	c, err := d.handshake(ctx, tcp, host, name)
	if !stop() {
		if err == nil {
			c.Close()
		}
		err = fmt.Errorf("no answer within %v", timeout)
	}
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return c, nil
}

func (d *dialer) handshake(ctx context.Context, tcp net.Conn, host, name string) (*conn, error) {
	e := d.endpoint
	stream := tcp
	if e.TLS != nil {
		config := e.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(host)
		}
		secure := tls.Client(tcp, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, cmp.Or(certificateError(err), fmt.Errorf("TLS handshake: %w; is this a TLS port?", err))
		}
		stream = secure
	}

	// An idle broker is heard from at least once in each heartbeat period.
	s := newSocket(tcp, stream, e.Heartbeat+max(e.Heartbeat/2, time.Second))
	properties := amqp.Table{"product": "relbus", "platform": "Go", "connection_name": clip(name)}
	auth := login{Authentication: &amqp.PlainAuth{Username: e.User, Password: e.Password}, properties: properties}
	if e.ExternalAuth {
		auth.Authentication = &amqp.ExternalAuth{}
	}
	connection, err := amqp.Open(s, amqp.Config{
		SASL:       []amqp.Authentication{auth},
		Vhost:      e.VHost,
		FrameSize:  frameSize,
		Heartbeat:  e.Heartbeat,
		Properties: properties,
		Locale:     "en_US",
	})
	if err != nil {
		readErr := s.readError()
		_ = s.Close()
		return nil, d.openError(err, readErr)
	}
	return newConn(connection, s, &d.streams, d.channels), nil
}

// login asks the broker to say when it refuses a login. Otherwise it hangs up
// after three silent seconds, which cannot be told from a network fault. The
// library overwrites the capabilities that it is given, and Response is the one
// hook between that and sending them.
type login struct {
	amqp.Authentication
	properties amqp.Table
}

func (l login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}

func (d *dialer) openError(err, readErr error) error {
	e := d.endpoint
	var reply *amqp.Error
	fromBroker := errors.As(err, &reply) && reply.Server
	switch {
	case errors.Is(err, amqp.ErrSASL):
		return refusef(broker.CodeAccessRefused, "the broker does not offer this way to log in; "+
			"check auth_mechanism in the connection string against the broker's auth_mechanisms")
	case fromBroker && reply.Code == amqp.AccessRefused && e.ExternalAuth:
		return refusef(broker.CodeAccessRefused, "the login was refused: the client certificate names no user of the broker")
	case fromBroker && reply.Code == amqp.AccessRefused:
		return refusef(broker.CodeAccessRefused, "the login was refused for user %q: check the user and password", e.User)
	case fromBroker && reply.Code == amqp.NotAllowed && strings.HasSuffix(reply.Reason, "not found"):
		return refusef(broker.CodeAccessRefused, "virtual host %q does not exist: create it, or name another", e.VHost)
	case fromBroker && reply.Code == amqp.NotAllowed && strings.Contains(reply.Reason, "connection limit ("):
		return connectionLimitError(replyText(reply))
	case fromBroker && reply.Code == amqp.NotAllowed:
		return refusef(broker.CodeAccessRefused, "virtual host %q is closed to user %q: %s", e.VHost, e.User, reply.Reason)
	case fromBroker:
		return errors.New(reply.Reason)
	}
	// Under TLS 1.3 the verdict on a client certificate comes with the first read.
	return cmp.Or(certificateError(readErr),
		fmt.Errorf("AMQP handshake: %w; is this an AMQP port, and does it need amqps://?", cmp.Or(readErr, err)))
}

// certificateError explains a TLS failure that trying again will not mend. It
// returns nil for any other error.
func certificateError(err error) error {
	var (
		network *net.OpError
		hint    string
	)
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		hint = "give the certificate of the broker's CA as cacertfile in the connection string"
	case errors.As(err, new(x509.HostnameError)):
		hint = "the broker's certificate must list this host as a subject alternative name (SAN); " +
			"reissue it, or give a name that it lists as server_name_indication"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		hint = "check the broker's certificate"
	case errors.As(err, new(tls.RecordHeaderError)):
		hint = "this port does not speak TLS; use the broker's TLS port, or amqp://"
	case errors.As(err, &network) && network.Op == "remote error":
		hint = "the broker may need a client certificate that it trusts, as certfile and keyfile"
	default:
		return nil
	}
	return fmt.Errorf("%w: %w; %s", broker.ErrTLS, err, hint)
}

func clip(s string) string {
	return strings.ToValidUTF8(s[:min(len(s), maxShortString)], "")
}
