package testbroker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/vhost"
)

// Options configures private nodes. The zero value works.
type Options struct {
	// Version of RabbitMQ; by default RELBUS_TEST_VERSION.
	Version string
	// Config is lines to add to rabbitmq.conf.
	Config string
	// Plugins are enabled beside rabbitmq_management.
	Plugins []string
}

// cluster is what nodes must share to find and trust each other.
type cluster struct {
	install  install
	dir      string
	epmdPort int
	epmd     *process
	nodes    []*Node
}

// StartNode runs a private node on loopback until the test ends.
func StartNode(t testing.TB, options Options) *Node {
	t.Helper()
	return StartCluster(t, 1, options)[0]
}

// StartCluster runs a private cluster on loopback until the test ends.
func StartCluster(t testing.TB, size int, options Options) []*Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), setUpTimeout)
	defer cancel()
	nodes, stop, err := startCluster(ctx, size, options)
	if errors.Is(err, errNoInstall) && os.Getenv("RELBUS_TEST_STRICT") == "" {
		skipped.add(t.Name(), err)
		t.Skip("this test needs a node of its own:", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	for _, n := range nodes {
		n.t = t
	}
	return nodes
}

// ClusterURL is a connection string that lists the nodes, in order.
func ClusterURL(nodes ...*Node) string {
	var e endpoint.Endpoint
	e.User, e.Password, e.VHost, e.ManagementGuessed = "guest", "guest", "/", true
	for _, n := range nodes {
		e.Hosts = append(e.Hosts, loopback(n.port))
		e.Management = append(e.Management, "http://"+loopback(n.port+managementOffset))
	}
	return vhost.Split("amqp://", e).String()
}

func startCluster(ctx context.Context, size int, options Options) (nodes []*Node, stop func(), err error) {
	c := &cluster{}
	if err := c.start(ctx, size, options); err != nil {
		c.stop()
		return nil, nil, err
	}
	return c.nodes, c.stop, nil
}

func (c *cluster) start(ctx context.Context, size int, options Options) (err error) {
	if c.install, err = findInstall(ctx, options.Version); err != nil {
		return err
	}
	if c.dir, err = os.MkdirTemp("", "relbus-rabbitmq-"); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(c.dir, ".erlang.cookie"), []byte(rand.Text()), 0o400); err != nil {
		return err
	}
	if c.epmdPort, err = freePort(); err != nil {
		return err
	}
	// Started here, it is ours to stop. Left to the first node, it would be a daemon.
	if c.epmd, err = startProcess(c.dir, c.env(), filepath.Join(c.install.erlang, "epmd")); err != nil {
		return err
	}
	if err := c.epmd.await(ctx, func() bool { return isListening(ctx, c.epmdPort) }); err != nil {
		return fmt.Errorf("start epmd: %w", err)
	}
	for range size {
		n, err := c.addNode(options)
		if err != nil {
			return err
		}
		if err := n.start(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) stop() {
	for _, n := range c.nodes {
		n.Kill()
	}
	if c.epmd != nil {
		c.epmd.kill()
	}
	_ = os.RemoveAll(c.dir) // It is in the temporary directory.
}

// env is this process's environment, cleared of any other RabbitMQ's settings.
func (c *cluster) env() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RABBITMQ_") })
	return append(env,
		"PATH="+c.install.erlang+string(os.PathListSeparator)+os.Getenv("PATH"),
		"HOME="+c.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+strconv.Itoa(c.epmdPort),
	)
}

// A node's management port is its AMQP port plus this, as relbus guesses.
const managementOffset = 10000

var portsGiven sync.Map

// FreePort returns a loopback port for a listener in Options.Config.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := freePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

// freePort returns a port that is free, as is the one managementOffset above
// it. Both are below the range for outgoing connections, one of which could
// otherwise take the port of a node while it is down.
func freePort() (int, error) {
	for range 100 {
		port := 10000 + mathrand.IntN(managementOffset)
		if _, given := portsGiven.LoadOrStore(port, true); !given && isFree(port) && isFree(port+managementOffset) {
			return port, nil
		}
	}
	return 0, errors.New("found no free port on loopback")
}

func isFree(port int) bool {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", loopback(port))
	return err == nil && listener.Close() == nil
}

func isListening(ctx context.Context, port int) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", loopback(port))
	return err == nil && conn.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
