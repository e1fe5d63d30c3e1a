package movecmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

// Move returns the move command.
func Move(*command.Env) *cobra.Command { return &cobra.Command{Use: "move", Hidden: true} }
