// Package testbroker gives tests a real RabbitMQ: a shared one with a virtual
// host for each test, private nodes and clusters to break, and a proxy that
// fails as networks do.
//
// It reads these environment variables:
//
//	RELBUS_TEST_URL       an amqp:// or amqps:// URL, with an administrator's login, to use as the shared broker
//	RELBUS_TEST_VERSION   the version of RabbitMQ to start; by default 4.2.5, or the one on PATH
//	RELBUS_TEST_INSTALLS  the directory that holds rabbitmq-<version>; by default in the user's cache
//	RELBUS_TEST_STRICT    if set, a test that needs a private node fails, rather than skips, without one
package testbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/broker/vhost"
	"github.com/relbus/relbus/internal/testenv/container"
)

const (
	defaultVersion = "4.2.5"
	setUpTimeout   = 10 * time.Minute
)

var (
	sharedURL  string
	vhostsUsed atomic.Int64
	skipped    skipList
)

// Main finds or starts the shared broker, says which, runs the tests and
// returns their exit code. m is usually a *testing.M.
func Main(m interface{ Run() int }) int {
	ctx, cancel := context.WithTimeout(context.Background(), setUpTimeout)
	defer cancel()
	address, source, stop, err := findBroker(ctx)
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbroker:", err)
		return 1
	}
	defer stop()
	e, err := endpoint.Parse(address)
	var version string
	if err == nil {
		version, err = rabbit.NewInspector(e).Version(ctx)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "testbroker: the broker from %s: %v\n", source, err)
		return 1
	}
	fmt.Printf("testbroker: RabbitMQ %s at %v, from %s\n", version, e, source)

	sharedURL = address
	code := m.Run()
	fmt.Printf("testbroker: the tests used %d virtual hosts\n", vhostsUsed.Load())
	fmt.Print(skipped.summary())
	return code
}

func findBroker(ctx context.Context) (address, source string, stop func(), err error) {
	if address = os.Getenv("RELBUS_TEST_URL"); address != "" {
		if !strings.HasPrefix(address, "amqp") {
			return "", "", nil, errors.New("RELBUS_TEST_URL must start with amqp:// or amqps://")
		}
		return address, "RELBUS_TEST_URL", func() {}, nil
	}
	version := os.Getenv("RELBUS_TEST_VERSION")
	noEngine := container.FindEngine(ctx)
	if noEngine == nil {
		image := "rabbitmq:" + cmp.Or(version, defaultVersion) + "-management"
		if address, stop, err = container.Start(ctx, image); err == nil {
			return address, "testcontainers", stop, nil
		}
		fmt.Fprintln(os.Stderr, "testbroker: no container, so trying a local node:", err)
	}
	nodes, stop, err := startCluster(ctx, 1, Options{Plugins: []string{"rabbitmq_consistent_hash_exchange"}})
	if errors.Is(err, errNoInstall) {
		err = fmt.Errorf("%w; or start Docker, or set RELBUS_TEST_URL to a broker with the management plugin", err)
		err = errors.Join(err, noEngine)
	}
	if err != nil {
		return "", "", nil, err
	}
	return nodes[0].URL(), "a local rabbitmq-server in " + nodes[0].cluster.install.scripts, stop, nil
}

// URL is the shared broker's connection string, while Main runs.
func URL() string { return sharedURL }

// VHost returns the connection string of a fresh virtual host on the shared
// broker. It has a query, so more parameters can be appended after "&". The
// virtual host is deleted when the test ends.
func VHost(t testing.TB) string {
	t.Helper()
	if sharedURL == "" {
		t.Fatal("testbroker.VHost needs testbroker.Main in TestMain")
	}
	return VHostOn(t, sharedURL)
}

// VHostOn is VHost for the broker at an amqp:// or amqps:// URL.
func VHostOn(t testing.TB, brokerURL string) string {
	t.Helper()
	address, remove, err := vhost.Create(brokerURL, t.Name())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := remove(); err != nil {
			t.Error(err)
		}
	})
	vhostsUsed.Add(1)
	return address
}

// Endpoint parses a connection string, or fails the test.
func Endpoint(t testing.TB, connectionString string) endpoint.Endpoint {
	t.Helper()
	e, err := endpoint.Parse(connectionString)
	if err != nil {
		t.Fatal(err)
	}
	return e
}
