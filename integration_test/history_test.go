package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// longHistory is several times the records that a new client reads, which are fewer than shortRead.
const longHistory, shortRead = 3000, 1000

var detectsDuplicates = servicebus.Settings{DuplicateWindow: time.Hour}

// onStreams is for a long test to which the type of the queues makes no difference. It runs once on RabbitMQ, and on some offline backends.
func onStreams(t *testing.T, offline []string, test func(t *testing.T, f *fixture)) {
	t.Helper()
	t.Parallel()
	runOn(t, slices.Concat(offline, []string{"quorum"}), true, test)
}

// countingConn counts the records that are read from streams.
type countingConn struct {
	broker.Conn
	records *atomic.Int64
}

func (c countingConn) ReadStream(ctx context.Context, stream string, from broker.Position, each func(int64, []byte)) (int64, error) {
	return c.Conn.ReadStream(ctx, stream, from, func(offset int64, body []byte) {
		c.records.Add(1)
		each(offset, body)
	})
}

// startsQuickly gives work a new client, and wants it to read only a short part of the streams.
func (f *fixture) startsQuickly(work func(fresh *fixture)) {
	f.t.Helper()
	var records atomic.Int64
	fresh := f.elsewhere()
	transport.Intercept(core.BusOf(fresh.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return countingConn{conn, &records} })
	work(fresh)
	if n := records.Load(); n == 0 || n > shortRead {
		f.t.Errorf("a new client has read %d records", n)
	}
}

// leave closes a client once it has written its checkpoints, for which a busy machine may need longer than Close allows.
func (f *fixture) leave() {
	core.BusOf(f.Client).Transport.Tasks.Drain(f.ctx)
	f.ok(f.Close(f.ctx))
}

// checkpoints counts those in a stream.
func (f *fixture) checkpoints(stream string) (n int) {
	f.t.Helper()
	_, err := f.rawConn().ReadStream(f.ctx, stream, broker.Position{}, func(_ int64, body []byte) {
		if strings.HasPrefix(string(body), `{"v":2,"deleted":true,"journal":"checkpoint"`) {
			n++
		}
	})
	f.ok(err)
	return n
}

// withIDs makes messages whose body is also their id.
func withIDs(ids ...string) (messages []*servicebus.Message) {
	for _, id := range ids {
		messages = append(messages, identified(id, id))
	}
	return messages
}

func above(n int) servicebus.FilteredSubscription {
	return filtered("s", filter.SQL{Expression: "n > " + strconv.Itoa(n)})
}

// store writes the records of changes that leave the bindings as they are, without the listing that each Ensure costs.
func (f *fixture) store(n int, version func(i int) servicebus.Entity) {
	f.t.Helper()
	bus := core.BusOf(f.Client)
	for i := 0; i < n; {
		var records []catalog.Record
		for ; i < n && len(records) < 50; i++ {
			records = append(records, catalog.NewRecord(version(i).Definition(), bus.Transport.Process.Sequencer.Next()))
		}
		f.ok(bus.Entities.Catalog.Write(f.ctx, records...))
	}
}

func TestANewClientKnowsALongHistoryOfIDs(t *testing.T) {
	onStreams(t, offlineBackends, func(_ *testing.T, f *fixture) {
		f.queue(detectsDuplicates)
		ids, writer := numbered(longHistory), f.elsewhere()
		for some := range slices.Chunk(ids, 3) {
			writer.send("q", withIDs(some...)...)
		}
		writer.leave()
		f.startsQuickly(func(fresh *fixture) { fresh.send("q", withIDs(append(ids, "new")...)...) })
		f.equal(f.depth(mapping.QueueRef("q")), longHistory+1)

		// The checkpoints do not outlive the entity.
		f.remake(true, detectsDuplicates)
		f.send("q", withIDs(ids[0])...)
		f.elsewhere().send("q", withIDs(ids...)...)
		f.equal(f.depth(mapping.QueueRef("q")), longHistory)
	})
}

