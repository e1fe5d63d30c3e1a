package servecmd

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/consolecmd"
	"github.com/relbus/relbus/internal/cli/metricscmd"
	"github.com/relbus/relbus/internal/ops"
)

// extraFlags ask for the metrics and the console. Each has a port of its own, since
// what they show is not for everybody who can reach the gateway.
type extraFlags struct {
	// metricsAddress is nil unless metrics are to be served.
	metricsAddress *string
	hasConsole     bool
	console        consolecmd.Flags
}

func (f *extraFlags) addFlags(cmd *cobra.Command) {
	command.AddOptionalString(cmd, &f.metricsAddress, "metrics-listen", "serve /metrics for Prometheus at this `ADDRESS`, with no login")
	cmd.Flags().BoolVar(&f.hasConsole, "console", false, "serve the web console too, as 'relbus console' does")
	f.console.AddFlags(cmd, "console-")
}

func (f *extraFlags) check(cmd *cobra.Command) error {
	if !f.hasConsole && f.console.Changed(cmd) {
		return ops.Invalidf("the flags that start with --console- need --console")
	}
	return nil
}

// extras are the metrics and the console that run beside a gateway. The fields of one that was not asked for are empty.
type extras struct {
	metricsURL, consoleURL string
	// registry is for the gateway's own metrics.
	registry *prometheus.Registry
	closers  []func()
}

// start serves them in the background.
func (f *extraFlags) start(ctx context.Context, conn ops.Conn, log *slog.Logger) (*extras, error) {
	x := &extras{}
	if f.metricsAddress != nil {
		port, err := metricscmd.Listen(ctx, "--metrics-listen", *f.metricsAddress)
		if err != nil {
			return nil, err
		}
		x.metricsURL, x.registry, x.closers = port.URL(), prometheus.NewRegistry(), append(x.closers, port.Close)
		port.Serve(conn, x.registry, log)
	}
	if f.hasConsole {
		console, err := f.console.Start(ctx, conn, log)
		if err != nil {
			x.close()
			return nil, err
		}
		x.consoleURL, x.closers = console.URL, append(x.closers, console.Close)
	}
	return x, nil
}

func (x *extras) close() {
	for _, closer := range x.closers {
		closer()
	}
}
