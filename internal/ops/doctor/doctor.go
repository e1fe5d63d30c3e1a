// Package doctor checks the way to a broker step by step, and then looks for
// what endangers messages there. It creates nothing.
package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/rabbit"
)

// Status is how a check went.
type Status string

// The statuses. Failed means that clients cannot work.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Check is one result. A step can give several.
type Check struct {
	Step   string `json:"step"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Advice is the way out.
	Advice string `json:"advice,omitempty"`
	// Command carries out the advice, in a POSIX shell on one of the broker's nodes.
	Command string `json:"command,omitempty"`
}

const (
	stepName       = "name"
	stepPort       = "port"
	stepTLS        = "tls"
	stepLogin      = "login"
	stepVHost      = "vhost"
	stepRights     = "rights"
	stepStreams    = "streams"
	stepManagement = "management"
	stepAlarms     = "alarms"
	stepConsumers  = "consumers"
	stepLimits     = "limits"
	stepPolicies   = "policies"
)

var steps = []string{
	stepName, stepPort, stepTLS, stepLogin, stepVHost, stepRights, stepStreams,
	stepManagement, stepAlarms, stepConsumers, stepLimits, stepPolicies,
}

// quickTimeout limits what a healthy broker does at once.
const quickTimeout = 5 * time.Second

// Examine runs the checks, each within timeout, and reports them in order.
func Examine(ctx context.Context, e endpoint.Endpoint, timeout time.Duration) Report {
	report := Report{Broker: e.String()}
	x := &examination{endpoint: e, api: management.New(e), timeout: timeout, checks: map[string][]Check{}}
	skipped := "an earlier step failed"
	if conn := connect(ctx, x); conn != nil {
		defer conn.Close()
		report.Connected, skipped = true, "it needs the management API"
		x.version = conn.Version()
		alarmed := false
		if checkManagement(ctx, x) {
			alarmed = checkAlarms(ctx, x)
			checkConsumers(ctx, x)
			checkQueues(ctx, x)
		} else {
			x.add(stepPolicies, Skipped, "without the management API, neither this check nor a relbus client can see policies", "")
		}
		checkRights(ctx, x, conn, alarmed)
		checkStreams(ctx, x, conn) // It comes last, since a refusal can close the connection.
	}
	for _, step := range steps {
		if len(x.checks[step]) == 0 {
			x.add(step, Skipped, skipped, "")
		}
		report.Checks = append(report.Checks, x.checks[step]...)
	}
	return report
}

// checkQueues runs the checks that need the list of queues.
func checkQueues(ctx context.Context, x *examination) {
	policies, listErr := listPolicies(ctx, x)
	queues, err := listQueues(ctx, x, listErr != nil)
	if err != nil {
		x.cannotTell(stepLimits, err)
		x.cannotTell(stepPolicies, err)
		return
	}
	checkLimits(ctx, x, len(queues))
	checkPolicies(ctx, x, queues, policies, listErr)
}

func connect(ctx context.Context, x *examination) broker.Conn {
	e := x.endpoint
	e.Hosts = nil
	for _, host := range x.endpoint.Hosts {
		if reach(ctx, x, host) {
			e.Hosts = append(e.Hosts, host)
		}
	}
	if len(e.Hosts) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	conn, err := rabbit.NewDialer(e).Dial(ctx, "relbus-cli doctor")
	refusal, refused := errors.AsType[*broker.Error](err)
	loggedIn := fmt.Sprintf("user %q is accepted", e.User)
	if e.ExternalAuth {
		loggedIn = "the client certificate is accepted"
	}
	switch {
	case err == nil:
		x.add(stepLogin, OK, loggedIn, "")
		x.add(stepVHost, OK, fmt.Sprintf("%q is open", e.VHost), "")
	case reachedLimit(x, err):
		x.add(stepLogin, OK, loggedIn, "")
	case refused && strings.HasPrefix(refusal.Text, "virtual host"):
		x.add(stepLogin, OK, loggedIn, "")
		x.add(stepVHost, Failed, refusal.Text, "See `rabbitmqctl list_vhosts`, and open it to the user with `rabbitmqctl set_permissions`. In a URL, write a / in its name as %2F.")
	case refused:
		x.add(stepLogin, Failed, refusal.Text, "In a URL, percent-encode a password's @, /, # and %. The user guest may log in from the broker's own machine only.")
	case errors.Is(err, broker.ErrTLS):
		x.checks[stepTLS] = nil // Under TLS 1.3 the verdict on a client certificate comes after the handshake.
		x.add(stepTLS, Failed, err.Error(), "Give a certificate that the broker trusts, as certfile and keyfile in the URL.")
	default:
		x.add(stepLogin, Failed, err.Error(), "AMQP is usually on port 5672, and on 5671 with amqps://. Port 15672 is the management API.")
	}
	return conn
}

// reach checks one node's name, port and certificate.
func reach(ctx context.Context, x *examination, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, min(x.timeout, quickTimeout))
	defer cancel()
	host, _, _ := net.SplitHostPort(address)
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		x.add(stepName, Failed, err.Error(), "Check the host's spelling, and this machine's DNS.")
		return false
	}
	x.add(stepName, OK, fmt.Sprintf("%s is %s", host, strings.Join(addresses, ", ")), "")

	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		x.add(stepPort, Failed, err.Error(), "Check that RabbitMQ runs, that `rabbitmq-diagnostics listeners` shows this port, and that no firewall is in the way.")
		return false
	}
	defer func() { _ = tcp.Close() }()
	x.add(stepPort, OK, address+" takes connections", "")

	if x.endpoint.TLS == nil {
		x.add(stepTLS, Skipped, "the connection to "+address+" is not encrypted", "")
		return true
	}
	config := x.endpoint.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName = host
	}
	secure := tls.Client(tcp, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		x.add(stepTLS, Failed, address+": "+err.Error(), tlsAdvice(err))
		return false
	}
	checkCertificate(x, address, secure.ConnectionState())
	return true
}
