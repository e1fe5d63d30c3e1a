package integration_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
)

// startStrictNode runs a node with tight limits and a TLS listener, whose certificates are in dir.
func startStrictNode(t *testing.T) (node *testbroker.Node, dir string, tlsPort int) {
	dir, tlsPort = writeCertificates(t), testbroker.FreePort(t)
	node = testbroker.StartNode(t, testbroker.Options{
		Plugins: []string{"rabbitmq_auth_mechanism_ssl"},
		Config: fmt.Sprintf(`
max_message_size = 65536
channel_max = 16
listeners.ssl.1 = 127.0.0.1:%d
ssl_options.cacertfile = %[2]s/ca.pem
ssl_options.certfile = %[2]s/server.pem
ssl_options.keyfile = %[2]s/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL`, tlsPort, dir),
	})
	return node, dir, tlsPort
}

func checkAStrictNode(t *testing.T, node *testbroker.Node, dir string, tlsPort int) {
	t.Run("TLS", func(t *testing.T) { checkTLS(t, node, dir, tlsPort) })
	t.Run("OversizedMessage", func(t *testing.T) { checkOversized(t, testbroker.VHostOn(t, node.URL())) })
	t.Run("FewChannels", func(t *testing.T) { checkFewChannels(t, testbroker.VHostOn(t, node.URL())) })
	t.Run("Permissions", func(t *testing.T) { checkPermissions(t, testbroker.VHostOn(t, node.URL())) })
	t.Run("GuessedManagementAddress", func(t *testing.T) {
		url, _, _ := strings.Cut(node.URL(), "?")
		must(t, management.New(testbroker.Endpoint(t, url)).Get(t.Context(), nil, nil, "whoami"))
	})
}

func checkTLS(t *testing.T, node *testbroker.Node, dir string, port int) {
	secure := "amqps://127.0.0.1:" + strconv.Itoa(port) + "/?"
	trust := "cacertfile=" + dir + "/ca.pem"
	identity := "&certfile=" + dir + "/guest.pem&keyfile=" + dir + "/guest.key"
	for _, url := range []string{secure + trust + identity, secure + trust + identity + "&auth_mechanism=external"} {
		s := newBrokerConn(t, url)
		must(t, s.send(t.Context(), broker.Message{Key: "q", Body: make([]byte, 60_000)}))
	}
	for hint, url := range map[string]string{
		"cacertfile":               secure + identity[1:],
		"subject alternative name": secure + trust + identity + "&server_name_indication=other",
		"client certificate":       secure + trust,
		"does not speak TLS":       strings.Replace(node.URL(), "amqp", "amqps", 1),
	} {
		if _, err := dialBroker(t, url); !errors.Is(err, broker.ErrTLS) || !strings.Contains(err.Error(), hint) {
			t.Errorf("got %v, want a TLS error that mentions %q", err, hint)
		}
	}
	if _, err := dialBroker(t, "amqp://127.0.0.1:"+strconv.Itoa(port)); err == nil || !strings.Contains(err.Error(), "amqps://") {
		t.Errorf("got %v, want a hint at amqps://", err)
	}
}

func checkOversized(t *testing.T, url string) {
	s := newBrokerConn(t, url)
	batch := []broker.Message{{Key: "q", Body: make([]byte, 65537)}, {Key: "q", Body: make([]byte, 65536)}}
	errs := s.Publish(t.Context(), "", batch, false)
	wantError(t, "the oversized message", errs[0], broker.ErrTooLarge)
	wantError(t, "the one behind it", errs[1], broker.ErrClosed)

	errs = s.Publish(t.Context(), "", batch, false)
	wantError(t, "the oversized message, now that the limit is known", errs[0], broker.ErrTooLarge)
	wantError(t, "the one behind it", errs[1], nil)
}

