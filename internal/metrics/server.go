package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/relbus/relbus/internal/view"
)

const (
	// Path has all metrics.
	Path = "/metrics"
	// ProcessPath has only those of the process, which cost the broker nothing.
	ProcessPath = "/metrics/process"

	timeoutHeader = "X-Prometheus-Scrape-Timeout-Seconds"
	// listingShare is how much of a scrape's timeout the broker gets. The rest is for writing the answer.
	listingShare = 0.9
	// maxScrapes bounds the memory of answers under way: one of 5,000 entities takes tens of megabytes.
	maxScrapes = 8

	readTimeout    = 10 * time.Second
	writeTimeout   = time.Minute
	idleTimeout    = 5 * time.Minute
	maxHeaderBytes = 32 << 10
)

// Config configures a Server. It needs every field.
type Config struct {
	// Overview is called for each scrape of Path. It must return when its context ends.
	Overview func(context.Context) (view.Overview, error)
	// Process has the metrics of the process itself. [Start] adds those of Go's runtime.
	Process *prometheus.Registry
	Log     *slog.Logger
}

// Server answers scrapes, with no login, until it is closed.
type Server struct {
	config  Config
	http    *http.Server
	scrapes chan struct{} // Has an element for each that is under way.
	// isDown says that the last listing failed, so that an outage is logged once.
	isDown     atomic.Bool
	goroutines sync.WaitGroup
}

// Start serves a listener in the background, and takes it over.
func Start(config Config, listener net.Listener) *Server {
	config.Process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s := &Server{config: config, scrapes: make(chan struct{}, maxScrapes)}
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+Path, s.scrape)
	routes.HandleFunc("GET "+ProcessPath, func(w http.ResponseWriter, r *http.Request) { s.answer(w, r, config.Process) })
	routes.Handle("GET /{$}", http.RedirectHandler(Path, http.StatusFound))
	s.http = &http.Server{
		Handler: routes, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn), ConnState: s.follow,
	}
	s.goroutines.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			config.Log.Error("metrics are no longer served", "error", err)
		}
	})
	return s
}

// Close cuts off the scrapes that are under way. No goroutine outlives it.
func (s *Server) Close() {
	_ = s.http.Close() // It fails only if the listener is closed already.
	s.goroutines.Wait()
}

func (s *Server) follow(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.goroutines.Add(1)
	case http.StateClosed:
		s.goroutines.Done()
	}
}

// scrape answers with relbus_up at 0 if the broker fails or is slow, so that the process's own metrics still arrive.
func (s *Server) scrape(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	if text := r.Header.Get(timeoutHeader); text != "" {
		seconds, err := strconv.ParseFloat(text, 64)
		if isPositive := seconds > 0; err != nil || !isPositive {
			http.Error(w, timeoutHeader+" must be a number of seconds above zero", http.StatusBadRequest)
			return
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(min(seconds, time.Hour.Seconds())*listingShare*float64(time.Second)))
		defer cancel()
	}
	select {
	case s.scrapes <- struct{}{}:
		defer func() { <-s.scrapes }()
	default:
		http.Error(w, fmt.Sprintf("%d scrapes are under way, which is the limit: try again later", maxScrapes), http.StatusServiceUnavailable)
		return
	}

	overview, err := s.config.Overview(ctx)
	if r.Context().Err() != nil {
		return // The scraper has left.
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("the broker has not answered within the scrape's timeout; if it is only slow, raise scrape_timeout: %w", err)
	}
	switch wasDown := s.isDown.Swap(err != nil); {
	case err != nil && !wasDown:
		s.config.Log.Warn("the entities cannot be listed, so relbus_up is 0", "error", err)
	case err == nil && wasDown:
		s.config.Log.Info("the entities can be listed again")
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // If the socket is broken, the write says so.
	s.answer(w, r, gathererOf(s.config.Process, entities{overview, err}))
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, source prometheus.Gatherer) {
	promhttp.HandlerFor(source, promhttp.HandlerOpts{ErrorLog: s.http.ErrorLog, ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}
