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

type pruneFlags struct {
	consent
	inUse, empty bool
}

// pruneJSON is a row of prune.
type pruneJSON struct {
	Entity string       `json:"entity"`
	Kind   mapping.Kind `json:"kind"`
	// Messages includes the locked, deferred, scheduled and expired ones, and locked dead letters.
	Messages      figure `json:"messages"`
	DeadLetters   figure `json:"deadLetters"`
	Consumers     figure `json:"consumers"`
	SessionStates int    `json:"sessionStates,omitempty"`
	// Kept says why the entity is spared, if it is.
	Kept    string `json:"kept,omitempty"`
	Deleted bool   `json:"deleted"`

	entity core.Entity
	// awaited says that the entity has scheduled messages.
	awaited bool
}

func (f pruneFlags) row(e core.Entity, h core.Holdings) pruneJSON {
	return pruneJSON{
		Entity: pathOf(e.Ref), Kind: e.Kind, SessionStates: h.States, Kept: f.reasonToKeep(h), entity: e, awaited: h.Scheduled > 0,
		Messages:    figure{h.Messages(), h.Knows(core.CountReady | core.CountLocked | core.CountDeferred | core.CountScheduled)},
		DeadLetters: figure{h.Dead, h.Knows(core.CountDead)},
		Consumers:   figure{h.Consumers, h.Knows(core.CountConsumers)},
	}
}

const subscriptionStays = "a subscription stays"

// reasonToKeep is "" if an entity that holds h may go.
func (f pruneFlags) reasonToKeep(h core.Holdings) string {
	switch {
	case !f.inUse && h.InUse():
		return "it is in use"
	case f.empty && h.HasContent():
		return "it is not empty"
	case f.empty && h.MayHideLocks:
		return "its consumers may hold messages"
	case f.empty && h.Doubt != "":
		return "it may not be empty: " + h.Doubt
	case !f.inUse && h.Doubt != "":
		return "it may be in use: " + h.Doubt
	case h.Subscriptions > 0:
		return subscriptionStays
	}
	return ""
}

func (a *app) pruneCommand() *cobra.Command {
	var f pruneFlags
	cmd := &cobra.Command{
		Use:   "prune PATTERN...",
		Short: "Delete orphaned or unwanted entities",
		Long: `Show the matching entities and how many messages would go with them, ask, and delete them.
A topic goes with its subscriptions. An entity with a consumer or a locked message is kept, and so is its topic.
So is one of which that cannot be told. Each entity is looked at again just before it is deleted.

` + patternHelp,
		Example: `  relbus prune 'signalr_topic_dvs_*/*' --dry-run
  relbus prune 'test-*' --empty --yes
  relbus prune orders/old-billing`,
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.prune(cmd.Context(), args, f) },
	}
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&f.inUse, "in-use", false, "also delete entities that are in use")
	cmd.Flags().BoolVar(&f.empty, "empty", false, "keep entities that hold messages, dead letters or the state of a session")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) prune(ctx context.Context, patterns []string, f pruneFlags) error {
	rows, err := a.findPrunable(ctx, patterns, f)
	if err != nil {
		return err
	}
	a.printPrunable(rows)
	proceed := false
	if entities, messages := tallyPruned(rows, func(row pruneJSON) bool { return row.Kept == "" }); entities == 0 {
		a.humanOutput().printf("Nothing to prune.\n")
	} else {
		what := fmt.Sprintf("%s with %s", count(entities, "entity"), count(messages, "message"))
		a.humanOutput().printf("%s would go.\n", what)
		if proceed, err = a.confirm(ctx, f.consent, "Delete "+what+" for good?"); err != nil {
			return err
		}
	}
	if proceed {
		err = a.deleteEach(ctx, rows, f)
		entities, messages := tallyPruned(rows, func(row pruneJSON) bool { return row.Deleted })
		a.humanOutput().printf("Deleted %s with %s.\n", count(entities, "entity"), count(messages, "message"))
	}
	if a.json {
		return errors.Join(err, a.printJSON(rows))
	}
	return err
}

