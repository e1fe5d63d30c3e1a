// Package inspectcmd has the commands that look into an entity: search, scheduled, deferred and sessions.
package inspectcmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

// Commands returns the commands that look into an entity, in the order of the help.
func Commands(env *command.Env) []*cobra.Command {
	return []*cobra.Command{searchCommand(env), scheduledCommand(env), deferredCommand(env), sessionsCommand(env)}
}
