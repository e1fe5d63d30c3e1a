package topologycmd

import (
	"context"

	"github.com/relbus/relbus/internal/azure"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/migrate"
)

func namesNamespace(arg string) bool {
	return command.NamesVariable(arg) || azure.IsConnectionString(arg)
}

// readNamespace reads the live namespace that stands in a file's place. It returns nil if args name a file, or nothing.
func readNamespace(ctx context.Context, env *command.Env, f *fileFlags, args []string) (*migrate.Namespace, error) {
	if len(args) == 0 || !namesNamespace(args[0]) {
		if f.remote.CAFile != "" {
			return nil, ops.Invalidf("--from-ca-file is for a live namespace, and none is given; a broker's certificates go in --ca-file")
		}
		return nil, nil
	}
	if f.isAnySet() {
		return nil, ops.Invalidf("--parameters, --var, --namespace and the like say how to read a file, and this is a live namespace: leave them out")
	}
	connectionString, err := command.Secret(env, args[0])
	if err != nil {
		return nil, err
	}
	trust, err := f.remote.TLS()
	if err != nil {
		return nil, err
	}
	namespace, err := azure.Open(connectionString, azure.Options{TLS: trust, Timeout: env.Conn().Timeout})
	if err != nil {
		return nil, err
	}
	defer namespace.Close(ctx)
	read, err := namespace.Topology(ctx)
	if err != nil {
		return nil, err
	}
	return &read, nil
}
