package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"
)

const (
	pingTimeout = 3 * time.Second
	// pingReuse bounds the work that probes, which need no key, can give the broker.
	pingReuse = time.Second
)

// healthy says that the process answers. It does not ask the broker, whose outage a restart would not mend.
func healthy(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "healthy") }

// readiness says whether the broker answers. The cause of a failure goes to the log alone, since anyone may probe.
type readiness struct {
	ping func(context.Context) error
	log  *slog.Logger

	mu       sync.Mutex // Guards the rest, and is held during a ping, so that probes share one.
	pingedAt time.Time
	err      error
}

func (r *readiness) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if r.check(request.Context()) != nil {
		http.Error(w, "not ready: the broker does not answer", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

func (r *readiness) check(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.pingedAt) < pingReuse {
		return r.err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout) // A probe that hangs up must not fail the others.
	defer cancel()
	switch err := r.ping(ctx); {
	case err != nil && r.err == nil:
		r.log.Warn("not ready", "error", err)
		r.err = err
	case err == nil && r.err != nil:
		r.log.Info("ready again")
		r.err = nil
	}
	r.pingedAt = time.Now()
	return r.err
}
