package core

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/queueargs"
	"github.com/relbus/relbus/routing"
)

// formatVersion is the "v" of every journal record.
const formatVersion = 1

// journal is a stream of JSON records that every client reads in one order.
// The first append creates it. Empty records mean nothing.
type journal struct {
	bus    *Bus
	stream string
	maxAge string
	// apply takes each record in turn. Reset is called if the stream was deleted.
	apply func(record []byte)
	reset func()

	// Reads are numbered, so that one read serves all who asked before it began.
	begun, completed atomic.Uint64

	turn     turn
	position broker.Position
	absent   bool
}

// mark identifies this moment, for catchUp.
func (j *journal) mark() uint64 { return j.begun.Load() }

// sync applies every record that was confirmed before the call.
func (j *journal) sync(ctx context.Context) error { return j.catchUp(ctx, j.mark()) }

// catchUp applies every record that was confirmed before mark was taken.
func (j *journal) catchUp(ctx context.Context, mark uint64) error {
	if j.completed.Load() > mark {
		return nil
	}
	// The turn is not held between attempts, so that each caller learns the cause of a delay.
	return j.bus.control.do(ctx, func(conn broker.Conn) error {
		if err := j.turn.take(ctx); err != nil {
			return err
		}
		defer j.turn.release()
		if j.completed.Load() > mark {
			return nil
		}
		number := j.begun.Add(1)
		if err := j.read(ctx, conn); err != nil {
			return err
		}
		j.completed.Store(number)
		return nil
	})
}

func (j *journal) read(ctx context.Context, conn broker.Conn) error {
	if j.absent {
		if exists, known := j.bus.probe(ctx, j.stream); known && !exists {
			return nil
		}
	}
	// Records are applied only after a whole read, so that a broken one applies none twice.
	var records [][]byte
	next, err := conn.ReadStream(ctx, j.stream, j.position, func(_ int64, record []byte) {
		if len(record) > 0 {
			records = append(records, record)
		}
	})
	j.absent = isMissing(err)
	switch {
	case j.absent:
		j.rewind()
		return nil
	case err != nil:
		return err
	case next < j.position.Offset: // It is a new stream under the old name, read from its start.
		j.rewind()
	}
	for _, record := range records {
		j.apply(record)
	}
	j.position.Offset = next
	return nil
}

// rewind forgets all that was read. The caller holds the turn.
func (j *journal) rewind() {
	if j.position.Offset > 0 {
		j.position.Offset = 0
		j.reset()
	}
}

func (j *journal) append(ctx context.Context, records ...any) error {
	messages := make([]broker.Message, len(records))
	for i, record := range records {
		body, err := json.Marshal(record)
		if err != nil {
			return err
		}
		messages[i] = broker.Message{Key: j.stream, Optional: &broker.Details{ContentType: "application/json"}, Body: body}
	}
	unrouted, err := j.bus.publish(ctx, "", messages, true)
	if err != nil || len(unrouted) == 0 {
		return err
	}
	// What was read before came from a stream that has since been deleted.
	if err := j.turn.take(ctx); err != nil {
		return err
	}
	j.rewind()
	j.turn.release()
	if err := j.create(ctx); err != nil {
		return err
	}
	return j.bus.deliver(ctx, unrouted...)
}

// create declares the stream with a first record: a reader cannot tell an empty stream from a slow one.
func (j *journal) create(ctx context.Context) error {
	if err := j.bus.declareQueue(ctx, routing.Queue{Name: j.stream, Arguments: queueargs.Stream(j.maxAge)}); err != nil {
		return err
	}
	return j.bus.deliver(ctx, broker.Message{Key: j.stream})
}