func TestManySendersOfTheSameIDsSendEachOnce(t *testing.T) {
	onStreams(t, offlineBackends, func(_ *testing.T, f *fixture) {
		const n = 600
		r, ids := f.queue(detectsDuplicates), numbered(n)
		var group errgroup.Group
		for range 3 {
			sender := f.elsewhere().sender("q")
			for caller := range 8 { // Two of them have the same ids.
				group.Go(func() (err error) {
					for i := caller % 4; i < n && err == nil; i += 4 {
						err = sender.SendMessage(f.ctx, identified(ids[i], ids[i]), nil)
					}
					return err
				})
			}
		}
		f.ok(group.Wait())
		f.equal(f.depth(mapping.QueueRef("q")), n)
		f.equal(setOf(bodiesOf(f.receive(r, n))), setOf(numbered(n)))
	})
}

func TestAFailedSendTakesNoIDFromThoseThatShareItsClaim(t *testing.T) {
	onStreams(t, offlineBackends, func(_ *testing.T, f *fixture) {
		const n = 100
		r, sender := f.queue(detectsDuplicates), f.sender("q")
		var group errgroup.Group
		for _, id := range numbered(n) {
			group.Go(func() error {
				refused := identified(id, "refused")
				refused.ScheduledEnqueueTime = new(time.Now().AddDate(2, 0, 0))
				_ = sender.SendMessage(f.ctx, refused, nil) // It is no error if its twin was first.
				return nil
			})
			group.Go(func() error { return sender.SendMessage(f.ctx, identified(id, id), nil) })
		}
		f.ok(group.Wait())
		f.equal(f.depth(mapping.QueueRef("q")), n)
		f.equal(setOf(bodiesOf(f.receive(r, n))), setOf(numbered(n)))
	})
}

// declareShortStream makes a stream of which the broker keeps only so many bytes.
func (f *fixture) declareShortStream(stream string, bytes int64) {
	_, err := f.rawConn().DeclareQueue(f.ctx, routing.Queue{Name: stream, Arguments: routing.Table{
		"x-queue-type": "stream", "x-stream-max-segment-size-bytes": int64(20_000), "x-max-length-bytes": bytes,
	}})
	f.ok(err)
}

// awaitErasure returns when a stream has no record before an offset, but for probes.
func (f *fixture) awaitErasure(stream string, end int64) {
	conn := f.rawConn()
	f.until("the broker has erased the first records", func() (isErased bool) {
		isErased = true
		_, err := conn.ReadStream(f.ctx, stream, broker.Position{End: end}, func(_ int64, body []byte) { isErased = isErased && len(body) == 0 })
		f.ok(err)
		return isErased
	})
}

func TestAReceiverOutlivesEveryRecordOfAStream(t *testing.T) {
	onStreams(t, nil, func(_ *testing.T, f *fixture) {
		const stream = "relbus.cancelled"
		f.declareShortStream(stream, 20_000)
		receiver, sender := f.queue(servicebus.Settings{}), f.elsewhere().sender("q")
		scheduleAndReceive := func(body string) {
			_, err := sender.ScheduleMessages(f.ctx, texts(body), time.Now().Add(time.Second), nil)
			f.ok(err)
			f.equal(f.take(receiver, 1), []string{body})
		}
		for range 2 {
			f.ok(sender.CancelScheduledMessages(f.ctx, []int64{1}, nil))
		}
		scheduleAndReceive("before")
		overTheLimit := broker.Message{Key: stream, Body: make([]byte, 40_000)}
		f.ok(errors.Join(f.rawConn().Publish(f.ctx, "", []broker.Message{overTheLimit}, true)...))
		f.awaitErasure(stream, math.MaxInt64)
		scheduleAndReceive("after")
	})
}

func TestIDsInAStreamWhoseHeadIsErased(t *testing.T) {
	onStreams(t, nil, func(_ *testing.T, f *fixture) {
		const stream = "relbus.seen.q"
		// A checkpoint of all the ids has 330 kB. With room for less, it would push out the last id too.
		f.declareShortStream(stream, 500_000)
		f.queue(detectsDuplicates)
		ids := numbered(10_000)
		for some := range slices.Chunk(ids, 50) {
			f.send("q", withIDs(some...)...)
		}
		f.awaitErasure(stream, 100)
		fresh := f.elsewhere()
		fresh.send("q", withIDs(ids[len(ids)-1], "new")...)
		f.equal(f.depth(mapping.QueueRef("q")), len(ids)+1)
		fresh.send("q", withIDs(ids[:200]...)...) // Erased ids may pass, and nothing fails.
	})
}

