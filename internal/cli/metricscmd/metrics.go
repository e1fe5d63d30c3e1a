package metricscmd

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/metrics"
	"github.com/relbus/relbus/internal/ops/status"
)

// Metrics returns the command that prints or serves the entities' metrics.
func Metrics(env *command.Env) *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "metrics",
		Short: "Print the entities' metrics for Prometheus, or serve them",
		Long: `Print each entity's counts, consumers and condition in Prometheus's text format. The figures are the
management API's, and some seconds old. No message is touched, and a count that is unknown is left out.

With --listen it serves them at /metrics until SIGTERM or Ctrl-C, and then exits with 0. It asks for no
login, so whoever can reach the address sees the entities' names. While the broker fails, relbus_up is 0.`,
		Example: `  relbus metrics
  relbus metrics --listen 127.0.0.1:9464`,
		Args: command.Arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("listen") {
				return serve(cmd.Context(), env, address)
			}
			return printOnce(cmd.Context(), env)
		},
	}
	cmd.Flags().StringVar(&address, "listen", "", "serve /metrics at this `ADDRESS`, as HOST:PORT; port 0 picks a free one")
	return cmd
}

// printOnce prints relbus_up after a failure too, for a collector that reads the output from a file.
func printOnce(ctx context.Context, env *command.Env) error {
	if _, err := env.Client(); err != nil {
		return err
	}
	overview, err := status.NewMonitor(env.Conn()).Overview(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return cmp.Or(err, metrics.Write(env.Stdout, overview, err))
}

func serve(ctx context.Context, env *command.Env, address string) error {
	broker, err := env.Conn().Endpoint()
	if err != nil {
		return err
	}
	port, err := Listen(ctx, "--listen", address)
	if err != nil {
		return err
	}
	defer port.Close()
	port.Serve(env.Conn(), prometheus.NewRegistry(), slog.New(slog.NewTextHandler(env.Stderr, nil)))
	if env.Printf("Serving the metrics of %s at %s\n", broker.String(), port.URL()); env.Stdout.Err() == nil {
		<-ctx.Done()
	}
	return env.Stdout.Err()
}
