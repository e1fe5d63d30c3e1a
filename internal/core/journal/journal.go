// Package journal is an append-only log of JSON records in a RabbitMQ stream.
//
// Every client applies the records in one order, each once. If the stream is
// deleted, a reader notices, resets its state, and starts again from the first record.
//
// Clients also write checkpoints into the stream. A client starts at the last of them, so its start
// does not take longer as the log grows. What grows with the log is kept in a [Table], whose pages
// lie in the stream as well and are read on demand. A checkpoint only repeats what the records
// say, so any client may write one, several may do so at once, and none is harmed by one that fails.
//
// replica.mu is held during a read, so also while the functions of a Config run. Table.mu and
// watchList.mu are taken under it, and never held during I/O. stream.creating is held while the stream is made.
package journal

import (
	"context"
	"encoding/json"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/transport"
)

// Version is the "v" of every record that is appended.
const Version = 1

// Config describes a Journal.
type Config struct {
	// Stream is the queue's name, and MaxAge its x-max-age, if it has one.
	Stream, MaxAge string
	// Holds says, for errors, what the records are.
	Holds string
	// Apply takes each record in turn.
	Apply func(offset int64, record []byte)
	// Table is the part of the state that grows with the log. Apply fills it.
	Table *Table
	// Save returns the rest of the state, as JSON, and Restore replaces that in one step. It is
	// given nil for the state of an empty log. Both may be unset if there is no such state.
	Save    func() (json.RawMessage, error)
	Restore func(state json.RawMessage) error
	// Expiry, if set, says when a record and those before it cease to matter. It is zero for a record that does not tell.
	Expiry func(record []byte) time.Time
}

// Mark is a moment among a Journal's reads. A read that begins after it has every record that was confirmed before it.
type Mark uint64

// Journal is one client's end of a log of records of type R. The first Append creates the stream.
type Journal[R any] struct {
	stream    *stream
	replica   *replica
	follower  *follower
	compactor *compactor
}

// New returns a Journal. It does no I/O.
func New[R any](tr *transport.Transport, config Config) *Journal[R] {
	s := &stream{tr: tr, name: config.Stream, maxAge: config.MaxAge, holds: config.Holds}
	r := &replica{tr: tr, stream: s, config: config}
	f := &follower{tr: tr, replica: r}
	c := newCompactor(r, f)
	r.applied, config.Table.stream = c.consider, s
	return &Journal[R]{s, r, f, c}
}

// Declare makes the stream if it is missing, whatever was seen of it before.
func (j *Journal[R]) Declare(ctx context.Context) error { return j.stream.declare(ctx) }

// Append returns once the broker has confirmed the records. It does not apply them: Sync does.
func (j *Journal[R]) Append(ctx context.Context, records ...R) error {
	bodies, err := marshal(records)
	if err == nil {
		err = j.stream.publish(ctx, bodies)
	}
	if err == nil {
		j.compactor.appended(bodies)
	}
	return err
}

// AppendAndSync returns once the records have been applied, and so have all before them.
// It is much quicker than Append and then Sync for a client that calls it often.
func (j *Journal[R]) AppendAndSync(ctx context.Context, records ...R) error {
	bodies, err := marshal(records)
	if err == nil {
		j.compactor.isWriter.Store(true)
		_, err = j.follower.publishAndSee(ctx, bodies, j.stream.publish)
	}
	return err
}

// Mark returns the present moment, for CatchUp.
func (j *Journal[R]) Mark() Mark { return j.replica.mark() }

// Sync applies every record that was confirmed before the call.
func (j *Journal[R]) Sync(ctx context.Context) error { return j.CatchUp(ctx, j.Mark()) }

// CatchUp applies every record that was confirmed before mark was taken. A user
// who may not read the stream gets that error, unless the stream is known to be absent.
func (j *Journal[R]) CatchUp(ctx context.Context, mark Mark) error {
	return j.replica.catchUp(ctx, mark)
}

// RecordAt reads the record that was applied at an offset. It is nil if the stream has it no longer.
func (j *Journal[R]) RecordAt(ctx context.Context, offset int64) (record []byte, err error) {
	err = j.stream.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		return j.stream.readRange(ctx, conn, offset, offset+1, func(_ int64, body []byte) { record = body })
	})
	return record, err
}

func marshal[R any](records []R) (bodies [][]byte, err error) {
	bodies = make([][]byte, len(records))
	for i, record := range records {
		if bodies[i], err = json.Marshal(record); err != nil {
			return nil, err
		}
	}
	return bodies, nil
}
