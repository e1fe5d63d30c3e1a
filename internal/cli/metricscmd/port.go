package metricscmd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/relbus/relbus/internal/metrics"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/status"
)

// Port is an address that is taken for serving metrics.
type Port struct {
	listener net.Listener
	// server is nil until Serve.
	server *metrics.Server
}

// Listen takes the address that a flag has given. The caller must close the Port.
func Listen(ctx context.Context, flag, address string) (*Port, error) {
	if _, err := net.ResolveTCPAddr("tcp", address); err != nil || address == "" {
		return nil, ops.Invalidf("%s %q is no address of this machine: write HOST:PORT, as in 127.0.0.1:9464, or :9464 for every interface", flag, address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w: choose another port with %s", err, flag)
	} else if err != nil {
		return nil, err
	}
	return &Port{listener: listener}, nil
}

// URL is what Prometheus is to scrape.
func (p *Port) URL() string { return "http://" + p.listener.Addr().String() + metrics.Path }

// Serve answers scrapes in the background, with the entities of conn and the metrics in process.
func (p *Port) Serve(conn ops.Conn, process *prometheus.Registry, log *slog.Logger) {
	if address, ok := p.listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
		log.Warn("metrics need no login, so whoever can reach their port sees the entities' names and counts", "listen", address.String())
	}
	p.server = metrics.Start(metrics.Config{Overview: status.NewMonitor(conn).Overview, Process: process, Log: log}, p.listener)
}

// Close gives up the address. No goroutine outlives it.
func (p *Port) Close() {
	if p.server != nil {
		p.server.Close()
	}
	_ = p.listener.Close() // A server that ran has closed it.
}
