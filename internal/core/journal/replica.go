package journal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
)

// firstReadTimeout bounds a client's first read, which is long if nobody has written a checkpoint.
const firstReadTimeout = 10 * time.Minute

// replica applies the stream's records to one client's state.
type replica struct {
	tr      *transport.Transport
	stream  *stream
	config  Config
	watches watchList
	// applied is called, under mu, when records have been applied.
	applied func(*tail)

	// Reads are numbered, so that one read serves all who asked before it began.
	begun, completed atomic.Uint64

	// mu guards the fields below.
	mu syncx.Mutex
	// last is the last record that was applied, or nil, and conn the connection that it came by.
	last *place
	conn broker.Conn
	// epoch rises whenever the state is replaced.
	epoch  int
	tail   tail
	absent bool
}

func (r *replica) mark() Mark { return Mark(r.begun.Load()) }

func (r *replica) catchUp(ctx context.Context, mark Mark) error {
	if Mark(r.completed.Load()) > mark {
		return nil
	}
	// The mutex is not held between attempts, so that each caller learns the cause of a delay.
	return r.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		attempt := func(ctx context.Context) error {
			if err := r.mu.Lock(ctx); err != nil {
				return err
			}
			defer r.mu.Unlock()
			if Mark(r.completed.Load()) > mark {
				return nil
			}
			number := r.begun.Add(1)
			if err := r.read(ctx, conn); err != nil {
				return err
			}
			r.completed.Store(number)
			return nil
		}
		if r.completed.Load() > 0 {
			return attempt(ctx)
		}
		// The first read outlasts its caller, or one with short deadlines might never get to the end.
		return r.tr.Tasks.FinishWithin(ctx, firstReadTimeout, attempt)
	})
}

func (r *replica) read(ctx context.Context, conn broker.Conn) error {
	if r.absent && r.stream.isKnownAbsent(ctx) {
		return nil
	}
	if r.last != nil {
		defer r.stream.probeIfSlow()()
	}
	// Records are applied only after a whole scan, so that a broken one applies none twice.
	b, err := scan(ctx, conn, &r.config, r.last)
	if err = r.stream.explain(err); buserr.IsDenied(err) {
		err = r.explainDenial(ctx, conn, err)
	}
	if r.absent = buserr.IsMissing(err); err != nil && !r.absent {
		return err
	}
	if !b.resumes && (b.start != nil || r.last != nil) {
		if err := r.restore(b.start, b.startSize); err != nil {
			return fmt.Errorf("the checkpoint of %s in %q cannot be read: %w", r.config.Holds, r.config.Stream, err)
		}
	}
	r.apply(conn, b.records...)
	if !b.resumes { // Pages that were there before are those of a writer that may have gone long ago.
		r.tail.pageSeen = time.Time{}
	}
	r.applied(&r.tail)
	return nil
}

// explainDenial returns a CodeNotFound if the stream does not exist. The broker
// checks the right first, so the refusal does not tell. From RabbitMQ 4.2.6 on, it may refuse to say at all.
func (r *replica) explainDenial(ctx context.Context, conn broker.Conn, denied error) error {
	_, err := conn.StatQueue(ctx, r.config.Stream)
	if buserr.IsDenied(err) && r.stream.isKnownAbsent(ctx) {
		err = &broker.Error{Code: broker.CodeNotFound, Text: "no stream"}
	}
	if err != nil && !buserr.IsDenied(err) {
		return err
	}
	return fmt.Errorf("%s cannot be read: give the user read permission on %q: %w", r.config.Holds, r.config.Stream, denied)
}

// restore replaces the state by that of a checkpoint, or by that of an empty log if c is nil.
func (r *replica) restore(c *checkpoint, size int) error {
	var (
		state json.RawMessage
		runs  []run
		last  *place
	)
	if c != nil {
		state, runs, last = c.State, c.Runs, &c.Through
	}
	r.epoch++
	// The table comes first, as it does in Apply: the rest of the state may rely on its entries.
	r.config.Table.restore(runs)
	if r.config.Restore != nil {
		if err := r.config.Restore(state); err != nil {
			r.last = nil // So the next read does not go on from a state that is half replaced.
			return err
		}
	}
	r.last, r.tail = last, tail{checkpointSize: size}
	return nil
}

func (r *replica) apply(conn broker.Conn, records ...record) {
	for _, rec := range records {
		switch rec.kind {
		case kindProbe:
			continue
		case kindData:
			r.config.Apply(rec.Offset, rec.body)
		case kindCheckpoint:
			if c := decodeCheckpoint(rec.body); c != nil && r.tail.dropThrough(c.Through, len(rec.body)) {
				r.config.Table.adopt(c.Runs, c.Through.Offset)
			}
		}
		r.tail.add(rec)
		r.last = new(rec.place)
		r.stream.isProbed.Store(false)
		r.watches.saw(rec.place)
	}
	r.conn = conn
}

// recordWeight is the number of bytes that take as long to read as one more record does.
const recordWeight = 2 << 10

func weigh(body []byte) int { return recordWeight + len(body) }

// tail is the records that no checkpoint covers. It does no I/O.
type tail struct {
	records []tailRecord
	// weight is what the appended ones among them cost a new client to read.
	weight int
	// checkpointSize is the length of the last checkpoint's record.
	checkpointSize int
	// pageSeen is when a page was last seen that no checkpoint has followed, which means that a client is writing one.
	pageSeen time.Time
}

type tailRecord struct {
	place
	weight int
}

func (t *tail) add(r record) {
	var weight int
	switch r.kind {
	case kindData:
		weight = weigh(r.body)
	case kindPage:
		t.pageSeen = time.Now()
	case kindCheckpoint:
		t.pageSeen = time.Time{}
	}
	t.records, t.weight = append(t.records, tailRecord{r.place, weight}), t.weight+weight
}

// dropThrough takes note of a checkpoint. It reports false for one that is no newer than the last, or is of another stream.
func (t *tail) dropThrough(through place, checkpointSize int) bool {
	i, found := slices.BinarySearchFunc(t.records, through.Offset, func(r tailRecord, offset int64) int { return cmp.Compare(r.Offset, offset) })
	if !found || t.records[i].place != through {
		return false
	}
	for _, r := range t.records[:i+1] {
		t.weight -= r.weight
	}
	t.records, t.checkpointSize = append([]tailRecord(nil), t.records[i+1:]...), checkpointSize
	return true
}
