package topologycmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/internal/view"
)

// Check returns the command that checks a topology file.
func Check(env *command.Env) *cobra.Command {
	var f fileFlags
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a topology file, with no broker",
		Long: "Report collisions, bad names and rules, key conventions, and what will behave differently on RabbitMQ.\n" +
			"The exit code is 3 if there are errors, and 0 if there are only warnings.\n\n" + topologyFileHelp,
		Example: `  relbus check bus.yaml
  relbus check azuredeploy.json --parameters azuredeploy.parameters.json --parameter env=prod
  relbus check definitions.json --vhost Relativity --json`,
		Args: command.Arguments(1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return runCheck(env, args[0], &f) },
	}
	f.addFlags(cmd)
	env.AddJSONFlag(cmd)
	return cmd
}

func runCheck(env *command.Env, path string, f *fileFlags) error {
	options, err := f.loadOptions()
	if err != nil {
		return err
	}
	result, err := migrate.Check(path, options)
	if err != nil {
		return err
	}
	if env.JSON {
		if err := env.Stdout.PrintJSON(result); err != nil {
			return err
		}
	} else {
		printCheck(env, path, result)
	}
	if len(result.Errors) > 0 {
		return command.ErrFindings
	}
	return nil
}

func printCheck(env *command.Env, path string, r view.FileCheck) {
	for _, problem := range r.Errors {
		env.Printf("%s %s\n", env.Stdout.Paint(terminal.Red, "error:"), problem)
	}
	for _, problem := range r.Warnings {
		env.Printf("%s %s\n", env.Stdout.Paint(terminal.Yellow, "warning:"), problem)
	}
	if len(r.Errors) > 0 {
		env.Printf("%s has %s and %s.\n", path, terminal.Count(len(r.Errors), "error"), terminal.Count(len(r.Warnings), "warning"))
		return
	}
	env.Printf("%s (%s) is valid: %s, %s and %s, with %s.\n", path, r.Format,
		terminal.Count(r.Topics, "topic"), terminal.Count(r.Subscriptions, "subscription"), terminal.Count(r.Queues, "queue"), terminal.Count(len(r.Warnings), "warning"))
}
