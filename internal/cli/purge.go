package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/mapping"
)

// purgeJSON is a row of purge.
type purgeJSON struct {
	Entity   string `json:"entity"`
	Messages int    `json:"messages"`
	Purged   int    `json:"purged"`

	entity core.Entity
}

func (a *app) purgeCommand() *cobra.Command {
	var c consent
	cmd := &cobra.Command{
		Use:   "purge PATTERN...",
		Short: "Delete the waiting messages of queues and subscriptions",
		Long: `Show how many messages wait in the matching queues and subscriptions, ask, and delete all that wait then.
Locked, deferred and scheduled messages stay, and so do dead letters: see 'relbus dlq purge'.

` + patternHelp,
		Example: `  relbus purge jobs
  relbus purge 'conversions_RP*/*' --dry-run
  relbus purge 'test-*' --yes`,
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.purge(cmd.Context(), args, c) },
	}
	c.addFlags(cmd)
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) purge(ctx context.Context, patterns []string, c consent) error {
	rows, err := a.findPurgeable(ctx, patterns)
	if err != nil {
		return err
	}
	t, total := newTable("ENTITY", "MESSAGES"), 0
	for _, row := range rows {
		t.add(row.Entity, row.Messages)
		total += row.Messages
	}
	proceed := false
	if total == 0 {
		a.humanOutput().printf("Nothing to purge: no message waits in what matches.\n")
	} else {
		t.print(a.humanOutput())
		question := fmt.Sprintf("Delete %s from %s for good?", count(total, "message"), count(len(rows), "entity"))
		if proceed, err = a.confirm(ctx, c, question); err != nil {
			return err
		}
	}
	if proceed {
		total, err = a.purgeEach(ctx, rows)
		a.humanOutput().printf("Purged %s.\n", count(total, "message"))
	}
	if a.json {
		return errors.Join(err, a.printJSON(rows))
	}
	return err
}

func (a *app) findPurgeable(ctx context.Context, patterns []string) ([]purgeJSON, error) {
	matched, err := a.matchEntities(ctx, patterns)
	if err != nil {
		return nil, err
	}
	entities := slices.DeleteFunc(slices.Clone(matched), func(e core.Entity) bool { return e.Kind == mapping.KindTopic })
	if len(entities) == 0 && len(matched) > 0 {
		return nil, usagef("%v holds no messages: name its subscriptions, as in %q", matched[0].Ref, matched[0].Name+"/*")
	}
	counts, err := a.exactCounts(ctx, entities)
	rows := []purgeJSON{}
	for i := range counts {
		if err := counts[i].Require(entities[i].Ref, core.CountReady); err != nil {
			return nil, err
		}
		if counts[i].Ready > 0 {
			rows = append(rows, purgeJSON{Entity: pathOf(entities[i].Ref), Messages: counts[i].Ready, entity: entities[i]})
		}
	}
	return rows, err
}

func (a *app) purgeEach(ctx context.Context, rows []purgeJSON) (total int, err error) {
	bar := a.newProgress("Purging")
	defer bar.clear()
	for i := 0; i < len(rows) && err == nil; i++ {
		step, cancel := a.step(ctx)
		rows[i].Purged, err = core.BusOf(a.client).PurgeReady(step, rows[i].entity)
		cancel()
		total += rows[i].Purged
		bar.set(i+1, len(rows))
	}
	return total, err
}

// humanOutput is where a command that asks shows its plan: stdout, unless that is kept for JSON.
func (a *app) humanOutput() *output {
	if a.json {
		return a.stderr
	}
	return a.stdout
}
