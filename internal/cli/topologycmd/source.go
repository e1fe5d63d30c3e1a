package topologycmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/mapping"
)

// Source is a topology file that a command of another group takes as a flag.
type Source struct {
	path  string
	flags fileFlags
}

// AddFlags gives a command --topology, and the flags that say how to read it.
func (s *Source) AddFlags(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&s.path, "topology", "", usage)
	s.flags.addFlags(cmd)
}

// Read returns nil if no file is named.
func (s *Source) Read(ctx context.Context, env *command.Env) (mapping.Topology, error) {
	var args []string
	if s.path != "" {
		args = []string{s.path}
	}
	return readTopology(ctx, env, &s.flags, args)
}
