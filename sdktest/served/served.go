// Package served runs "relbus serve" for a test. It runs in the test's process, so that the race detector sees it
// and the library can reach a bus in memory.
package served

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/relbus/relbus/internal/cli"
	"github.com/relbus/relbus/internal/view"
)

// Gateway is one that has said that it is ready.
type Gateway struct {
	view.Gateway
	// Stop does what SIGTERM does, and waits for the exit. It is also called when the test ends.
	Stop func()
}

// Start runs the command with --json and args, and sends its logs to the test's.
func Start(t *testing.T, args ...string) Gateway {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	stdout, printed := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		exited <- cli.Run(ctx, append([]string{"serve", "--json"}, args...), strings.NewReader(""), printed, t.Output(), func(string) string { return "" })
		_ = printed.Close()
	}()
	g := Gateway{Stop: sync.OnceFunc(func() {
		cancel()
		if code := <-exited; code != 0 {
			t.Errorf("the gateway exited with %d", code)
		}
	})}
	t.Cleanup(g.Stop)
	if err := json.NewDecoder(stdout).Decode(&g.Gateway); err != nil {
		t.Fatal("the gateway did not start:", err)
	}
	go io.Copy(io.Discard, stdout) //nolint:errcheck // It ends with the command.
	return g
}

// Trust is for a client of a gateway that has made its own certificate.
func (g Gateway) Trust(t *testing.T) *tls.Config {
	t.Helper()
	pool := x509.NewCertPool()
	if authority, err := os.ReadFile(g.CAFile); err != nil || !pool.AppendCertsFromPEM(authority) {
		t.Fatal("caFile holds no certificate:", err)
	}
	return &tls.Config{RootCAs: pool}
}
