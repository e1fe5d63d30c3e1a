package brokertest

import (
	"context"
	"strings"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var connCases = []testCase{
	{"ClosedConnection", closedConnection},
	{"EndedContext", endedContext},
	{"RefusalsDisturbNoOtherCall", refusalsDisturbNoOtherCall},
	{"OverlongNames", overlongNames},
	{"ExclusiveQueueIsALock", exclusiveQueueIsALock},
	{"MailboxKeepsMessagesUntilItsOwnerGoes", mailboxKeepsMessagesUntilItsOwnerGoes},
	{"UnknownExchangeType", unknownExchangeType},
	{"StatAll", statAll},
	{"Version", version},
	{"ManyHashes", manyHashes},
}

// everyCall makes each call of a Conn, with name for each exchange and queue.
func everyCall(ctx context.Context, conn broker.Conn, name string) map[string]error {
	binding := routing.Binding{Source: name, Destination: name}
	var publishErr error
	if errs := conn.Publish(ctx, name, []broker.Message{{}}, false); errs != nil {
		publishErr = errs[0]
	}
	return map[string]error{
		"DeclareExchange":  conn.DeclareExchange(ctx, routing.Exchange{Name: name, Type: routing.Fanout}),
		"DeclareQueue":     errOf(conn.DeclareQueue(ctx, routing.Queue{Name: name})),
		"DeclareExclusive": conn.DeclareExclusive(ctx, name),
		"Bind":             conn.Bind(ctx, binding),
		"Unbind":           conn.Unbind(ctx, binding),
		"StatExchange":     conn.StatExchange(ctx, name),
		"StatQueue":        errOf(conn.StatQueue(ctx, name)),
		"StatAll":          conn.StatAll(ctx, []string{name}, []string{name}),
		"Purge":            errOf(conn.Purge(ctx, name)),
		"Publish":          publishErr,
		"OpenReader":       errOf(conn.OpenReader(ctx, name, make(chan struct{}, 1))),
		"ReadStream":       errOf(conn.ReadStream(ctx, name, broker.Position{}, func(int64, []byte) {})),
		"DeleteExchange":   conn.DeleteExchange(ctx, name, false),
		"DeleteQueue":      conn.DeleteQueue(ctx, name),
	}
}

func closedConnection(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 1)
	conn := f.dial()
	r := f.reader(conn, "q")
	held := r.consume(1)
	f.equal("Blocked", conn.Blocked(), "")
	select {
	case <-conn.Done():
		f.Fatal("Done is closed on an open connection")
	default:
	}

	conn.Close()
	conn.Close()
	select {
	case <-conn.Done():
	default:
		f.Error("Done is open after Close")
	}
	for call, err := range everyCall(f.ctx, conn, "q") {
		f.failed(call, err, broker.ErrClosed)
	}
	f.failed("Take", r.awaitFailure(), broker.ErrClosed)
	f.failed("Settle", r.Settle(held[0].Tag, broker.Ack), broker.ErrClosed)
	f.failed("Flush", r.Flush(f.ctx), broker.ErrClosed)
	r.Close(f.ctx)
	f.awaitReady("q", 1)
}

func endedContext(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	cancel()
	for call, err := range everyCall(ctx, f.conn, "x") {
		f.failed(call, err, context.Canceled)
	}
	f.failed("Dial", errOf(f.dialer.Dial(ctx, "late")), context.Canceled)
	f.failed("Layout", errOf(f.inspector.Layout(ctx)), context.Canceled)
	f.refused("the exchange that was never declared", f.conn.StatExchange(f.ctx, "x"), broker.CodeNotFound)
}

func refusalsDisturbNoOtherCall(f *fixture) {
	f.queue("q", nil)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 20 {
				f.refused("StatQueue", errOf(f.conn.StatQueue(f.ctx, "absent")), broker.CodeNotFound)
				f.refused("Publish", f.publish("absent", false, broker.Message{})[0], broker.CodeNotFound)
			}
		})
		wg.Go(func() {
			for range 20 {
				f.failed("StatQueue", errOf(f.conn.StatQueue(f.ctx, "q")), nil)
				f.failed("Publish", f.publish("", false, broker.Message{Key: "q"})[0], nil)
			}
		})
	}
	wg.Wait()
	f.equal("ready", f.stats("q").Ready, 160)
}

