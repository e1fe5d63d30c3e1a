package topologycmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/internal/view"
)

type checkFlags struct {
	fileFlags
	allWarnings bool
}

// Check returns the command that checks a topology file.
func Check(env *command.Env) *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a topology file, with no broker",
		Long: "Report collisions, bad names and rules, key conventions, and what will behave differently on RabbitMQ.\n" +
			"The exit code is 3 if there are errors, and 0 if there are only warnings.\n\n" + topologyFileHelp,
		Example: `  relbus check bus.yaml
  relbus check azuredeploy.json --parameters azuredeploy.parameters.json --parameter env=prod
  relbus check infra/main.bicepparam
  relbus check infra/ --var-file infra/prod.tfvars
  terraform show -json | relbus check /dev/stdin
  relbus check definitions.json --vhost Relativity --json`,
		Args: command.Arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return runCheck(cmd.Context(), env, args[0], &f) },
	}
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&f.allWarnings, "all-warnings", false, "print every warning, where many of one kind are otherwise summed up")
	env.AddJSONFlag(cmd)
	return cmd
}

func runCheck(ctx context.Context, env *command.Env, arg string, f *checkFlags) error {
	result, name, err := check(ctx, env, arg, &f.fileFlags)
	if err != nil {
		return err
	}
	if env.JSON {
		if err := env.Stdout.PrintJSON(result); err != nil {
			return err
		}
	} else {
		printCheck(env, name, result, f.allWarnings)
	}
	if len(result.Errors) > 0 {
		return command.ErrFindings
	}
	return nil
}

// check also names what it has checked, since arg may have a key in it.
func check(ctx context.Context, env *command.Env, arg string, f *fileFlags) (result view.FileCheck, name string, _ error) {
	if namespace, err := readNamespace(ctx, env, f, []string{arg}); err != nil {
		return result, "", err
	} else if namespace != nil {
		return namespace.Check(), namespace.Name, nil
	}
	options, err := f.loadOptions()
	if err == nil {
		result, err = migrate.Check(ctx, arg, options)
	}
	return result, arg, err
}

// mostOfAKind is how many warnings of one kind are still printed each.
const mostOfAKind = 3

func printCheck(env *command.Env, path string, r view.FileCheck, allWarnings bool) {
	for _, problem := range r.Errors {
		env.Printf("%s %s\n", env.Stdout.Paint(terminal.Red, "error:"), problem)
	}
	for _, group := range view.ByKind(r.Warnings) {
		shown := group
		if len(group) > mostOfAKind && !allWarnings {
			shown = group[:1]
		}
		for _, problem := range shown {
			env.Printf("%s %s\n", env.Stdout.Paint(terminal.Yellow, "warning:"), problem)
		}
		if len(shown) < len(group) {
			env.Printf("  and %d more of this kind: --all-warnings lists them\n", len(group)-len(shown))
		}
	}
	if len(r.Errors) > 0 {
		env.Printf("%s has %s and %s.\n", path, terminal.Count(len(r.Errors), "error"), terminal.Count(len(r.Warnings), "warning"))
		return
	}
	env.Printf("%s (%s) is valid: %s, %s and %s, with %s.\n", path, r.Format,
		terminal.Count(r.Topics, "topic"), terminal.Count(r.Subscriptions, "subscription"), terminal.Count(r.Queues, "queue"), terminal.Count(len(r.Warnings), "warning"))
}
