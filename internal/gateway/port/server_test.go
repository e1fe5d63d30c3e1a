package port_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/gateway/port"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pipes is a listener in memory, so that the tests can run on synctest's clock.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}
func (p pipes) Close() error { close(p.closed); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

// fixture is a server that echoes AMQP, and answers HTTP with the path.
type fixture struct {
	*port.Server
	t        *testing.T
	listener pipes
	trust    *tls.Config
	http     *http.Client
}

func start(t *testing.T, allowsPlaintext bool, maxSockets int) *fixture {
	certificate, authority, err := port.NewCertificate(&net.TCPAddr{Port: 5671})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, listener: pipes{make(chan net.Conn), make(chan struct{})}, trust: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost:5671"}}
	f.trust.RootCAs.AppendCertsFromPEM(authority)
	f.http = &http.Client{Transport: &http.Transport{
		TLSClientConfig: f.trust, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return f.dial(), nil },
	}}
	showPath := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(5 * time.Second)
		}
		fmt.Fprint(w, r.URL.Path)
	})
	f.Server = port.Start(port.Config{
		AMQP: func(_ context.Context, conn net.Conn) {
			defer conn.Close()
			for word := make([]byte, 4); ; {
				if _, err := io.ReadFull(conn, word); err != nil {
					return
				}
				_, _ = conn.Write(word)
			}
		},
		HTTP: showPath, Probes: map[string]http.Handler{"/probe": showPath},
		TLS:        &tls.Config{Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true},
		MaxSockets: maxSockets, Log: slog.New(slog.DiscardHandler),
	}, port.Listener{Listener: f.listener, AllowsPlaintext: allowsPlaintext})
	return f
}

func (f *fixture) stop() {
	if err := f.Shutdown(f.t.Context(), func(context.Context) error { return nil }); err != nil {
		f.t.Error(err)
	}
}

func (f *fixture) dial() net.Conn {
	client, server := net.Pipe()
	f.listener.conns <- server
	f.t.Cleanup(func() { client.Close() })
	return client
}

func (f *fixture) get(url string) string {
	response, err := f.http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (f *fixture) webSocketEchoes(scheme string) bool {
	ws, _, err := websocket.Dial(f.t.Context(), scheme+"://localhost/$servicebus/websocket", //nolint:bodyclose // Dial does.
		&websocket.DialOptions{HTTPClient: f.http, Subprotocols: []string{"amqp"}, HTTPHeader: http.Header{"Origin": {"https://example.com"}}})
	if err != nil {
		return false
	}
	conn := websocket.NetConn(f.t.Context(), ws, websocket.MessageBinary)
	defer conn.Close()
	time.Sleep(time.Hour) // HTTP's time limits are not for the tunnel.
	return ws.Subprotocol() == "amqp" && echoes(conn)
}

func echoes(conn net.Conn) bool {
	if _, err := conn.Write([]byte("AMQP")); err != nil {
		return false
	}
	echo, _ := io.ReadAll(io.LimitReader(conn, 4))
	return string(echo) == "AMQP"
}

func TestOnePortServesAll(t *testing.T) {
	for _, plaintext := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			f := start(t, plaintext, 10)
			defer f.stop()
			for name, c := range map[string]struct{ got, want bool }{
				"AMQP":             {echoes(f.dial()), plaintext},
				"AMQP in TLS":      {echoes(tls.Client(f.dial(), f.trust)), true},
				"HTTP":             {f.get("http://localhost/q") == "200 /q", plaintext},
				"HTTP is told why": {strings.Contains(f.get("http://localhost/q"), "needs TLS"), !plaintext},
				"HTTPS":            {f.get("https://localhost/q") == "200 /q", true},
				"a probe":          {f.get("http://localhost/probe") == "200 /probe", true},
				"WebSocket":        {f.webSocketEchoes("ws"), plaintext},
				"WebSocket in TLS": {f.webSocketEchoes("wss"), true},
			} {
				if c.got != c.want {
					t.Errorf("%s, with plaintext %v: got %v", name, plaintext, c.got)
				}
			}
		})
	}
}

func TestAClientThatStallsLosesItsSocket(t *testing.T) {
	for _, sent := range []string{"", "\x16\x03", "GET / HT"} {
		synctest.Test(t, func(t *testing.T) {
			f := start(t, true, 1)
			defer f.stop()
			stalled, began := f.dial(), time.Now()
			_, _ = stalled.Write([]byte(sent))
			if echoes(f.dial()) || time.Since(began) > 0 {
				t.Errorf("after %q, a socket over the limit was not refused at once", sent)
			}
			_, _ = io.ReadAll(stalled)
			if waited := time.Since(began); waited != 10*time.Second {
				t.Errorf("after %q it was closed in %v", sent, waited)
			}
			time.Sleep(time.Second)
			if !echoes(f.dial()) {
				t.Errorf("after %q, the socket was not freed", sent)
			}
		})
	}
}

func TestShutdownLetsWorkFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true, 10)
		amqp, silent, answer := f.dial(), f.dial(), make(chan string, 1)
		echoes(amqp)
		go func() { answer <- f.get("http://localhost/slow") }()
		synctest.Wait()
		err := f.Shutdown(t.Context(), func(context.Context) error {
			if _, err := silent.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || !echoes(amqp) {
				t.Errorf("during the drain, only the silent client should be cut off: %v", err)
			}
			return os.ErrDeadlineExceeded
		})
		if got := <-answer; got != "200 /slow" || !errors.Is(err, os.ErrDeadlineExceeded) || echoes(amqp) {
			t.Errorf("got %q and %v", got, err)
		}
	})
}
