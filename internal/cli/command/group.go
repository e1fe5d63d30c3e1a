package command

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/ops"
)

// Group makes cmd the parent of commands. By itself it prints its help, and it refuses a word that names none of them.
func Group(cmd *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	cmd.SuggestionsMinimumDistance = 2
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return ops.Invalidf("%s has no command %q; did you mean %q?", cmd.Name(), args[0], similar[0])
		}
		return ops.Invalidf("%s has no command %q; for an entity, try '%s %s'", cmd.Name(), args[0], commands[0].CommandPath(), args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}
