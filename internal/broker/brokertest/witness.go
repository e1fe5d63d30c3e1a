package brokertest

import (
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func aWitnessGoesWithItsDestination(f *fixture) {
	f.exchange("x", routing.Fanout)
	f.queue("q", nil)
	f.must(f.conn.DeclareWitness(f.ctx, routing.Binding{Source: "of x", Destination: "x", ToExchange: true}))
	f.must(f.conn.DeclareWitness(f.ctx, routing.Binding{Source: "of q", Destination: "q"}))
	f.must(f.conn.StatAll(f.ctx, []string{"of x", "of q"}, nil))

	f.must(f.conn.DeleteQueue(f.ctx, "q"))
	f.queue("q", nil)
	f.refused("the queue's witness", f.conn.StatExchange(f.ctx, "of q"), broker.CodeNotFound)
	f.must(f.conn.StatExchange(f.ctx, "of x"))
	f.must(f.conn.DeleteExchange(f.ctx, "x", false))
	f.refused("the exchange's witness", f.conn.StatExchange(f.ctx, "of x"), broker.CodeNotFound)

	f.refused("a witness of nothing", f.conn.DeclareWitness(f.ctx, routing.Binding{Source: "of none", Destination: "absent"}), broker.CodeNotFound)
	f.refused("what that leaves", f.conn.StatExchange(f.ctx, "of none"), broker.CodeNotFound)
}
