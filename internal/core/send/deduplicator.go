package send

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	claimLife = 10 * time.Second
	claimPoll = 10 * time.Millisecond
	// seenMaxAge outlasts the longest window.
	seenMaxAge = "8D"
)

// deduplicator detects the duplicates that are sent to one entity, by any process.
//
// Each sender claims its message ids in a journal, and the first claim wins. The winner sends,
// then records that it has. A loser waits for that record, or for the claim to lapse: a
// message is dropped only once its twin is confirmed.
type deduplicator struct {
	tr      *transport.Transport
	journal *journal.Journal[seenRecord]
	seen    *seenIDs
}

func newDeduplicator(tr *transport.Transport, d mapping.Definition) *deduplicator {
	seen := &seenIDs{ids: map[string]sighting{}}
	return &deduplicator{tr: tr, seen: seen, journal: journal.New[seenRecord](tr, journal.Config{
		Stream: names.Helper(naming.RoleSeen, "", d.Name), MaxAge: seenMaxAge, Holds: "the ids for duplicate detection",
		Since: time.Now().Add(-d.Settings.DuplicateWindow - time.Minute), Apply: seen.apply, Reset: seen.reset,
	})}
}

// seenWitness is of an exchange that the broker deletes together with the entity.
func seenWitness(ref mapping.Ref) routing.Binding {
	return routing.Binding{Source: names.Helper(naming.RoleSeen, names.Witness, ref.Name), Destination: ref.Name, ToExchange: ref.Kind == mapping.KindTopic}
}

// sendOnce calls send with those of the messages whose id is new.
func (d *deduplicator) sendOnce(ctx context.Context, e *catalog.Entry, messages []broker.Message, send func([]broker.Message) error) error {
	for {
		ids := chosenIDs(messages)
		if len(ids) == 0 {
			return send(messages)
		}
		claim := seenRecord{Token: d.tr.Process.Sequencer.Next(), IDs: ids}
		if err := d.record(ctx, claim, stateClaimed, claimLife); err != nil {
			return err
		}
		if err := d.journal.Sync(ctx); err != nil {
			return err
		}
		witnessed, wasReset, err := d.checkWitness(ctx, e.Ref)
		if wasReset && err == nil {
			continue
		}
		claim.Witnessed = witnessed
		won, contested := d.seen.sort(messages, claim.Token, time.Now())
		if err == nil {
			err = send(won)
		}
		if err != nil {
			_ = d.finish(ctx, claim, stateFailed, 0) // Without this record the claim lapses by itself.
			return err
		}
		if claim.IDs = chosenIDs(won); len(claim.IDs) > 0 {
			if err := d.finish(ctx, claim, stateSent, e.Settings.DuplicateWindow); err != nil {
				d.tr.Log.Warn("a sent message's id was not recorded, so a duplicate may pass", "error", err)
			}
		}
		if messages = contested; len(messages) == 0 {
			return nil
		}
		if err := d.tr.Tasks.Sleep(ctx, syncx.Jitter(claimPoll)); err != nil {
			return err
		}
	}
}

// checkWitness gives the entity a witness, if it has none and the user may. If it has had
// one, another tool has deleted the entity since. Its ids went with it, so they are reset.
func (d *deduplicator) checkWitness(ctx context.Context, ref mapping.Ref) (witnessed, wasReset bool, err error) {
	witness := seenWitness(ref)
	// Read this first. Afterwards it could be set on the strength of a witness that was made after our look.
	hadWitness := d.seen.hadWitness()
	if witnessed, err = d.tr.Objects.ExchangeExists(ctx, witness.Source); witnessed || err != nil {
		return witnessed, false, buserr.Ignore(err, broker.CodeAccessRefused)
	}
	if hadWitness {
		return false, true, d.record(ctx, seenRecord{Token: d.tr.Process.Sequencer.Next()}, stateReset, 0)
	}
	err = d.tr.Objects.DeclareWitness(ctx, witness)
	return err == nil, false, buserr.Ignore(err, broker.CodeAccessRefused)
}

// record appends r in a state that holds for so long.
func (d *deduplicator) record(ctx context.Context, r seenRecord, state string, life time.Duration) error {
	now := time.Now()
	r.Version, r.State, r.At, r.Until = journal.Version, state, now.UnixMilli(), now.Add(life).UnixMilli()
	return d.journal.Append(ctx, r)
}

// finish is record for the outcome of a claim, which others wait for, so it goes on if ctx ends.
func (d *deduplicator) finish(ctx context.Context, r seenRecord, state string, life time.Duration) error {
	return d.tr.Tasks.Finish(ctx, func(ctx context.Context) error { return d.record(ctx, r, state, life) })
}
