package watchcmd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/status"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

type statusFlags struct {
	status.Options
	watch    bool
	interval time.Duration
}

// Status returns the command that lists entities with their figures.
func Status(env *command.Env) *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [PATTERN...]",
		Short: "List entities with their messages and consumers",
		Long: `List each entity with its active, locked and dead messages and its consumers. The figures are the management
API's, and some seconds old. The exit code is 3 if an entity passes a limit, if a figure that has a limit is unknown,
or if an entity's queue is missing.
A topic's name stands for its subscriptions too.

` + command.PatternHelp,
		Example: `  relbus status
  relbus status 'conversions_*' --watch
  relbus status --max-active 1000 --max-dead 0 --min-consumers 1 --alerts-only`,
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.interval <= 0 || !f.watch && cmd.Flags().Changed("interval") {
				return ops.Invalidf("--interval needs --watch, and must be more than zero")
			}
			if f.AlertsOnly && f.Limits == (status.Limits{}) {
				return ops.Invalidf("--alerts-only needs a limit, such as --max-dead 0")
			}
			if f.watch {
				return watchStatus(cmd.Context(), env, args, &f)
			}
			return runStatus(cmd.Context(), env, args, &f)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.watch, "watch", "w", false, "go on until interrupted; with --json, print a line each time")
	flags.DurationVar(&f.interval, "interval", 5*time.Second, "the pause of --watch")
	flags.BoolVar(&f.Exact, "exact", false, "ask each queue for its depth; this counts as a use of a queue that expires when idle")
	flags.BoolVar(&f.AlertsOnly, "alerts-only", false, "list only the entities that pass a limit")
	limit := func(field **int, name, usage string) {
		flags.Func(name, usage, func(text string) error {
			n, err := strconv.Atoi(text)
			if *field = &n; err != nil || n < 0 {
				return errors.New("give a whole number, 0 or more")
			}
			return nil
		})
	}
	limit(&f.MaxActive, "max-active", "alert above `N` active messages")
	limit(&f.MaxLocked, "max-locked", "alert above `N` locked messages")
	limit(&f.MaxDead, "max-dead", "alert above `N` dead letters")
	limit(&f.MinConsumers, "min-consumers", "alert below `N` consumers")
	env.AddJSONFlag(cmd)
	return cmd
}

// watchStatus outlasts a broker's restart, but not a failure of its first look.
func watchStatus(ctx context.Context, env *command.Env, patterns []string, f *statusFlags) error {
	for first := true; ; first = false {
		if err := runStatus(ctx, env, patterns, f); err != nil && !errors.Is(err, command.ErrFindings) {
			if first || ctx.Err() != nil {
				return err
			}
			env.Notef("%s %v\n", env.Stderr.Paint(terminal.Red, "relbus:"), err)
		}
		if env.Stdout.Err() != nil {
			return env.Stdout.Err()
		}
		select {
		case <-time.After(f.interval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func runStatus(ctx context.Context, env *command.Env, patterns []string, f *statusFlags) error {
	result, err := status.Read(ctx, env.Conn(), patterns, f.Options)
	if err != nil {
		return err
	}
	switch {
	case env.JSON && f.watch:
		err = env.Stdout.PrintJSONLine(result)
	case env.JSON:
		err = env.Stdout.PrintJSON(result)
	default:
		printStatus(env, result, f.watch)
		env.Printf("%s, %d with alerts.\n", terminal.Count(result.Checked, "entity"), result.Alerting)
	}
	if err == nil && result.Alerting > 0 {
		return command.ErrFindings
	}
	return err
}

func printStatus(env *command.Env, s view.Status, watching bool) {
	if watching {
		if env.Stdout.IsTerminal() && env.Getenv("TERM") != "dumb" {
			env.Printf("\x1b[H\x1b[2J")
		}
		env.Printf("%s\n", s.Time.Local().Format(time.DateTime))
	}
	if len(s.Entities) == 0 {
		return
	}
	t := terminal.NewTable("ENTITY", "KIND", "ACTIVE", "LOCKED", "DEAD", "DEFERRED", "SCHEDULED", "CONSUMERS", "")
	t.Fit = terminal.Fit{LastGoesBelow: true, Omit: []int{1}, Elide: []int{0}}
	for _, r := range s.Entities {
		var alerts terminal.Safe
		if len(r.Alerts) > 0 {
			alerts = env.Stdout.Paint(terminal.Red, strings.Join(r.Alerts, ", "))
		}
		if r.Kind == mapping.KindTopic {
			t.Add(r.Path, r.Kind, "-", "-", r.Dead, "-", r.Scheduled, "-", alerts)
		} else {
			t.Add(r.Path, r.Kind, r.Active, r.Locked, r.Dead, r.Deferred, r.Scheduled, r.Consumers, alerts)
		}
	}
	t.Print(env.Stdout)
}
