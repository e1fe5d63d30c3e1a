package servecmd

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/topologycmd"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

const (
	defaultAddress = "127.0.0.1:5672"
	// defaultDrain is under the 30 seconds after which Kubernetes kills a process.
	defaultDrain = 25 * time.Second
	devBroker    = "memory://dev"
)

type serveFlags struct {
	accessFlags
	topology       topologycmd.Source
	drainTimeout   command.Duration
	maxConnections int
	logLevel       slog.Level
	extras         extraFlags
}

// Serve returns the command that runs the gateway.
func Serve(env *command.Env) *cobra.Command {
	f := serveFlags{drainTimeout: command.Duration(defaultDrain)}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Let Azure's Service Bus SDKs, in any language, use the broker",
		Long: `Serve Service Bus's AMQP 1.0 and its admin protocol. Each port takes both, over TCP, TLS and WebSockets,
and answers probes at /-/healthy and /-/ready.

With --dev it makes its own key and certificate, and runs in memory unless --url names a broker.
Without --dev it needs --keys, and beyond loopback a certificate too.

Logs go to stderr; --json makes them JSON. On SIGTERM or Ctrl-C it lets the work in hand finish, and exits with 0.`,
		Example: `  relbus serve --dev
  relbus serve --dev --topology Config.json --console
  relbus serve --keys keys.yaml --tls-cert cert.pem --tls-key key.pem --listen :5671 --listen :443`,
		Args: command.Arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.maxConnections < 1 || f.maxConnections > 1_000_000 {
				return ops.Invalidf("--max-connections must be from 1 to 1000000")
			}
			if err := f.extras.check(cmd); err != nil {
				return err
			}
			// $RELBUS_URL may well name a broker in production, which --dev alone must not open to a throwaway key.
			if flags := cmd.Flags(); f.dev && !flags.Changed("url") && !flags.Changed("relativity-response") {
				_ = flags.Set("url", devBroker) // Any text is a valid value.
			} else if url, _ := flags.GetString("url"); url == "" && flags.Changed("url") {
				return ops.Invalidf("--url is empty: name a broker, or leave the flag out")
			}
			return serve(cmd.Context(), env, &f)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.dev, "dev", false, "for development: make a key and a certificate, and run in memory unless --url is given")
	flags.StringArrayVar(&f.addresses, "listen", []string{defaultAddress}, "the `ADDRESS` to serve, as HOST:PORT; port 0 picks a free one; may be repeated")
	flags.StringVar(&f.keyFile, "keys", "", "accept the keys in this `FILE`, which 'relbus key create' makes")
	flags.StringVar(&f.certFile, "tls-cert", "", "the certificate with its chain, in a PEM `FILE`")
	flags.StringVar(&f.certKeyFile, "tls-key", "", "the certificate's private key, in a PEM `FILE`")
	flags.BoolVar(&f.allowPlaintext, "allow-plaintext", false, "serve without TLS beyond loopback too, as behind a proxy that ends TLS")
	flags.Var(&f.drainTimeout, "drain-timeout", "how long the work in hand may take to finish at the end")
	flags.IntVar(&f.maxConnections, "max-connections", gateway.DefaultMaxConnections, "the most AMQP connections at once")
	flags.Func("log-level", "the least `LEVEL` to log: debug, info, warn or error (default info)", func(text string) error { return f.logLevel.UnmarshalText([]byte(text)) })
	f.topology.AddFlags(cmd, "first create or update the entities in this `FILE`, in any format that 'relbus check' reads")
	f.extras.addFlags(cmd)
	env.AddJSONFlag(cmd)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func serve(ctx context.Context, env *command.Env, f *serveFlags) error {
	log := newLogger(env, f.logLevel)
	env.ClientOptions.ApplicationID, env.ClientOptions.Logger = "relbus-gateway", log
	a, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer a.close()
	notesAsLogs := slog.NewLogLogger(log.Handler(), slog.LevelWarn).Writer()
	entities, err := f.topology.Read(ctx, command.NewEnv(env.Stdin, notesAsLogs, notesAsLogs, env.Getenv))
	if err != nil {
		return err
	}
	bus, err := ops.OnBus(ctx, env.Conn(), len(entities), func(ctx context.Context, bus *core.Bus) (*core.Bus, error) {
		if err := bus.Ping(ctx); err != nil || len(entities) == 0 {
			return bus, err
		}
		return bus, bus.Entities.EnsureKeepingStatus(ctx, entities, false) // A restart must not enable what an operator has disabled.
	})
	if err != nil {
		return err
	}
	x, err := f.extras.start(ctx, env.Conn(), log) // Not earlier, or the console's first page would lack the topology.
	if err != nil {
		return err
	}
	defer x.close() // After the drain, so that it can be watched.

	ready := a.view
	ready.Broker, ready.Metrics, ready.Console = bus.Transport.Endpoint.String(), x.metricsURL, x.consoleURL
	for _, l := range a.listeners {
		if l.AllowsPlaintext && !isLoopback(l.Addr()) {
			log.Warn("clients may connect without TLS, and then their tokens and messages can be read on the network", "listen", l.Addr().String())
		}
	}
	log.Info("ready", "listen", ready.Listen, "broker", ready.Broker)
	g := gateway.Start(gateway.Config{Bus: bus, Keys: a.keys, TLS: a.tls, MaxConnections: f.maxConnections, Log: log, Metrics: x.registry}, a.listeners...)
	if err = announce(env, ready); err == nil {
		<-ctx.Done()
	}

	log.Info("draining", "timeout", f.drainTimeout.String())
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Duration(f.drainTimeout))
	defer cancel()
	if g.Shutdown(ctx) != nil {
		log.Warn("the drain timed out, so the remaining clients were cut off; their unsettled messages will be delivered again")
	}
	log.Info("stopped")
	return err
}

func newLogger(env *command.Env, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if env.JSON {
		return slog.New(slog.NewJSONHandler(env.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(env.Stderr, options))
}

func announce(env *command.Env, g view.Gateway) error {
	if env.JSON {
		return env.Stdout.PrintJSONLine(g)
	}
	env.Printf("Serving %s on %s.\n", g.Broker, g.Listen)
	if g.Metrics != "" {
		env.Printf("Metrics are at %s\n", g.Metrics)
	}
	if g.Console != "" {
		env.Printf("\nThe console:\n\n  %s\n", g.Console)
	}
	if g.ConnectionString != "" {
		env.Printf("\nThe connection string:\n\n  %s\n", g.ConnectionString)
	}
	if g.CAFile != "" {
		env.Printf(trustHelp, g.CAFile, g.CAFile, g.CAFile, g.CAFile, g.CAFile)
	}
	return env.Stdout.Err()
}

const trustHelp = `
Sending and receiving need nothing more. For admin clients and TLS, trust this run's certificate:

  Go, .NET on Linux  export SSL_CERT_FILE='%s'
  Python             export REQUESTS_CA_BUNDLE='%s'
  JavaScript         export NODE_EXTRA_CA_CERTS='%s'
  Java               rm -f relbus.p12; keytool -importcert -noprompt -alias relbus -file '%s' -keystore relbus.p12 -storepass relbus
                     java -Djavax.net.ssl.trustStore=relbus.p12 -Djavax.net.ssl.trustStorePassword=relbus ...
  Others             import '%s'
`
