// Package cancelled lists the scheduled messages that were called off. AMQP cannot
// take a message out of the middle of a queue, so receivers drop them on arrival.
//
// A cancellation that was confirmed before its message was due is seen by every receiver.
//
// They are kept in the journal's table, so a client reads only the pages that it asks about. The package has no lock.
package cancelled

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

const (
	// keptDays is the longest schedule, and a year more for the message to wait in its queue.
	keptDays = 763
	// cacheBytes hold about 350,000 cancellations. Those that fall due together mostly share a page.
	cacheBytes = 8 << 20
	// sequencesPerRecord keeps a record far below the broker's limit for a message.
	sequencesPerRecord = 10_000
)

// record is a stored format: see docs/formats.md.
type record struct {
	Version int `json:"v"`
	// At is in Unix milliseconds.
	At        int64   `json:"at"`
	Sequences []int64 `json:"sequences"`
	// Entity is the queue or topic of the sender that cancelled. Without it, the record holds for any.
	Entity string `json:"entity,omitempty"`
}

// List is one client's view of a virtual host's cancellations.
type List struct {
	journal *journal.Journal[record]
	// table has the time of the first cancellation, by sequence number and entity.
	table *journal.Table
}

// anyEntity is the Low of a key that holds for any queue or topic.
const anyEntity = 0

// entityKey is the Low of a key for the queue or topic with a [naming.Digest].
func entityKey(digest string) (uint64, bool) {
	key, ok := journal.KeyOf(digest)
	return key.High, ok
}

// NewList returns a List, which is read when a scheduled message first arrives.
func NewList(tr *transport.Transport) *List {
	l := &List{table: journal.NewTable(journal.TableConfig{
		Cache:   journal.NewPageCache(cacheBytes),
		Combine: func(a, b int64) int64 { return min(a, b) },
		Expiry:  func(at int64) int64 { return at + (keptDays * 24 * time.Hour).Milliseconds() },
	})}
	l.journal = journal.New[record](tr, journal.Config{
		Stream: names.Helper(naming.RoleCancelled, "", ""), MaxAge: strconv.Itoa(keptDays) + "D", Holds: "cancelled schedules",
		Apply: l.apply, Table: l.table,
	})
	return l
}

// Declare makes the list's stream if it is missing.
func (l *List) Declare(ctx context.Context) error { return l.journal.Declare(ctx) }

// Add calls off, as of a time, messages that were scheduled on a queue or topic.
func (l *List) Add(ctx context.Context, entity string, sequences []int64, at time.Time) error {
	var records []record
	for some := range slices.Chunk(sequences, sequencesPerRecord) {
		records = append(records, record{journal.Version, at.UnixMilli(), some, entity})
	}
	return l.journal.Append(ctx, records...)
}

// Mark returns the present moment, for Covers.
func (l *List) Mark() journal.Mark { return l.journal.Mark() }

// Covers reports whether m, which arrived at mark, was cancelled before it was due.
func (l *List) Covers(ctx context.Context, m *broker.Message, arrived journal.Mark) (bool, error) {
	due := wire.Scheduled(m)
	if due.IsZero() {
		return false, nil
	}
	if err := l.journal.CatchUp(ctx, arrived); err != nil {
		return false, err
	}
	keys := []journal.Key{{High: uint64(m.Sequence), Low: anyEntity}}
	for _, digest := range wire.ScheduledOn(m) {
		if entity, ok := entityKey(digest); ok {
			keys = append(keys, journal.Key{High: uint64(m.Sequence), Low: entity})
		}
	}
	found, err := l.table.Find(ctx, keys...)
	for _, at := range found {
		if at < due.UnixMilli() {
			return true, nil
		}
	}
	return false, err
}

func (l *List) apply(offset int64, body []byte) {
	var r record
	if json.Unmarshal(body, &r) != nil || r.Version != journal.Version {
		return
	}
	entity := uint64(anyEntity)
	if r.Entity != "" {
		entity, _ = entityKey(naming.Digest(r.Entity))
	}
	for _, sequence := range r.Sequences {
		l.table.Put(offset, journal.Key{High: uint64(sequence), Low: entity}, r.At)
	}
}
