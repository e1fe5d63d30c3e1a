package movecmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/azure"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/servicebus"
)

// origin holds the flags that say where the source is.
type origin struct {
	// from is nil for the target's broker.
	from   *string
	remote command.Remote
}

func (o *origin) addFlags(cmd *cobra.Command) {
	command.AddOptionalString(cmd, &o.from, "from", "`WHERE` the source is: a broker's amqp[s]:// URL, a namespace's connection string, or env:NAME for either")
	o.remote.AddFlags(cmd)
}

// open does no I/O but to read the certificates.
func (o *origin) open(ctx context.Context, env *command.Env) (_ move.Source, closeSource func(), _ error) {
	conn := env.Conn()
	if o.from == nil {
		if o.remote.CAFile != "" {
			return nil, nil, ops.Invalidf("--from-ca-file needs --from; the target's certificates go in --ca-file")
		}
		source, err := move.NewBroker(conn)
		return source, func() {}, err
	}
	connectionString, err := command.Secret(env, *o.from)
	trust, trustErr := o.remote.TLS()
	if err := errors.Join(err, trustErr); err != nil {
		return nil, nil, err
	}
	if azure.IsConnectionString(connectionString) {
		namespace, err := azure.Open(connectionString, azure.Options{TLS: trust, Timeout: conn.Timeout})
		return azure.Source{Namespace: namespace}, func() { namespace.Close(ctx) }, err
	}

	if e, err := endpoint.Parse(connectionString); err != nil {
		return nil, nil, ops.Invalidf("--from: %w", err)
	} else if trust != nil && e.TLS == nil {
		return nil, nil, ops.Invalidf("--from-ca-file needs a connection with TLS: use amqps://")
	}
	options := env.ClientOptions
	options.TLSConfig = trust
	client, err := servicebus.NewClientFromConnectionString(connectionString, &options)
	if err != nil {
		return nil, nil, err
	}
	conn.Client = func() (*servicebus.Client, error) { return client, nil }
	source, err := move.NewBroker(conn)
	return source, func() {
		ctx, cancel := conn.LastStep(ctx)
		defer cancel()
		_ = client.Close(ctx) // What it holds goes back with the connection.
	}, err
}
