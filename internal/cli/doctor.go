package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/ops/doctor"
)

type doctorJSON struct {
	Broker string         `json:"broker"`
	Checks []doctor.Check `json:"checks"`
}

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the connection and the broker, step by step",
		Long: `Check the name, port, TLS, login, virtual host, rights, streams and management API. Then look for alarms,
consumers that sit on messages, limits that are nearly reached, and policies that harm dead-letter queues or relbus's
own. For each such policy, print the command that exempts those queues. Nothing is created or changed.
The exit code is 5 if there is no connection, and 3 for any other failure or warning.`,
		Example: `  relbus doctor --url amqps://user:password@host/vhost --ca-file ca.pem
  relbus doctor --relativity-response RelativityResponse.txt --json`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context()) },
	}
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) doctor(ctx context.Context) error {
	bus, err := a.bus()
	if err != nil {
		return err
	}
	e := bus.Endpoint()
	if e.Memory != "" {
		return usagef("%s is inside this process, so there is nothing to check: name a broker", e)
	}
	checks, connected := doctor.Examine(ctx, e, a.timeout)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if a.json {
		err = a.printJSON(doctorJSON{e.String(), checks})
	} else {
		a.printChecks(e.String(), checks)
	}
	switch {
	case err != nil:
		return err
	case !connected:
		return &exitError{code: exitNoBroker}
	case slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.Status == doctor.Failed || c.Status == doctor.Warning }):
		return errFindings
	}
	return nil
}

func (a *app) printChecks(broker string, checks []doctor.Check) {
	colours := map[doctor.Status]style{doctor.OK: green, doctor.Warning: yellow, doctor.Failed: red, doctor.Skipped: faint}
	t := newTable()
	for i, c := range checks {
		t.add(a.stdout.paint(colours[c.Status], c.Status), c.Step, c.Detail)
		if next := i + 1; next < len(checks) && checks[next].Advice == c.Advice && checks[next].Command == c.Command {
			continue // Findings in a row share their way out.
		}
		if c.Advice != "" {
			t.add("", "", "→ "+c.Advice)
		}
		if c.Command != "" {
			t.add("", "", "  "+spellControls(c.Command))
		}
	}
	a.printf("%s\n", a.stdout.paint(bold, broker))
	t.print(a.stdout)
}

// spellControls has the shell produce the control characters of a command's
// single-quoted words. Escaped as for a terminal, they would name something else.
func spellControls(command string) string {
	var b strings.Builder
	for _, r := range command {
		switch {
		case r == '\n': // A command substitution would drop it.
			b.WriteString(`'$'\n''`)
		case isControl(r):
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
