package management_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/management"
)

// These tests are about servers that are not RabbitMQ. The integration tests have the real one.

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func client(guessed bool, bases ...string) *management.Client {
	return management.New(endpoint.Endpoint{User: "u", Password: "secret", Management: bases, ManagementGuessed: guessed})
}

func TestAStrangerGetsNoCredentials(t *testing.T) {
	stranger := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the credentials were sent")
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="Printer"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	redirect := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, stranger, http.StatusFound) })
	for name, c := range map[string]*management.Client{
		"guessed": client(true, stranger), "redirected": client(false, redirect), "off": client(false),
	} {
		if err := c.Do(t.Context(), http.MethodGet, nil, nil, "overview"); !errors.Is(err, broker.ErrNoManagement) {
			t.Errorf("%s: got %v, want ErrNoManagement", name, err)
		}
	}
}

func TestNamesStayOneSegment(t *testing.T) {
	broken := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, `"`+r.RequestURI+`"`) })
	c := client(false, broken, echo)
	var got string
	if err := c.Do(t.Context(), http.MethodGet, nil, &got, "queues", "/", "a/../b?c#"); got != "/api/queues/%2F/a%2F..%2Fb%3Fc%23" {
		t.Errorf("requested %q, %v", got, err)
	}
	if err := c.Do(t.Context(), http.MethodDelete, nil, nil, "queues", "v", ".."); err == nil {
		t.Error("the name .. was sent")
	}
}

func TestEndlessAnswers(t *testing.T) {
	flood := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for chunk := make([]byte, 1<<20); ; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	})
	if err := client(false, flood).Get(t.Context(), nil, nil, "queues"); err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("got %v, want the size limit", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	if err := client(false, silent).Get(ctx, nil, nil, "queues"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}
