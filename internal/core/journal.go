package core

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/relbus/relbus/internal/broker"
)

// formatVersion is the "v" of every journal record.
const formatVersion = 1

// journal is a stream of JSON records that every client reads in one order.
// The first append creates it. Empty records mean nothing.
type journal struct {
	bus    *Bus
	stream *stream
	// apply takes each record in turn. Reset is called if the stream was deleted.
	apply func(record []byte)
	reset func()

	// Reads are numbered, so that one read serves all who asked before it began.
	begun, completed atomic.Uint64

	turn turn
	// Each read begins at the last record that was applied. If another is in its
	// place, the stream was deleted and made again, however long it has grown since.
	position broker.Position
	last     []byte
	absent   bool
}

// mark identifies this moment, for catchUp.
func (j *journal) mark() uint64 { return j.begun.Load() }

// sync applies every record that was confirmed before the call.
func (j *journal) sync(ctx context.Context) error { return j.catchUp(ctx, j.mark()) }

// catchUp applies every record that was confirmed before mark was taken. A user
// who may not read the stream gets that error, unless the stream is known to be absent.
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

type journalRecord struct {
	offset int64
	body   []byte
}

func (j *journal) read(ctx context.Context, conn broker.Conn) error {
	if j.absent {
		if exists, known := j.bus.probe(ctx, j.stream.name); known && !exists {
			return nil
		}
	}
	// Records are applied only after a whole read, so that a broken one applies none twice.
	var records []journalRecord
	_, err := conn.ReadStream(ctx, j.stream.name, j.position, func(offset int64, body []byte) {
		if len(body) > 0 {
			records = append(records, journalRecord{offset, body})
		}
	})
	if isDenied(err) {
		err = j.explainDenial(ctx, conn, err)
	}
	if j.absent = isMissing(err); j.absent {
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
		j.apply(record.body)
		j.position.Offset, j.last = record.offset, record.body
	}
	return nil
}

// explainDenial returns a CodeNotFound if the stream does not exist. The broker
// checks the right first, so the refusal does not tell. From RabbitMQ 4.2.6 on, it may refuse to say at all.
func (j *journal) explainDenial(ctx context.Context, conn broker.Conn, denied error) error {
	_, err := conn.StatQueue(ctx, j.stream.name)
	if isDenied(err) {
		if exists, known := j.bus.probe(ctx, j.stream.name); known && !exists {
			err = &broker.Error{Code: broker.CodeNotFound, Text: "no stream"}
		}
	}
	if err != nil && !isDenied(err) {
		return err
	}
	return fmt.Errorf("%s cannot be read: give the user read permission on %q: %w", j.stream.holds, j.stream.name, denied)
}

// rewind forgets all that was read. The caller holds the turn.
func (j *journal) rewind() {
	if j.last != nil {
		j.position.Offset, j.last = 0, nil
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
		messages[i] = broker.Message{Key: j.stream.name, Optional: &broker.Details{ContentType: "application/json"}, Body: body}
	}
	return j.stream.publish(ctx, messages)
}
