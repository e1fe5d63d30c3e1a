package gosdk_test

import (
	"testing"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// transaction is one that is open on a peer's connection.
type transaction struct {
	f           *fixture
	peer        *amqptest.Peer
	coordinator *amqptest.Link
	id          []byte
}

func (f *fixture) declare(p *amqptest.Peer) transaction {
	coordinator := p.Attach(codec.Attach{Target: &codec.Coordinator{}})
	return transaction{f, p, coordinator, coordinator.Send(value(&codec.Declare{}), nil).(*codec.Declared).ID}
}

func (tx transaction) state(outcome codec.Composite) codec.Composite {
	return &codec.TransactionalState{ID: tx.id, Outcome: outcome}
}

func (tx transaction) send(l *amqptest.Link, body string) {
	tx.f.t.Helper()
	tx.f.equal(l.Send(data(body), tx.state(nil)), tx.state(&codec.Accepted{}))
}

func (tx transaction) settle(id uint32, outcome codec.Composite) {
	tx.f.t.Helper()
	tx.f.equal(tx.peer.Settle(id, tx.state(outcome)), tx.state(outcome))
}

func (tx transaction) discharge(fail bool) codec.Composite {
	return tx.coordinator.Send(value(&codec.Discharge{ID: tx.id, Fail: fail}), nil)
}

// relay has taken "work" from the queue "in", and in a transaction completed it and then sent two messages to "out".
func (f *fixture) relay(lock time.Duration) transaction {
	f.ensure(servicebus.Queue{Name: "in", Settings: mapping.Settings{LockDuration: lock}}, servicebus.Queue{Name: "out"})
	f.send("in", texts("work")...)
	p := f.peer(operator)
	tx := f.declare(p)
	via := p.Attach(codec.Attach{Target: &codec.Target{Address: "in"}, Properties: table(codec.Symbol("com.microsoft:transfer-destination-address"), "out")})
	_, id := p.Receiver("in").Take()
	tx.settle(id, &codec.Accepted{})
	tx.send(via, "a")
	tx.send(via, "b")
	return tx
}

const shortLock = 4 * time.Second

func TestNothingHappensBeforeACommit(t *testing.T) {
	conform(t, func(f *fixture) {
		tx := f.relay(time.Minute)
		f.queueHolds("out")
		f.accepted(tx.discharge(false))
		f.rejected(tx.discharge(false), "amqp:transaction:unknown-id")
		f.queueHolds("out", "a", "b")
		f.equal(f.leftWithoutGateway("in"), []string{})
	})
}

func TestARollbackIsExact(t *testing.T) {
	for name, end := range map[string]func(transaction){
		"asked for": func(tx transaction) { tx.f.accepted(tx.discharge(true)) },
		"link lost": func(tx transaction) {
			tx.f.equal(tx.coordinator.Detach(), (*codec.Error)(nil))
			tx.coordinator = tx.peer.Attach(codec.Attach{Target: &codec.Coordinator{}})
			tx.f.rejected(tx.discharge(false), "amqp:transaction:unknown-id")
		},
		"connection lost": func(tx transaction) { tx.peer.Close() },
		"lock lost": func(tx transaction) {
			time.Sleep(shortLock)
			tx.f.rejected(tx.discharge(false), "amqp:transaction:rollback", "lock has expired")
		},
	} {
		t.Run(name, func(t *testing.T) {
			conform(t, func(f *fixture) {
				end(f.relay(shortLock))
				f.queueHolds("in", "work")
				f.queueHolds("out")
			})
		})
	}
}

func TestADeliveryIsSettledOnlyByTheCommit(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a")...)
		p := f.peer(operator)
		_, id := p.Receiver("q").Take()
		answer := func() []any {
			d := amqptest.ExpectIf(p, func(d *codec.Disposition) bool { return !d.IsReceiver })
			return []any{d.First, d.Settled, d.State}
		}
		for _, fail := range []bool{true, false} {
			tx := f.declare(p)
			p.Send(&codec.Disposition{IsReceiver: true, First: id, State: tx.state(&codec.Accepted{})})
			f.equal(answer(), []any{id, false, tx.state(&codec.Accepted{})})
			f.accepted(tx.discharge(fail))
		}
		f.equal(answer(), []any{id, true, &codec.Accepted{}})
		f.equal(f.leftWithoutGateway("q"), []string{})
	})
}

func TestACommitThatFailsMidwayLosesNothing(t *testing.T) {
	conform(t, func(f *fixture) {
		tx := f.relay(time.Minute)
		f.ensure(servicebus.Queue{Name: "gone"})
		tx.send(tx.peer.Sender("gone"), "c")
		f.ok(core.BusOf(f.library).Entities.Delete(f.ctx, mapping.QueueRef("gone")))
		f.rejected(tx.discharge(false), "failed after 2 of 4 steps", "will come again")
		f.queueHolds("out", "a", "b")
		f.equal(f.leftWithoutGateway("in"), []string{"work"})
	})
}

func TestRequestsTakePartInATransaction(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{RequiresSession: true})
		f.send("q", inSession("s", "work")...)
		p := f.peer(operator)
		receiver := p.Attach(codec.Attach{IsReceiver: true, Source: &codec.Source{Address: "q", Filter: table(codec.Symbol("com.microsoft:session-filter"), "s")}})
		management := f.node(p, "q/$management")
		work, id := receiver.Take()
		f.equal(p.Settle(id, &codec.Modified{UndeliverableHere: true}), codec.Composite(&codec.Modified{UndeliverableHere: true}))
		f.fails(management.failure("receive-by-sequence-number", "receiver-settle-mode", 1, "sequence-numbers", []any{}), "410", "accept the session first")
		deferred := management.call("receive-by-sequence-number", "session-id", "s", "receiver-settle-mode", 1,
			"sequence-numbers", []any{work.MessageAnnotations.Get("x-opt-sequence-number")})
		tokens := []any{deferred.Get("messages").([]any)[0].(codec.Map).Get("lock-token")}

		var numbers []any
		for _, round := range []string{"rolled back", "committed"} {
			tx, inside := f.declare(p), management
			inside.transaction = tx.state(nil)
			f.rejected(p.Sender("q").Send(data("no session"), tx.state(nil)), "set SessionID")
			later := data(round)
			later.Properties, later.MessageAnnotations = &codec.Properties{GroupID: new("s")}, table(codec.Symbol("x-opt-scheduled-enqueue-time"), time.Now())
			numbers, _ = codec.Items(inside.call("schedule-message", "messages", []any{table("message", codec.AppendMessage(nil, &later))}).Get("sequence-numbers"))
			inside.call("set-session-state", "session-id", "s", "session-state", []byte(round))
			inside.call("update-disposition", "session-id", "s", "lock-tokens", tokens, "disposition-status", "completed")
			f.fails(inside.failure("update-disposition", "session-id", "s", "lock-tokens", tokens, "disposition-status", "abandoned"), "in this transaction already")
			f.fails(inside.failure("batch-delete-messages"), "cannot be rolled back")
			f.equal(management.call("get-session-state", "session-id", "s"), table("session-state", nil))
			f.accepted(tx.discharge(round == "rolled back"))
		}
		f.equal(management.call("get-session-state", "session-id", "s"), table("session-state", []byte("committed")))
		f.fails(management.failure("update-disposition", "lock-tokens", tokens, "disposition-status", "completed"), "410")
		m, _ := receiver.Take()
		f.equal([]any{string(m.Body.Data[0]), m.MessageAnnotations.Get("x-opt-sequence-number")}, []any{"committed", numbers[0]})
	})
}