func checkFewChannels(t *testing.T, url string) {
	s := newBrokerConn(t, url)
	var last broker.Reader
	for {
		r, err := s.OpenReader(t.Context(), "q", nil)
		if err != nil {
			wantError(t, "one reader too many", err, broker.ErrNoChannels)
			break
		}
		last = r
	}

	const exchanges, rounds = 30, 10
	var wg sync.WaitGroup
	for i := range exchanges {
		name := strconv.Itoa(i)
		must(t, s.DeclareExchange(t.Context(), routing.Exchange{Name: name, Type: routing.Fanout}))
		must(t, s.Bind(t.Context(), routing.Binding{Source: name, Destination: "q"}))
		wg.Go(func() {
			for range rounds {
				wantError(t, "Publish", errors.Join(s.Publish(t.Context(), name, []broker.Message{{}}, true)...), nil)
			}
		})
	}
	wg.Wait()
	if ready := s.ready(); ready != exchanges*rounds {
		t.Errorf("%d messages arrived, want %d", ready, exchanges*rounds)
	}
	last.Close(t.Context())
	s.reader()
}

func checkPermissions(t *testing.T, url string) {
	newBrokerConn(t, url)
	e := testbroker.Endpoint(t, url)
	put := func(body map[string]string, path ...string) {
		must(t, management.New(e).Do(t.Context(), http.MethodPut, body, nil, path...))
	}
	put(map[string]string{"password": "pw", "tags": ""}, "users", "worker")
	url = strings.Replace(url, "guest:guest", "worker:pw", 1)
	if _, err := dialBroker(t, url); !broker.Is(err, broker.CodeAccessRefused) || !strings.Contains(err.Error(), "closed to user") {
		t.Errorf("got %v, want a closed virtual host", err)
	}

	put(map[string]string{"configure": "^$", "write": `^amq\.topic$`, "read": "^q$"}, "permissions", e.VHost, "worker")
	put(map[string]string{"exchange": "amq.topic", "write": "^mine$", "read": ".*"}, "topic-permissions", e.VHost, "worker")
	conn, err := dialBroker(t, url)
	must(t, err)
	if errs := conn.Publish(t.Context(), "amq.direct", []broker.Message{{}}, false); !broker.Is(errs[0], broker.CodeAccessRefused) {
		t.Errorf("a forbidden exchange: %v", errs)
	}
	errs := conn.Publish(t.Context(), "amq.topic", []broker.Message{{Key: "theirs"}, {Key: "mine"}}, false)
	if !broker.Is(errs[0], broker.CodeAccessRefused) || !errors.Is(errs[1], broker.ErrClosed) {
		t.Errorf("a forbidden key and an allowed one: %v", errs)
	}
	r, _ := brokerConn{conn, t}.reader()
	must(t, r.Start(t.Context(), 1))
}

// queueOnALostNode needs three nodes, and leaves one stopped.
func queueOnALostNode(t *testing.T, nodes []*testbroker.Node) {
	home := newBrokerConn(t, nodes[0].URL())
	must(t, home.send(t.Context(), broker.Message{Key: "q"}))
	s := newBrokerConn(t, nodes[1].URL())

	nodes[0].Kill()
	var wg sync.WaitGroup
	for range 40 {
		wg.Go(func() {
			_, err := s.StatQueue(briefly(t), "q")
			if !errors.Is(err, broker.ErrUnavailable) {
				wantError(t, "StatQueue", err, context.DeadlineExceeded)
			}
		})
	}
	wg.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second) // The broker would take a minute.
	defer cancel()
	must(t, s.StatExchange(ctx, "amq.direct"))
	_, err := dialBroker(t, testbroker.ClusterURL(nodes...))
	must(t, err)

	nodes[0].Start()
	awaitTrue(t, "the message is back", func() bool {
		stats, err := s.StatQueue(t.Context(), "q")
		return err == nil && stats.Ready == 1
	})
	nodes[1].Stop()
	<-s.Done()
}

// writeCertificates writes a CA, and the certificates of a server and of the user guest.
func writeCertificates(t *testing.T) (dir string) {
	dir = t.TempDir()
	var ca *x509.Certificate
	var caKey *ecdsa.PrivateKey
	for _, name := range []string{"ca", "server", "guest"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		template := &x509.Certificate{
			Subject:   pkix.Name{CommonName: name},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
			IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		}
		if ca == nil {
			template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
			ca, caKey = template, key
		}
		certificate, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), caKey)
		must(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		must(t, err)
		for suffix, block := range map[string]*pem.Block{
			".pem": {Type: "CERTIFICATE", Bytes: certificate},
			".key": {Type: "PRIVATE KEY", Bytes: private},
		} {
			must(t, os.WriteFile(filepath.Join(dir, name+suffix), pem.EncodeToMemory(block), 0o600))
		}
	}
	return dir
}
