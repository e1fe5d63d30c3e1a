package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// In these faults a plain AMQP client deletes the queue and the exchange of
// each inbox, and somebody makes them again, while the children keep their clients.

var chaosRemakes = []chaosFault{
	remakeFault("entities deleted, and declared again by a plain client", (*chaosRun).declareAgain),
	remakeFault("entities deleted, and ensured by another client", func(r *chaosRun, _ *amqp.Channel, topology servicebus.Topology) {
		r.ensure(topology...)
	}),
}

func remakeFault(name string, makeAgain func(*chaosRun, *amqp.Channel, servicebus.Topology)) chaosFault {
	return chaosFault{name: name, inject: func(r *chaosRun) {
		// What an entity holds rightly goes with it, so it is emptied first, and nothing is written off.
		r.holdSender()
		r.awaitAllDone("before the entities were deleted")

		conn, err := amqp.Dial(r.plainURL(r.nodes[r.random.IntN(len(r.nodes))]))
		r.ok(err)
		defer conn.Close()
		ch, err := conn.Channel()
		r.ok(err)
		var leastGap time.Duration
		if strings.HasPrefix(fmt.Sprint(conn.Properties["version"]), "3.") {
			// RabbitMQ 3 tells a consumer nothing if its queue is back sooner: see Limits in docs/faults.md.
			leastGap = 150 * time.Millisecond
		}
		targets := r.plan.targets()
		for _, target := range slices.Sorted(maps.Keys(targets)) {
			r.deleteInboxes(ch, targets[target])
			time.Sleep(leastGap + time.Duration(r.random.IntN(3))*100*time.Millisecond)
			makeAgain(r, ch, chaosTopology(targets[target]))
		}

		// The next fault could replace a child, and so hide what it wrongly remembers of the old entities.
		before := r.ledger.featureCounts()
		r.order("sender", goOnAfresh)
		r.awaitFlow(name, r.promptly)
		r.awaitFeatures("after the entities were made again", before, featureScheduled, featureRetried, featureDeferred)
	}}
}

func (r *chaosRun) deleteInboxes(ch *amqp.Channel, inboxes []chaosInbox) {
	for _, inbox := range inboxes {
		r.ledger.update(func() { r.ledger.deleted[inbox.name()] = time.Now() })
		d := inbox.entity.Definition()
		_, err := ch.QueueDelete(d.Queue(), false, false, false)
		r.ok(err)
		r.ok(ch.ExchangeDelete(d.Exchange(), false, false))
	}
}

// declareAgain declares the entities' layout, as a tool that restores definitions does.
// It knows nothing of what relbus has attached to them at first use.
func (r *chaosRun) declareAgain(ch *amqp.Channel, topology servicebus.Topology) {
	layout, err := mapping.Expand(topology)
	r.ok(err)
	for _, e := range layout.Exchanges {
		r.ok(ch.ExchangeDeclare(e.Name, string(e.Type), true, false, false, false, e.Arguments))
	}
	for _, q := range layout.Queues {
		_, err := ch.QueueDeclare(q.Name, true, false, false, false, q.Arguments)
		r.ok(err)
	}
	for _, b := range layout.Bindings {
		if b.ToExchange {
			r.ok(ch.ExchangeBind(b.Destination, b.Key, b.Source, false, b.Arguments))
		} else {
			r.ok(ch.QueueBind(b.Destination, b.Key, b.Source, false, b.Arguments))
		}
	}
}
