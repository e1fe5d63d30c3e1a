package receive

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	attemptRecordLife = 24 * time.Hour
	// maxReturns stands in for attempt records, on a quorum queue, if the user may not declare them.
	maxReturns = 1000
)

// attemptRecords keeps a message's attempts beside it, where publishing a copy will not do: before a
// message that may have crashed a process is handed out, and for an ordered message, which must not move.
//
// A record is a queue with one message, the headers, and lasts until the message is settled. A session stores the message itself instead.
// Records are best effort: without one, a delivery count is too low, and nothing is lost.
type attemptRecords struct {
	origin  *origin
	crashes *crashDetector
}

func (r attemptRecords) queue(m *unackedMessage) string {
	return names.Helper(naming.RoleAttempts, strconv.FormatInt(wire.Sequence(m.msg), 36), r.origin.queue)
}

func (r attemptRecords) declare(ctx context.Context, m *unackedMessage) (stats broker.QueueStats, err error) {
	conn, err := r.origin.Transport.Conns.Control.Get(ctx)
	if err == nil {
		stats, err = conn.DeclareQueue(ctx, routing.Queue{Name: r.queue(m), Arguments: routing.Table{
			"x-queue-type": "classic", "x-max-length": int64(1), "x-overflow": "drop-head", "x-expires": attemptRecordLife.Milliseconds(),
		}})
	}
	if broker.Is(err, broker.CodePrecondition) { // The first release did not state the overflow.
		stats, err = conn.StatQueue(ctx, r.queue(m))
	}
	m.hasRecord = err == nil
	return stats, err
}

// read brings a message that may have crashed a process up to date with its record, and leaves it with one.
func (r attemptRecords) read(ctx context.Context, m *unackedMessage) {
	m.maybeCrashed = false
	if m.channel.kind == deferredChannel || !r.crashes.mayLook(time.Now()) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sideWorkTimeout)
	defer cancel()
	stats, err := r.declare(ctx, m)
	if buserr.IsDenied(err) && m.returns >= maxReturns {
		m.attempts = math.MaxInt32
	}
	if stats.Ready == 0 {
		r.crashes.falseAlarm(time.Now())
		return
	}
	cursor, err := r.origin.Queues.OpenCursor(ctx, r.queue(m))
	if err != nil {
		return
	}
	defer cursor.Close(ctx)
	records, _ := cursor.Take(ctx, 1)
	cursor.KeepAll(ctx, records)
	// A record may be left from before the message died and was redriven.
	if len(records) == 0 || wire.EarlierDeaths(records[0].Message) != wire.EarlierDeaths(m.msg) {
		return
	}
	m.crashConfirmed = m.channel.kind == sharedChannel
	recorded := *m.msg
	recorded.Headers, recorded.Sequence = records[0].Headers, records[0].Sequence
	m.msg, m.edited, m.attempts = &recorded, true, max(m.attempts, wire.Attempts(&recorded))
}

// write reports whether the broker now has m's headers, with so many attempts.
func (r attemptRecords) write(ctx context.Context, m *unackedMessage, attempts uint32) bool {
	publisher := r.origin.Transport.Publisher
	if publisher.IsBlocked() {
		return false
	}
	if m.channel.kind == sessionChannel {
		return r.storeInSession(ctx, m, attempts)
	}
	ctx, cancel := context.WithTimeout(ctx, sideWorkTimeout)
	defer cancel()
	if !m.hasRecord {
		if _, err := r.declare(ctx, m); err != nil {
			return false
		}
	}
	d := r.origin.draft(m)
	d.SetAttempts(attempts)
	record := d.ForQueue(r.queue(m))
	record.Body, record.Expiration = nil, ""
	return publisher.Deliver(ctx, record) == nil
}

func (r attemptRecords) storeInSession(ctx context.Context, m *unackedMessage, attempts uint32) bool {
	if attempts > m.attempts { // Nobody has asked for a delivery to be counted beforehand.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, sideWorkTimeout)
		defer cancel()
	}
	d := r.origin.draft(m)
	d.SetAttempts(attempts)
	m.hasRecord = true
	return r.origin.session.Store(ctx, &d.Message) == nil
}

// delete removes the records of messages that have been acked. One that is missed expires.
func (r attemptRecords) delete(ctx context.Context, acked ...*unackedMessage) {
	tr := r.origin.Transport
	for _, m := range acked {
		if !m.hasRecord || m.channel.kind == sessionChannel {
			continue
		}
		if conn := tr.Conns.Control.Current(); conn != nil {
			_ = tr.Tasks.Finish(ctx, func(ctx context.Context) error { return conn.DeleteQueue(ctx, r.queue(m)) })
		}
	}
}
