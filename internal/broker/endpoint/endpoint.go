// Package endpoint parses connection strings. It does no network I/O, and
// neither its errors nor its printed forms hold a password.
package endpoint

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// DefaultHeartbeat makes a silent network noticed in about ten seconds.
const DefaultHeartbeat = 6 * time.Second

const maxLength = 8192

// Endpoint says where a bus is and how to log in to it.
type Endpoint struct {
	// Memory is the name of an in-process bus, or "" for a broker.
	Memory string
	// Hosts are the nodes of one cluster, as host:port.
	Hosts    []string
	User     string
	Password string `json:"-"`
	VHost    string
	// TLS is nil for a plain connection.
	TLS *tls.Config `json:"-"`
	// ExternalAuth logs in by the client certificate, not by User and Password.
	ExternalAuth bool
	Heartbeat    time.Duration
	// Management holds the base URLs of the management API, without "/api".
	// It is empty if the API is not to be used.
	Management []string
	// ManagementGuessed says that Management was derived from Hosts, so
	// something other than RabbitMQ may be listening there.
	ManagementGuessed bool
	// QueueType is "quorum", "classic" or "" for the default.
	QueueType string
	// NoStreams says that no stream may be declared on this broker.
	NoStreams bool
	// EntityPath is the entity that a service-bus connection string names, if any.
	EntityPath string
}

// Parse reads a connection string in one of these forms:
//
//	amqp://user:password@host1:5672,host2:5672/vhost?parameter=value
//	amqps://user:password@host/vhost?cacertfile=ca.pem
//	memory://name
//	Endpoint=sb://host/vhost;SharedAccessKeyName=user;SharedAccessKey=password
//
// The parameters are heartbeat (seconds), queue_type (quorum or classic),
// streams (on or off), management (a URL, which may be repeated, or off),
// cacertfile, certfile, keyfile, server_name_indication and auth_mechanism
// (plain or external). Streams are off by default for Amazon MQ's host names.
// Certificate files are read at once.
//
// The last form takes them in its Endpoint. It uses TLS unless the port is
// 5672, or the hosts are loopback and the port is not 5671. A TLS parameter or
// UseDevelopmentEmulator=false forces TLS; UseDevelopmentEmulator=true forbids it.
func Parse(connectionString string) (Endpoint, error) {
	e, err := parse(strings.TrimSpace(connectionString))
	if err != nil {
		return Endpoint{}, fmt.Errorf("bad connection string: %w", err)
	}
	return e, nil
}

func parse(s string) (Endpoint, error) {
	if len(s) > maxLength {
		return Endpoint{}, fmt.Errorf("it is longer than %d bytes", maxLength)
	}
	scheme, rest, _ := strings.Cut(s, "://")
	switch scheme = strings.ToLower(scheme); {
	case scheme == "amqp", scheme == "amqps":
		return parseAMQP(rest, scheme == "amqps")
	case scheme == "memory":
		return parseMemory(rest)
	case strings.Contains(scheme, "="):
		return parseServiceBus(s)
	}
	return Endpoint{}, errors.New("it must start with amqp://, amqps://, memory:// or Endpoint=sb://, " +
		"as in amqp://guest:guest@localhost:5672/")
}

// ForNamespace finds the broker that stands in for a service-bus namespace in
// the environment: in RELBUS_URL_<NAMESPACE>, upper-cased and with _ for all
// but letters and digits, else in RELBUS_URL. For a fully qualified namespace
// its first label alone will do as well.
func ForNamespace(namespace string) (Endpoint, error) {
	if namespace == "" || strings.ContainsAny(namespace, "@=") || strings.Contains(namespace, "://") {
		return Endpoint{}, errors.New("a namespace is a host name, such as orders.servicebus.windows.net; " +
			"for a connection string use NewClientFromConnectionString")
	}
	label, _, _ := strings.Cut(namespace, ".")
	for _, variable := range []string{variableFor(namespace), variableFor(label), "RELBUS_URL"} {
		if value := os.Getenv(variable); value != "" {
			e, err := Parse(value)
			if err != nil {
				return Endpoint{}, fmt.Errorf("%s: %w", variable, err)
			}
			return e, nil
		}
	}
	return Endpoint{}, fmt.Errorf("no broker is set for namespace %q: put a connection string, "+
		"such as amqp://user:password@host/vhost, in %s or RELBUS_URL", namespace, variableFor(namespace))
}

func variableFor(namespace string) string {
	return "RELBUS_URL_" + strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(namespace))
}

// Identity is equal for endpoints with the same hosts and virtual host, or the
// same in-process bus, whatever their users and parameters.
func (e Endpoint) Identity() string {
	if e.Memory != "" {
		return e.String()
	}
	return strings.Join(slices.Sorted(slices.Values(e.Hosts)), ",") + "/" + url.PathEscape(e.VHost)
}

// String is the endpoint as a URL, without its password and parameters.
func (e Endpoint) String() string {
	if e.Memory != "" {
		return "memory://" + e.Memory
	}
	s := "amqp://"
	if e.TLS != nil {
		s = "amqps://"
	}
	if e.User != "" {
		s += url.User(e.User).String() + "@"
	}
	s += strings.Join(e.Hosts, ",") + "/"
	if e.VHost != "/" {
		s += url.PathEscape(e.VHost)
	}
	return s
}

// Format prints String for every verb, so that none reveals the password.
func (e Endpoint) Format(f fmt.State, verb rune) {
	if verb == 'q' {
		_, _ = fmt.Fprintf(f, "%q", e.String())
		return
	}
	_, _ = io.WriteString(f, e.String())
}

// LogValue makes log/slog print String.
func (e Endpoint) LogValue() slog.Value { return slog.StringValue(e.String()) }