func overlongNames(f *fixture) {
	longest := strings.Repeat("n", 255)
	for call, err := range everyCall(f.ctx, f.conn, longest+"n") {
		// A reader need not check its queue until it is used.
		if err == nil && call != "OpenReader" {
			f.Errorf("%s took a name of 256 bytes", call)
		}
	}
	f.exchange(longest, routing.Direct)
	f.queue(longest, nil)
	f.bind(longest, longest, longest)
	f.refused("a key of 256 bytes",
		f.conn.Bind(f.ctx, routing.Binding{Source: longest, Destination: longest, Key: longest + "n"}), broker.CodePrecondition)
	f.must(f.publish(longest, true, broker.Message{Key: longest})[0])
}

func exclusiveQueueIsALock(f *fixture) {
	owner := f.dial()
	f.must(owner.DeclareExclusive(f.ctx, "lock"))
	f.must(owner.DeclareExclusive(f.ctx, "lock"))
	f.refused("a second owner", f.conn.DeclareExclusive(f.ctx, "lock"), broker.CodeLocked)
	f.refused("StatQueue by another", errOf(f.conn.StatQueue(f.ctx, "lock")), broker.CodeLocked)
	f.refused("DeleteQueue by another", f.conn.DeleteQueue(f.ctx, "lock"), broker.CodeLocked)

	probe := broker.Message{Key: "lock"}
	f.must(f.publish("", true, probe)[0])
	stats, err := owner.StatQueue(f.ctx, "lock")
	f.must(err)
	f.equal("messages kept", stats.Ready, 0)

	f.must(owner.DeleteQueue(f.ctx, "lock"))
	f.failed("a probe of the free lock", f.publish("", true, probe)[0], broker.ErrUnroutable)
	f.must(owner.DeclareExclusive(f.ctx, "lock"))
	owner.Close()
	f.eventually("the lock is free", func() bool { return f.conn.DeclareExclusive(f.ctx, "lock") == nil })
}

func mailboxKeepsMessagesUntilItsOwnerGoes(f *fixture) {
	owner := f.dial()
	f.must(owner.DeclareMailbox(f.ctx, "box"))
	f.must(owner.DeclareWitness(f.ctx, routing.Binding{Source: "boxes", Destination: "box"}))
	f.refused("StatQueue by another", errOf(f.conn.StatQueue(f.ctx, "box")), broker.CodeLocked)
	f.must(f.publish("boxes", true, broker.Message{})[0])
	stats, err := owner.StatQueue(f.ctx, "box")
	f.must(err)
	f.equal("messages kept", stats.Ready, 1)

	owner.Close()
	f.eventually("its exchange is gone", func() bool { return broker.Is(f.conn.StatExchange(f.ctx, "boxes"), broker.CodeNotFound) })
}

func unknownExchangeType(f *fixture) {
	err := f.conn.DeclareExchange(f.ctx, routing.Exchange{Name: "x", Type: "x-no-such-type"})
	f.refused("DeclareExchange", err, broker.CodeUnsupported)
}

func statAll(f *fixture) {
	f.exchange("x", routing.Fanout)
	f.oneOfEachType()
	exchanges, queues := []string{"x", "amq.topic"}, []string{"classic", "quorum", "stream"}
	f.must(f.conn.StatAll(f.ctx, nil, nil))
	for _, absent := range [][2][]string{
		{{"absent", "x"}, queues}, {{"x", "classic"}, nil}, {exchanges, {"absent", "quorum"}}, {nil, {"quorum", "x"}},
	} {
		f.refused("StatAll", f.conn.StatAll(f.ctx, absent[0], absent[1]), broker.CodeNotFound)
		f.must(f.conn.StatAll(f.ctx, exchanges, queues))
	}
	f.must(f.dial().DeclareExclusive(f.ctx, "lock"))
	f.refused("another's exclusive queue", f.conn.StatAll(f.ctx, nil, []string{"lock"}), broker.CodeLocked)
}

func version(f *fixture) {
	f.equal("it is a release that relbus runs on", f.atLeast(3, 10), true)
	listed, err := f.inspector.Version(f.ctx)
	f.must(err)
	if listed != "offline" {
		f.equal("the version", f.conn.Version(), broker.ParseVersion(listed))
	}
}

func manyHashes(f *fixture) {
	f.queue("q", nil)
	f.bind("amq.topic", "q", "#.##.a#.#")
	f.bind("amq.direct", "q", "#.#.#")
	err := f.conn.Bind(f.ctx, routing.Binding{Source: "amq.topic", Destination: "q", Key: "#.a.#.#"})
	if f.atLeast(4, 3, 5) {
		f.refused("three # in a topic binding", err, broker.CodePrecondition)
	} else {
		f.must(err)
	}
}
