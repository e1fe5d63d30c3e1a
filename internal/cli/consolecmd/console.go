// Package consolecmd has the command that serves the console, and the flags by which another command serves it too.
package consolecmd

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

// Console returns the console command.
func Console(env *command.Env) *cobra.Command {
	var flags Flags
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Watch and manage entities and messages in a browser",
		Long: `Serve a web page that shows what needs attention, and in which you can browse, redrive and send
messages, and create, change and delete entities. It needs the management API.

On loopback it prints a link with a token, which lets in whoever has it. Beyond loopback it needs
--users and a certificate, or --behind-proxy. Each change is logged to stderr; --json makes that JSON.`,
		Example: `  relbus console
  relbus console --read-only
  relbus console --listen :8443 --users users.txt --tls-cert cert.pem --tls-key key.pem`,
		Args: command.Arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			log := slog.New(slog.NewTextHandler(env.Stderr, nil))
			if env.JSON {
				log = slog.New(slog.NewJSONHandler(env.Stderr, nil))
			}
			env.ClientOptions.ApplicationID = "relbus-console"
			running, err := flags.Start(cmd.Context(), env.Conn(), log)
			if err != nil {
				return err
			}
			defer running.Close()
			if env.JSON {
				err = env.Stdout.PrintJSONLine(running.Console)
			} else {
				env.Printf("The console for %s is at\n\n  %s\n\nStop it with Ctrl-C.\n", running.Broker, running.URL)
				err = env.Stdout.Err()
			}
			if err == nil {
				<-cmd.Context().Done()
			}
			return err
		},
	}
	flags.AddFlags(cmd, "")
	env.AddJSONFlag(cmd)
	cmd.AddCommand(userCommand(env))
	return cmd
}
