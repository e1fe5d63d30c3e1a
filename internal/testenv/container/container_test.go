//go:build unix

package container

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	dockercontainer "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go/wait"
)

// These tests need no engine, and reach only the sockets that they open.

const socketVariable = "TESTCONTAINERS_DOCKER_SOCKET_OVERRIDE"

// withDockerContext gives the test an empty home, and a docker command whose current context is as given.
func withDockerContext(t *testing.T, home, nameAndHost string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(home, "docker"), []byte("#!/bin/sh\necho '"+nameAndHost+"'\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{"HOME": home, "PATH": home, "DOCKER_HOST": "", "DOCKER_CERT_PATH": "", socketVariable: ""} {
		t.Setenv(name, value)
	}
}

func TestTheDockerContextIsPassedOn(t *testing.T) {
	home := t.TempDir()
	colima := "unix://" + home + "/.colima/default/docker.sock"
	for _, c := range []struct{ context, hostBefore, host, socket string }{
		{"colima " + colima, "", colima, "/var/run/docker.sock"},
		{"colima " + colima, "tcp://chosen:2375", "tcp://chosen:2375", ""},
		{"rootless unix:///run/user/1000/docker.sock", "", "unix:///run/user/1000/docker.sock", ""},
		{"default unix:///var/run/docker.sock", "", "", ""},
		{"remote ssh://build", "", "", ""},
		{"", "", "", ""},
	} {
		withDockerContext(t, home, c.context)
		t.Setenv("DOCKER_HOST", c.hostBefore)
		if err := useDockerContext(t.Context()); err != nil {
			t.Fatal(err)
		}
		if host, socket := os.Getenv("DOCKER_HOST"), os.Getenv(socketVariable); host != c.host || socket != c.socket {
			t.Errorf("%+v gave the host %q and the socket %q", c, host, socket)
		}
	}
}

// found is set once testcontainers has an engine, which it then keeps for the life of the process.
var found atomic.Bool

func TestTheEngineOfADockerContextIsFound(t *testing.T) {
	if found.Swap(true) {
		t.Skip("it can run only once in a process")
	}
	home, err := os.MkdirTemp("", "home") // A socket's path is limited to about 100 bytes, which t.TempDir may pass.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(home) //nolint:errcheck // It is in the temporary directory.
	socket := filepath.Join(home, "docker.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	var wasAsked atomic.Bool
	engine := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		wasAsked.Store(true)
		_, _ = w.Write([]byte("{}"))
	})}}
	engine.Start()
	defer engine.Close()

	withDockerContext(t, home, "colima unix://"+socket)
	if err := useDockerContext(t.Context()); err != nil || os.Getenv("DOCKER_HOST") != "unix://"+socket {
		t.Fatal("testcontainers would look at the machine's own sockets:", err)
	}
	if err := FindEngine(t.Context()); err != nil || !wasAsked.Load() {
		t.Errorf("got error %v; the engine was asked: %v", err, wasAsked.Load())
	}
}

// publishedAt is a running container whose ports are published at a server of the test's.
type publishedAt struct {
	wait.StrategyTarget
	*url.URL
}

func (p publishedAt) Host(context.Context) (string, error) { return p.Hostname(), nil }

func (p publishedAt) MappedPort(context.Context, string) (network.Port, error) {
	return network.ParsePort(p.Port())
}

func (publishedAt) State(context.Context) (*dockercontainer.State, error) {
	return &dockercontainer.State{Running: true}, nil
}

func TestABrokerOutOfReachIsExplained(t *testing.T) {
	var isReachable atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); !isReachable.Load() || password != "secret" {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	address, err := url.Parse(server.URL)
	if err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	err = awaitManagement(ctx, publishedAt{URL: address}, server.URL, "secret")
	if err == nil || !strings.Contains(err.Error(), server.URL) || !strings.Contains(err.Error(), "TESTCONTAINERS_HOST_OVERRIDE") {
		t.Errorf("got error %v", err)
	}
	isReachable.Store(true)
	if err := awaitManagement(t.Context(), publishedAt{URL: address}, server.URL, "secret"); err != nil {
		t.Error(err)
	}
}
