// Package console is the web page of "relbus console": it joins the shell, the pages and the gate, and serves them.
package console

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/console/access"
	"github.com/relbus/relbus/internal/console/entitypages"
	"github.com/relbus/relbus/internal/console/messagepages"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops/status"
	"github.com/relbus/relbus/internal/ops/watch"
)

const (
	// closeGrace is how long the requests in hand may take to finish at the end.
	closeGrace     = 2 * time.Second
	headerTimeout  = 10 * time.Second
	requestTimeout = 2 * time.Minute
	mostHeaders    = 64 << 10
)

// Config says what a console shows, and to whom.
type Config struct {
	Site   shell.Config
	Access access.Config
	// Backlog is the number of waiting messages from which an entity needs attention.
	Backlog int
	// TLS may be nil.
	TLS *tls.Config
}

// Server is a running console.
type Server struct {
	site   *shell.Site
	http   *http.Server
	served chan struct{}
	// inHand is read-locked by each request, so that Close can wait for those that it has cut off.
	inHand sync.RWMutex
}

// Start serves on l, which it takes over. It does not wait for the broker. The caller must close the server.
func Start(c Config, l net.Listener) *Server {
	site := shell.New(c.Site)
	watcher := watch.New(status.NewMonitor(c.Site.Conn).Overview, c.Backlog)
	entitypages.Register(site, watcher)
	messagepages.Register(site)

	s, gate := &Server{site: site, served: make(chan struct{})}, access.NewGate(c.Access, site)
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.inHand.RLock()
			defer s.inHand.RUnlock()
			gate.ServeHTTP(w, r)
		}),
		ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, IdleTimeout: requestTimeout, MaxHeaderBytes: mostHeaders,
		ErrorLog: slog.NewLogLogger(c.Site.Log.Handler(), slog.LevelWarn),
	}
	if c.TLS != nil {
		l = tls.NewListener(l, c.TLS)
	}
	site.Go(watcher.Run)
	go func() {
		defer close(s.served)
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			c.Site.Log.Error("the console has stopped listening", "error", err)
		}
	}()
	return s
}

// Close stops serving, ends the jobs that are running, and waits for them.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // Its only error is the listener's, which is closed already.
	}
	<-s.served
	s.site.Close()
	s.inHand.Lock()
	defer s.inHand.Unlock()
}
