package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/mapping"
)

type statusFlags struct {
	watch, exact, alertsOnly bool
	interval                 time.Duration
	// A limit that is not set is nil.
	maxActive, maxLocked, maxDead, minConsumers *int
}

type statusJSON struct {
	Time     time.Time   `json:"time"`
	Entities []statusRow `json:"entities"`
}

type statusRow struct {
	entityJSON
	countsJSON
	Alerts []string `json:"alerts"`
}

func (a *app) statusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [PATTERN...]",
		Short: "List entities with their messages and consumers",
		Long: `List each entity with its active, locked and dead messages and its consumers. The figures are the management
API's, and some seconds old. The exit code is 3 if an entity passes a limit, or if a figure that has a limit is unknown.
A topic's name stands for its subscriptions too.

` + patternHelp,
		Example: `  relbus status
  relbus status 'conversions_*' --watch
  relbus status --max-active 1000 --max-dead 0 --min-consumers 1 --alerts-only`,
		ValidArgsFunction: a.completeEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.interval <= 0 || !f.watch && cmd.Flags().Changed("interval") {
				return usagef("--interval needs --watch, and must be more than zero")
			}
			if f.alertsOnly && f.maxActive == nil && f.maxLocked == nil && f.maxDead == nil && f.minConsumers == nil {
				return usagef("--alerts-only needs a limit, such as --max-dead 0")
			}
			if f.watch {
				return a.watchStatus(cmd.Context(), args, &f)
			}
			return a.status(cmd.Context(), args, &f)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.watch, "watch", "w", false, "go on until interrupted; with --json, print a line each time")
	flags.DurationVar(&f.interval, "interval", 5*time.Second, "the pause of --watch")
	flags.BoolVar(&f.exact, "exact", false, "ask each queue for its depth; this counts as a use of a queue that expires when idle")
	flags.BoolVar(&f.alertsOnly, "alerts-only", false, "list only the entities that pass a limit")
	limit := func(field **int, name, usage string) {
		flags.Func(name, usage, func(text string) error {
			n, err := strconv.Atoi(text)
			if *field = &n; err != nil || n < 0 {
				return errors.New("give a whole number, 0 or more")
			}
			return nil
		})
	}
	limit(&f.maxActive, "max-active", "alert above `N` active messages")
	limit(&f.maxLocked, "max-locked", "alert above `N` locked messages")
	limit(&f.maxDead, "max-dead", "alert above `N` dead letters")
	limit(&f.minConsumers, "min-consumers", "alert below `N` consumers")
	a.jsonFlag(cmd)
	return cmd
}

// watchStatus outlasts a broker's restart, but not a failure of its first look.
func (a *app) watchStatus(ctx context.Context, patterns []string, f *statusFlags) error {
	for first := true; ; first = false {
		if err := a.status(ctx, patterns, f); err != nil && !errors.Is(err, errFindings) {
			if first || ctx.Err() != nil {
				return err
			}
			a.notef("%s %v\n", a.stderr.paint(red, "relbus:"), err)
		}
		if a.stdout.err != nil {
			return a.stdout.err
		}
		select {
		case <-time.After(f.interval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *app) status(ctx context.Context, patterns []string, f *statusFlags) error {
	entities, err := a.listEntities(ctx)
	if err == nil {
		entities, err = selectEntities(entities, patterns)
	}
	if err != nil {
		return err
	}
	counts, err := onBus(ctx, a, 0, func(ctx context.Context, bus *core.Bus) ([]core.Counts, error) {
		return bus.Counts(ctx, entities, f.exact)
	})
	if err != nil {
		return err
	}
	result, alerting := statusJSON{time.Now().UTC().Truncate(time.Second), []statusRow{}}, 0
	for i, e := range entities {
		row := statusRow{entityOf(e.Ref), newCountsJSON(counts[i]), f.alerts(e, counts[i])}
		if len(row.Alerts) > 0 {
			alerting++
		} else if f.alertsOnly {
			continue
		}
		result.Entities = append(result.Entities, row)
	}
	switch {
	case a.json && f.watch:
		err = a.printJSONLine(result)
	case a.json:
		err = a.printJSON(result)
	default:
		a.printStatus(result, f.watch)
		a.printf("%s, %d with alerts.\n", count(len(entities), "entity"), alerting)
	}
	if err == nil && alerting > 0 {
		return errFindings
	}
	return err
}

// selectEntities fails if a pattern matches nothing: a monitor with a mistyped one would never alert.
func selectEntities(all []core.Entity, patterns []string) ([]core.Entity, error) {
	if len(patterns) == 0 {
		return all, nil
	}
	var selected []core.Entity
	for _, text := range patterns {
		pattern, before := parsePattern(text), len(selected)
		named := readings(pattern.literal)
		var refs []mapping.Ref
		for _, e := range all {
			refs = append(refs, e.Ref)
			isNamed := !pattern.wild && (slices.Contains(named, e.Ref) || slices.Contains(named, mapping.TopicRef(e.Topic)))
			if isNamed || pattern.MatchString(pathOf(e.Ref)) {
				selected = append(selected, e)
			}
		}
		if len(selected) == before {
			return nil, exitf(exitNotFound, "no entity matches %q%s", text, didYouMean(text, refs))
		}
	}
	return distinctEntities(selected), nil
}

func (f *statusFlags) alerts(e core.Entity, c core.Counts) []string {
	alerts := []string{}
	check := func(name string, figure core.Figures, limit *int, sign string, passes func(limit int) bool) {
		switch {
		case limit == nil:
		case !c.Knows(figure):
			alerts = append(alerts, name+" "+unknown)
		case passes(*limit):
			alerts = append(alerts, fmt.Sprintf("%s %s %d", name, sign, *limit))
		}
	}
	check("active", core.CountReady, f.maxActive, ">", func(limit int) bool { return c.Ready > limit })
	check("locked", core.CountLocked, f.maxLocked, ">", func(limit int) bool { return c.Locked > limit })
	check("dead", core.CountDead, f.maxDead, ">", func(limit int) bool { return c.Dead > limit })
	if isReceivedFrom := e.Kind != mapping.KindTopic && e.Settings.ForwardTo == ""; isReceivedFrom {
		check("consumers", core.CountConsumers, f.minConsumers, "<", func(limit int) bool { return c.Consumers < limit })
	}
	return alerts
}

func (a *app) printStatus(s statusJSON, watching bool) {
	if watching {
		if a.stdout.terminal && a.getenv("TERM") != "dumb" {
			a.printf("\x1b[H\x1b[2J")
		}
		a.printf("%s\n", s.Time.Local().Format(time.DateTime))
	}
	if len(s.Entities) == 0 {
		return
	}
	t := newTable("ENTITY", "KIND", "ACTIVE", "LOCKED", "DEAD", "DEFERRED", "SCHEDULED", "CONSUMERS", "")
	for _, r := range s.Entities {
		var alerts safe
		if len(r.Alerts) > 0 {
			alerts = a.stdout.paint(red, strings.Join(r.Alerts, ", "))
		}
		if r.Kind == mapping.KindTopic {
			t.add(r.Entity, r.Kind, "-", "-", r.Dead, "-", r.Scheduled, "-", alerts)
		} else {
			t.add(r.Entity, r.Kind, r.Active, r.Locked, r.Dead, r.Deferred, r.Scheduled, r.Consumers, alerts)
		}
	}
	t.print(a.stdout)
}