func TestANewReceiverKnowsALongHistoryOfCancellations(t *testing.T) {
	onStreams(t, offlineBackends, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		writer := f.elsewhere()
		sender := writer.sender("q")
		f.ok(sender.CancelScheduledMessages(f.ctx, []int64{1}, nil))
		var group errgroup.Group
		for caller := range int64(10) {
			group.Go(func() (err error) {
				for sequence := 100 + caller; sequence < 100+longHistory && err == nil; sequence += 10 {
					err = sender.CancelScheduledMessages(f.ctx, []int64{sequence}, nil)
				}
				return err
			})
		}
		f.ok(group.Wait())
		writer.leave()
		// They are published by hand, to have these numbers and to fall due just after the last cancellation.
		due := time.Now().Add(2 * time.Millisecond)
		time.Sleep(time.Until(due))
		for _, sequence := range []int64{1, 2, 100, 1500, 99 + longHistory, 100 + longHistory} {
			f.equal(f.rawConn().Publish(f.ctx, "q", []broker.Message{{
				Sequence: sequence, Body: fmt.Append(nil, sequence), Headers: routing.Table{"relbus-scheduled": due.UnixMilli(), "relbus-scheduled-on": "q"},
			}}, true), []error(nil))
		}
		f.startsQuickly(func(fresh *fixture) { fresh.holds(fresh.receiver("q"), "2", strconv.Itoa(100+longHistory)) })
	})
}

func TestABacklogKeepsItsRulesThroughALongHistoryOfChanges(t *testing.T) {
	onStreams(t, offlineBackends, func(_ *testing.T, f *fixture) {
		writer := f.elsewhere()
		writer.ensure(above(1), servicebus.Queue{Name: "gone", Settings: detectsDuplicates})
		created, err := core.BusOf(f.Client).Entities.Describe(f.ctx, above(1).Definition().Ref)
		f.ok(err)
		writer.ok(writer.Delete(f.ctx, servicebus.Queue{Name: "gone"}))
		// Each pair is sent under a rule that selects only its second, and that no other rule does.
		for _, n := range []int{1, 10, 20} {
			writer.store(1, func(int) servicebus.Entity { return above(n) })
			writer.send("t", withN(n), withN(n+1))
			writer.store(longHistory/3, func(i int) servicebus.Entity { return above(1000 + i) })
		}
		writer.leave()

		f.startsQuickly(func(fresh *fixture) {
			fresh.holds(fresh.receiver("t/s"), "2", "11", "21")
			recorded := core.BusOf(fresh.Client).Entities.Recorded()
			f.equal(len(recorded), 1)
			f.equal(recorded[0].Definition, above(999+longHistory/3).Definition())
			f.equal(recorded[0].CreatedAt, created.CreatedAt)
		})
	})
}

func TestAClientThatMayOnlyReadNeedsNoCheckpointOfItsOwn(t *testing.T) {
	onStreams(t, offlineBackends, func(_ *testing.T, f *fixture) {
		f.ensure(above(1))
		f.send("t", withN(1), withN(2))
		var records []broker.Message
		for i := range 500 {
			records = append(records, broker.Message{Key: "relbus.settings", Body: fmt.Appendf(nil, `{"v":1,"kind":"queue","name":"x","at":%d,"deleted":true}`, i)})
		}
		f.equal(f.rawConn().Publish(f.ctx, "", records, true), []error(nil))
		f.leave()
		user := f.restricted("^$", "^$", `^(t_s|relbus\.settings)$`)
		user.holds(user.receiver("t/s"), "2")
	})
}

