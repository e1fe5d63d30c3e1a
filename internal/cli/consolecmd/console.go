package consolecmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

// Console returns the console command.
func Console(*command.Env) *cobra.Command { return &cobra.Command{Use: "console", Hidden: true} }
