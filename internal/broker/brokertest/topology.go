package brokertest

import (
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var topologyCases = []testCase{
	{"Redeclare", redeclare},
	{"MissingAndReservedObjects", missingAndReservedObjects},
	{"BindAndUnbind", bindAndUnbind},
	{"Delete", deleteObjects},
	{"StatsAndPurge", statsAndPurge},
	{"AWitnessGoesWithItsDestination", aWitnessGoesWithItsDestination},
}

func redeclare(f *fixture) {
	f.exchange("x", routing.Fanout)
	f.exchange("x", routing.Fanout)
	f.must(f.conn.StatExchange(f.ctx, "x"))
	f.refused("another type", f.conn.DeclareExchange(f.ctx, routing.Exchange{Name: "x", Type: routing.Direct}), broker.CodePrecondition)

	f.queue("q", routing.Table{"x-message-ttl": int64(600_000)})
	f.fill("q", 0, 2)
	declare := func(ttl any) (broker.QueueStats, error) {
		return f.conn.DeclareQueue(f.ctx, routing.Queue{Name: "q", Arguments: f.arguments(routing.Table{"x-message-ttl": ttl})})
	}
	f.refused("another argument", errOf(declare(int64(1))), broker.CodePrecondition)
	stats, err := declare(int32(600_000))
	f.must(err)
	f.equal("stats", stats, broker.QueueStats{Ready: 2})
}

func missingAndReservedObjects(f *fixture) {
	f.exchange("x", routing.Fanout)
	f.queue("q", nil)
	for call, err := range map[string]error{
		"StatExchange":     f.conn.StatExchange(f.ctx, "absent"),
		"StatQueue":        errOf(f.conn.StatQueue(f.ctx, "absent")),
		"Purge":            errOf(f.conn.Purge(f.ctx, "absent")),
		"Bind from":        f.conn.Bind(f.ctx, routing.Binding{Source: "absent", Destination: "q"}),
		"Bind to":          f.conn.Bind(f.ctx, routing.Binding{Source: "x", Destination: "absent"}),
		"Bind to exchange": f.conn.Bind(f.ctx, routing.Binding{Source: "x", Destination: "q", ToExchange: true}),
	} {
		f.refused(call, err, broker.CodeNotFound)
	}
	f.must(f.conn.DeleteExchange(f.ctx, "absent", true))
	f.must(f.conn.DeleteQueue(f.ctx, "absent"))
	f.must(f.conn.Unbind(f.ctx, routing.Binding{Source: "x", Destination: "q"}))

	f.refused("an amq. exchange", f.conn.DeclareExchange(f.ctx, routing.Exchange{Name: "amq.x", Type: routing.Fanout}), broker.CodeAccessRefused)
	f.refused("an amq. queue", errOf(f.conn.DeclareQueue(f.ctx, routing.Queue{Name: "amq.q"})), broker.CodeAccessRefused)
	f.refused("the default exchange", f.conn.Bind(f.ctx, routing.Binding{Destination: "q"}), broker.CodeAccessRefused)
}

func bindAndUnbind(f *fixture) {
	f.exchange("front", routing.Fanout)
	f.exchange("back", routing.Headers)
	f.queue("q", nil)
	hop := routing.Binding{Source: "front", Destination: "back", ToExchange: true}
	byLevel := func(level any) routing.Binding {
		return routing.Binding{Source: "back", Destination: "q", Arguments: routing.Table{"level": level}}
	}
	send := func(level int64) error {
		return f.publish("front", true, broker.Message{Headers: routing.Table{"level": level}})[0]
	}
	for _, binding := range []routing.Binding{hop, hop, byLevel(int16(1)), byLevel(int64(2))} {
		f.must(f.conn.Bind(f.ctx, binding))
	}
	f.must(send(1))

	f.must(f.conn.Unbind(f.ctx, byLevel(int64(1))))
	f.failed("the unbound level", send(1), broker.ErrUnroutable)
	f.must(send(2))
	f.must(f.conn.Unbind(f.ctx, hop))
	f.failed("the unbound exchange", send(2), broker.ErrUnroutable)
	f.equal("ready", f.stats("q").Ready, 2)
}

func deleteObjects(f *fixture) {
	f.exchange("x", routing.Fanout)
	f.queue("q", nil)
	f.bind("x", "q", "")
	f.fill("q", 0, 1)
	f.refused("an exchange in use", f.conn.DeleteExchange(f.ctx, "x", true), broker.CodePrecondition)

	f.must(f.conn.DeleteQueue(f.ctx, "q"))
	f.refused("the deleted queue", errOf(f.conn.StatQueue(f.ctx, "q")), broker.CodeNotFound)
	f.must(f.conn.DeleteExchange(f.ctx, "x", true))
	f.refused("the deleted exchange", f.conn.StatExchange(f.ctx, "x"), broker.CodeNotFound)

	f.exchange("x", routing.Fanout)
	f.queue("q", nil)
	f.bind("x", "q", "")
	f.fill("q", 1, 2)
	f.equal("the new queue", bodies(f.drain("q", 1)), numbers(1, 2))
	f.must(f.conn.DeleteExchange(f.ctx, "x", false))
}

func statsAndPurge(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 5)
	f.equal("stats", f.stats("q"), broker.QueueStats{Ready: 5})
	r := f.reader(f.conn, "q")
	r.consume(2)
	f.equal("stats with a consumer", f.stats("q"), broker.QueueStats{Ready: 3, Consumers: 1})

	purged, err := f.conn.Purge(f.ctx, "q")
	f.must(err)
	f.equal("purged", purged, 3)
	r.Close(f.ctx)
	f.equal("what was held", bodies(f.drain("q", 2)), numbers(0, 2))
}
