package watchcmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/doctor"
)

// Doctor returns the command that checks the connection and the broker.
func Doctor(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the connection and the broker, step by step",
		Long: `Check the name, port, TLS, login, virtual host, rights, streams and management API. Then look for alarms,
consumers that sit on messages, limits that are nearly reached, and policies that harm dead-letter queues or relbus's
own. For each such policy, print the command that exempts those queues. Nothing is created or changed.
The exit code is 5 if there is no connection, and 3 for any other failure or warning.`,
		Example: `  relbus doctor --url amqps://user:password@host/vhost --ca-file ca.pem
  relbus doctor --relativity-response RelativityResponse.txt --json`,
		Args: command.Arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return runDoctor(cmd.Context(), env) },
	}
	env.AddJSONFlag(cmd)
	return cmd
}

func runDoctor(ctx context.Context, env *command.Env) error {
	conn := env.Conn()
	e, err := conn.Endpoint()
	if err != nil {
		return err
	}
	if e.Memory != "" {
		return ops.Invalidf("%s is inside this process, so there is nothing to check: name a broker", e)
	}
	report := doctor.Examine(ctx, e, conn.Timeout)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if env.JSON {
		err = env.Stdout.PrintJSON(report)
	} else {
		printChecks(env, report.Broker, report.Checks)
	}
	switch {
	case err != nil:
		return err
	case !report.Connected:
		return command.ErrNoBroker
	case report.HasFindings():
		return command.ErrFindings
	}
	return nil
}

func printChecks(env *command.Env, broker string, checks []doctor.Check) {
	colours := map[doctor.Status]terminal.Style{doctor.OK: terminal.Green, doctor.Warning: terminal.Yellow, doctor.Failed: terminal.Red, doctor.Skipped: terminal.Faint}
	t := terminal.NewTable()
	for i, c := range checks {
		t.Add(env.Stdout.Paint(colours[c.Status], c.Status), c.Step, c.Detail)
		if next := i + 1; next < len(checks) && checks[next].Advice == c.Advice && checks[next].Command == c.Command {
			continue // Findings in a row share their way out.
		}
		if c.Advice != "" {
			t.Add("", "", "→ "+c.Advice)
		}
		if c.Command != "" {
			t.Add("", "", "  "+spellControls(c.Command))
		}
	}
	env.Printf("%s\n", env.Stdout.Paint(terminal.Bold, broker))
	t.Print(env.Stdout)
}

// spellControls has the shell produce the control characters of a command's
// single-quoted words. Escaped as for a terminal, they would name something else.
func spellControls(line string) string {
	var b strings.Builder
	for _, r := range line {
		switch {
		case r == '\n': // A command substitution would drop it.
			b.WriteString(`'$'\n''`)
		case terminal.IsControl(r):
			b.WriteString(`'"$(printf '`)
			for _, octet := range []byte(string(r)) {
				fmt.Fprintf(&b, `\%03o`, octet)
			}
			b.WriteString(`')"'`)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}
