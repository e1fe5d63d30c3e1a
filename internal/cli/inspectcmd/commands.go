package inspectcmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

// Commands returns the commands that look into an entity, in the order of the help.
func Commands(*command.Env) []*cobra.Command { return nil }