func (a *app) findPrunable(ctx context.Context, patterns []string, f pruneFlags) ([]pruneJSON, error) {
	entities, err := a.matchEntities(ctx, patterns)
	if err != nil {
		return nil, err
	}
	if entities, err = a.withSubscriptions(ctx, entities); err != nil {
		return nil, err
	}
	rows := make([]pruneJSON, len(entities))
	if len(entities) == 0 {
		return rows, nil
	}
	holdings, err := onBus(ctx, a, 0, func(ctx context.Context, bus *core.Bus) ([]core.Holdings, error) {
		return bus.Holdings(ctx, entities)
	})
	if err != nil {
		return nil, err
	}
	for i, e := range entities {
		rows[i] = f.row(e, holdings[i])
	}
	spareRelatives(rows, f)
	return rows, nil
}

// withSubscriptions adds those of each topic among entities.
func (a *app) withSubscriptions(ctx context.Context, entities []core.Entity) ([]core.Entity, error) {
	topics := map[string]bool{}
	for _, e := range entities {
		if e.Kind == mapping.KindTopic {
			topics[e.Name] = true
		}
	}
	if len(topics) == 0 {
		return entities, nil
	}
	all, err := a.listEntities(ctx)
	all = slices.DeleteFunc(all, func(e core.Entity) bool { return !topics[e.Topic] })
	return distinctEntities(append(entities, all...)), err
}

// spareRelatives keeps each topic that has a subscription which is kept and, with
// --empty, the subscriptions that a topic's scheduled messages are on their way to.
func spareRelatives(rows []pruneJSON, f pruneFlags) {
	needed, awaited := map[string]bool{}, map[string]bool{}
	for _, row := range rows {
		if row.Kept != "" && row.Kind == mapping.KindSubscription {
			needed[row.entity.Topic] = true
		} else if row.Kind == mapping.KindTopic {
			awaited[row.entity.Name] = f.empty && row.awaited
		}
	}
	for i, row := range rows {
		switch {
		case row.Kept != "":
		case row.Kind == mapping.KindTopic && needed[row.entity.Name]:
			rows[i].Kept = subscriptionStays
		case awaited[row.entity.Topic]:
			rows[i].Kept = "its topic has scheduled messages"
		}
	}
}

func (a *app) printPrunable(rows []pruneJSON) {
	out, t := a.humanOutput(), newTable("ENTITY", "KIND", "MESSAGES", "DEAD", "CONSUMERS", "ACTION")
	for _, row := range rows {
		action := out.paint(red, "delete")
		if row.Kept != "" {
			action = sprintf("keep: %s", row.Kept)
		}
		t.add(row.Entity, row.Kind, row.Messages, row.DeadLetters, row.Consumers, action)
	}
	if len(rows) > 0 {
		t.print(out)
	}
}

func tallyPruned(rows []pruneJSON, counts func(pruneJSON) bool) (entities, messages int) {
	for _, row := range rows {
		if counts(row) {
			entities, messages = entities+1, messages+row.Messages.n+row.DeadLetters.n
		}
	}
	return entities, messages
}

// deleteEach goes round until nothing more can go, since an entity is refused while another forwards to it.
func (a *app) deleteEach(ctx context.Context, rows []pruneJSON, f pruneFlags) error {
	bar := a.newProgress("Deleting")
	defer bar.clear()
	total, _ := tallyPruned(rows, func(row pruneJSON) bool { return row.Kept == "" })
	for done := 0; ; {
		before := done
		var refusals error
		for i, row := range slices.Backward(rows) { // Subscriptions go before their topic.
			if row.Kept != "" || row.Deleted {
				continue
			}
			step, cancel := a.step(ctx)
			holds, kept, err := core.BusOf(a.client).DeleteUnless(step, row.entity, func(h core.Holdings) bool { return f.reasonToKeep(h) != "" })
			cancel()
			switch {
			case errors.Is(err, core.ErrInvalid):
				refusals = errors.Join(refusals, err)
			case err != nil && !core.HasCode(err, core.CodeNotFound):
				return err
			case kept:
				rows[i] = f.row(row.entity, holds)
				bar.clear()
				a.notef("Keeping %s after all: %s.\n", row.Entity, rows[i].Kept)
			default:
				rows[i] = f.row(row.entity, holds)
				rows[i].Deleted, done = true, done+1
				bar.set(done, total)
			}
		}
		if refusals == nil || done == before {
			return refusals
		}
	}
}
