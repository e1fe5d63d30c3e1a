package integration_test

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/management"
	"github.com/relbus/relbus/internal/testbroker"
	"github.com/relbus/relbus/naming"
)

// chaosFault returns at the moment from which the clients could work again.
type chaosFault struct {
	name   string
	inject func(*chaosRun)
}

var (
	chaosBrokerKilled = chaosFault{"broker killed", func(r *chaosRun) {
		r.nodes[0].Kill()
		r.nodes[0].Start()
	}}
	chaosLeaderKilled = chaosFault{"leader killed", func(r *chaosRun) {
		leader := r.leader()
		leader.Kill()
		r.awaitService(leader)
		r.awaitFlow("leader killed, while it is down")
		r.order("sender", holdBack) // A node can take a minute to rejoin.
		leader.Start()
		r.order("sender", goOn)
	}}
	chaosAlarm = chaosFault{"memory alarm", func(r *chaosRun) {
		node, before := r.nodes[r.random.IntN(len(r.nodes))], r.ledger.blocked.Load()
		node.Ctl("set_vm_memory_high_watermark", "absolute", "1MB")
		r.linger(3 * time.Second)
		r.until("a call is blocked", func() bool { return r.ledger.blocked.Load() > before })
		node.Ctl("set_vm_memory_high_watermark", "0.6")
	}}

	// chaosLightFaults leave the broker alone.
	chaosLightFaults = []chaosFault{
		{"connections cut", func(r *chaosRun) {
			for range 1 + r.random.IntN(3) { // Some cuts hit a reconnection.
				r.linger(200 * time.Millisecond)
				r.eachProxy((*testbroker.Proxy).Cut)
			}
		}},
		{"connections half-open", func(r *chaosRun) { r.eachProxy((*testbroker.Proxy).Strand) }},
		{"connections slowed", func(r *chaosRun) {
			delay := time.Duration(20+r.random.IntN(200)) * time.Millisecond
			r.eachProxy(func(p *testbroker.Proxy) { p.Delay(delay) })
			r.linger(3 * time.Second)
			r.eachProxy(func(p *testbroker.Proxy) { p.Delay(0) })
		}},
		{"confirms lost", func(r *chaosRun) {
			r.eachProxy((*testbroker.Proxy).HoldReplies)
			r.linger(time.Second)
			r.eachProxy((*testbroker.Proxy).Cut)
			r.eachProxy((*testbroker.Proxy).Thaw)
		}},
		{"consumer killed handling", func(r *chaosRun) { r.killAt(r.anyConsumer(), dieHandling) }},
		{"consumer killed dead-lettering, " + dieBeforePublish, func(r *chaosRun) { r.killAt(r.anyConsumer(), dieBeforePublish) }},
		{"consumer killed dead-lettering, " + dieAfterConfirm, func(r *chaosRun) { r.killAt(r.anyConsumer(), dieAfterConfirm) }},
		{"redriver killed " + dieBeforePublish, func(r *chaosRun) { r.killAt("redriver", dieBeforePublish) }},
		{"redriver killed " + dieAfterConfirm, func(r *chaosRun) { r.killAt("redriver", dieAfterConfirm) }},
	}
)

// linger waits for a random time, from a third of longest up.
func (r *chaosRun) linger(longest time.Duration) {
	time.Sleep(longest/3 + time.Duration(r.random.Int64N(int64(2*longest/3))))
}

func (r *chaosRun) eachProxy(do func(*testbroker.Proxy)) {
	for _, p := range r.proxies {
		do(p)
	}
}

func (r *chaosRun) anyConsumer() string { return []string{"processor", "receiver"}[r.random.IntN(2)] }

// killAt has a child die at a given moment of its work, and replaces it.
func (r *chaosRun) killAt(role, moment string) {
	r.order(role, moment)
	r.until("the "+role+" dies "+moment, r.children[role].isGone)
	r.start(role)
}

// leader is the node that leads the queue "jobs".
func (r *chaosRun) leader() *testbroker.Node {
	e, i := testbroker.Endpoint(r.t, r.url), -1
	r.until("the queue has a leader and three members online", func() bool {
		var queue struct {
			Leader string
			Online []string
		}
		err := management.New(e).Get(r.ctx, nil, &queue, "queues", e.VHost, "jobs")
		i = slices.IndexFunc(r.nodes, func(n *testbroker.Node) bool { return n.Name() == queue.Leader })
		return err == nil && i >= 0 && len(queue.Online) == len(r.nodes)
	})
	return r.nodes[i]
}

// awaitService returns when the surviving nodes let a plain AMQP client consume
// from each inbox and from the settings stream. That is the broker's return.
func (r *chaosRun) awaitService(killed *testbroker.Node) {
	start, vhost := time.Now(), testbroker.Endpoint(r.t, r.url).VHost
	queues := []string{naming.Helper{Role: naming.RoleSettings}.String()}
	for _, inbox := range r.plan.Inboxes {
		queues = append(queues, chaosEntity(inbox).Definition().Queue())
	}
	for _, node := range r.nodes {
		if node == killed {
			continue
		}
		address := "amqp://guest:guest@" + testbroker.Endpoint(r.t, node.URL()).Hosts[0] + "/" + vhost
		r.until("the broker serves a plain client", func() bool { return canConsume(address, queues) })
	}
	took := time.Since(start).Round(time.Millisecond)
	r.t.Logf("the broker served a plain client %v after the kill", took)
}

// canConsume starts a consumer on each queue, which takes a quorum. It acks nothing.
func canConsume(address string, queues []string) bool {
	conn, err := amqp.Dial(address)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	if err == nil {
		err = ch.Qos(1, 0, false)
	}
	for i := 0; i < len(queues) && err == nil; i++ {
		_, err = ch.Consume(queues[i], "", false, false, false, false, nil)
	}
	return err == nil
}
