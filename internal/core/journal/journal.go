// Package journal is an append-only log of JSON records in a RabbitMQ stream.
//
// Every client applies the records in one order, each once. If the stream is
// deleted, a reader notices, resets its state, and starts again from the first record.
//
// Journal.reading is held during a read, so also while Apply and Reset run.
// stream.creating is held while the stream is made. Neither is taken under the other.
package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
)

// Version is the "v" of every record.
const Version = 1

// Config describes a Journal.
type Config struct {
	// Stream is the queue's name, and MaxAge its x-max-age, if it has one.
	Stream, MaxAge string
	// Holds says, for errors, what the records are.
	Holds string
	// Since is the time of the oldest record that matters, or zero for all.
	Since time.Time
	// Apply takes each record in turn.
	Apply func(record []byte)
	// Reset is called if the stream was deleted.
	Reset func()
}

// Mark is a moment among a Journal's reads. A read that begins after it has every record that was confirmed before it.
type Mark uint64

// Journal is one client's end of a log of records of type R. The first Append creates the stream.
type Journal[R any] struct {
	tr     *transport.Transport
	config Config
	stream *stream

	// Reads are numbered, so that one read serves all who asked before it began.
	begun, completed atomic.Uint64

	// reading guards the fields below.
	reading syncx.Mutex
	// Each read begins at the last record that was applied. If another is in its
	// place, the stream was deleted and made again, however long it has grown since.
	position broker.Position
	last     []byte
	absent   bool
}

// New returns a Journal. It does no I/O.
func New[R any](tr *transport.Transport, config Config) *Journal[R] {
	return &Journal[R]{
		tr: tr, config: config, reading: syncx.NewMutex(), position: broker.Position{Since: config.Since},
		stream: &stream{tr: tr, name: config.Stream, maxAge: config.MaxAge, holds: config.Holds, creating: syncx.NewMutex()},
	}
}

// Declare makes the stream if it is missing, whatever was seen of it before.
func (j *Journal[R]) Declare(ctx context.Context) error { return j.stream.declare(ctx) }

// Append returns once the broker has confirmed the records. It does not apply them: Sync does.
func (j *Journal[R]) Append(ctx context.Context, records ...R) error {
	messages := make([]broker.Message, len(records))
	for i, record := range records {
		body, err := json.Marshal(record)
		if err != nil {
			return err
		}
		messages[i] = broker.Message{Key: j.config.Stream, Optional: &broker.Details{ContentType: "application/json"}, Body: body}
	}
	return j.stream.publish(ctx, messages)
}

// Mark returns the present moment, for CatchUp.
func (j *Journal[R]) Mark() Mark { return Mark(j.begun.Load()) }

// Sync applies every record that was confirmed before the call.
func (j *Journal[R]) Sync(ctx context.Context) error { return j.CatchUp(ctx, j.Mark()) }

// CatchUp applies every record that was confirmed before mark was taken. A user
// who may not read the stream gets that error, unless the stream is known to be absent.
func (j *Journal[R]) CatchUp(ctx context.Context, mark Mark) error {
	if Mark(j.completed.Load()) > mark {
		return nil
	}
	// The mutex is not held between attempts, so that each caller learns the cause of a delay.
	return j.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		if err := j.reading.Lock(ctx); err != nil {
			return err
		}
		defer j.reading.Unlock()
		if Mark(j.completed.Load()) > mark {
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

type storedRecord struct {
	offset int64
	body   []byte
}

func (j *Journal[R]) read(ctx context.Context, conn broker.Conn) error {
	if j.absent && j.stream.isKnownAbsent(ctx) {
		return nil
	}
	// Records are applied only after a whole read, so that a broken one applies none twice.
	var records []storedRecord
	_, err := conn.ReadStream(ctx, j.config.Stream, j.position, func(offset int64, body []byte) {
		if len(body) > 0 { // An empty record is a probe, and means nothing.
			records = append(records, storedRecord{offset, body})
		}
	})
	if err = j.stream.explain(err); buserr.IsDenied(err) {
		err = j.explainDenial(ctx, conn, err)
	}
	if j.absent = buserr.IsMissing(err); j.absent {
		j.rewind()
		return nil
	} else if err != nil {
		return err
	}
	if j.last != nil {
		if len(records) == 0 || records[0].offset != j.position.Offset || !bytes.Equal(records[0].body, j.last) {
			j.rewind()
			return j.read(ctx, conn)
		}
		records = records[1:]
	}
	for _, record := range records {
		j.config.Apply(record.body)
		j.position.Offset, j.last = record.offset, record.body
	}
	return nil
}

// explainDenial returns a CodeNotFound if the stream does not exist. The broker
// checks the right first, so the refusal does not tell. From RabbitMQ 4.2.6 on, it may refuse to say at all.
func (j *Journal[R]) explainDenial(ctx context.Context, conn broker.Conn, denied error) error {
	_, err := conn.StatQueue(ctx, j.config.Stream)
	if buserr.IsDenied(err) && j.stream.isKnownAbsent(ctx) {
		err = &broker.Error{Code: broker.CodeNotFound, Text: "no stream"}
	}
	if err != nil && !buserr.IsDenied(err) {
		return err
	}
	return fmt.Errorf("%s cannot be read: give the user read permission on %q: %w", j.config.Holds, j.config.Stream, denied)
}

// rewind forgets all that was read.
func (j *Journal[R]) rewind() {
	if j.last != nil {
		j.position.Offset, j.last = 0, nil
		j.config.Reset()
	}
}
