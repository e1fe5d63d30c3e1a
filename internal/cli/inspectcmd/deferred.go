package inspectcmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops/messages"
)

func deferredCommand(env *command.Env) *cobra.Command {
	const example = `  relbus deferred list orders/billing
  relbus deferred list jobs --older-than 1d --json`
	return command.Group(&cobra.Command{Use: "deferred", Short: "List deferred messages", Example: example}, asListing(env, &cobra.Command{
		Use:   "list ENTITY",
		Short: "List the messages that receivers have set aside",
		Long: `List the deferred messages of a queue or subscription, with the sequence numbers by which a receiver can ask for them.
One that a receiver has locked is not shown.`,
		Example: example,
	}, messages.Deferred))
}