func TestWhatTheReleaseLeftInItsStreamsOpensWhole(t *testing.T) {
	onStreams(t, nil, func(_ *testing.T, f *fixture) {
		// So many records that this version writes a checkpoint as soon as it has read them.
		const records = 400
		topology := func(limit int) string {
			return fmt.Sprintf("version: 1\nqueues: [{name: q, duplicateWindow: 1h}, {name: later}]\n"+
				"subscriptions: [{topic: t, name: s, rules: [{name: rule0, sql: n > %d}]}]", limit)
		}
		old := f.released()
		old.do("ensure", topology(1))
		old.send("t", withN(1), withN(2))
		old.do("ensure", topology(5))
		for i := range 10 { // Large records take the place of many.
			old.do("ensure", "version: 1\nqueues: [{name: later, metadata: {note: x"+strings.Repeat("x", (9-i)*20_000)+"}}]")
		}
		old.send("t", withN(5), withN(6))
		for _, id := range numbered(records) {
			old.send("q", withIDs(id)...)
		}
		for i := range records {
			old.do("cancel", "later", strconv.Itoa(1+i))
		}
		cancelOne := func() {
			sequences := old.do("schedule", "later", "2s", "cancelled", "kept")
			old.do("cancel", "later", sequences[0])
		}
		cancelOne()

		// The first client reads the records, and the second the checkpoints that the first has left.
		first := f.elsewhere()
		first.holds(first.receiver("later"), "kept")
		first.send("q", withIDs(numbered(records)...)...)
		peeked, err := first.receiver("t/s").PeekMessages(f.ctx, 10, nil)
		f.ok(err)
		f.equal(bodiesOf(peeked), []string{"2", "6"})
		first.leave()
		for _, stream := range []string{"relbus.settings", "relbus.cancelled", "relbus.seen.q"} {
			f.equal([]any{stream, f.checkpoints(stream) > 0}, []any{stream, true})
		}
		cancelOne()
		f.send("q", withIDs(append(numbered(records), "new")...)...)
		f.equal(f.depth(mapping.QueueRef("q")), records+1)
		f.holds(f.receiver("t/s"), "2", "6")
		f.holds(f.receiver("later"), "kept")
	})
}

func TestTheReleaseWorksOnWhatThisVersionWrites(t *testing.T) {
	onStreams(t, nil, func(_ *testing.T, f *fixture) {
		const records = 400
		f.ensure(above(1), servicebus.Queue{Name: "q", Settings: detectsDuplicates}, servicebus.Queue{Name: "later"})
		running := f.released()
		running.send("q", withIDs("old")...)

		f.send("t", withN(1), withN(2))
		f.store(records, func(i int) servicebus.Entity { return above(1000 + i) })
		sender := f.sender("later")
		for i, id := range numbered(records) {
			f.send("q", withIDs(id, "old")...)
			f.ok(sender.CancelScheduledMessages(f.ctx, []int64{int64(1 + i)}, nil))
		}
		f.ok(sender.CancelScheduledMessages(f.ctx, f.schedule("later", time.Now().Add(2*time.Second), texts("cancelled", "kept")...)[:1], nil))
		for _, stream := range []string{"relbus.settings", "relbus.cancelled", "relbus.seen.q"} {
			f.until(stream+" has a checkpoint", func() bool { return f.checkpoints(stream) > 0 })
		}

		started := f.released()
		for _, old := range []*releasedProcess{running, started} {
			old.send("q", withIDs(numbered(records)...)...)
			f.equal(old.do("queues"), []string{"later", "q"})
		}
		f.equal(f.depth(mapping.QueueRef("q")), records+1)
		f.equal(started.do("take", "t/s", "1"), []string{"2"})
		f.equal(started.do("take", "later", "1"), []string{"kept"})
		f.equal(started.do("warnings"), []string{})

		// Both versions claim the same new ids at once.
		var group errgroup.Group
		group.Go(func() (err error) {
			for i := 0; i < 100 && err == nil; i++ {
				_, err = running.try("send", "q", fmt.Sprintf(`{"MessageID": "raced %d"}`, i))
			}
			return err
		})
		for i := range 100 {
			f.send("q", withIDs(fmt.Sprint("raced ", i))...)
		}
		f.ok(group.Wait())
		f.equal(f.depth(mapping.QueueRef("q")), records+101)
	})
}
