package integration_test

import (
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/naming"
)

// chaosFault's inject returns at the moment from which the clients could work again.
type chaosFault struct {
	name   string
	inject func(*chaosRun)
	// locksLinger is how long the broker may then still keep what a lost connection held alone.
	locksLinger time.Duration
	// sparesSender says that it touches neither the sender, its connections nor the broker.
	sparesSender bool
}

var (
	chaosBrokerKilled = chaosFault{name: "broker killed", inject: func(r *chaosRun) {
		r.nodes[0].Kill()
		r.nodes[0].Start()
	}}
	chaosLeaderKilled = chaosFault{name: "leader killed", inject: func(r *chaosRun) {
		leader := r.leader()
		leader.Kill()
		r.restart(leader, "leader killed")
	}}
	chaosAlarm = chaosFault{name: "memory alarm", inject: func(r *chaosRun) {
		node, before := r.nodes[r.random.IntN(len(r.nodes))], r.ledger.blocked.Load()
		node.Ctl("set_vm_memory_high_watermark", "absolute", "1MB")
		r.linger(3 * time.Second)
		r.until("a call is blocked", func() bool { return r.ledger.blocked.Load() > before })
		node.Ctl("set_vm_memory_high_watermark", "0.6")
	}}

	// chaosLightFaults leave the broker alone.
	chaosLightFaults = []chaosFault{
		{name: "connections cut", inject: func(r *chaosRun) {
			for range 1 + r.random.IntN(3) { // Some cuts hit a reconnection.
				r.linger(200 * time.Millisecond)
				r.eachProxy((*testbroker.Proxy).Cut)
			}
		}},
		{name: "connections half-open", locksLinger: 3 * chaosHeartbeat, inject: func(r *chaosRun) {
			r.eachProxy((*testbroker.Proxy).Strand)
		}},
		{name: "connections slowed", inject: func(r *chaosRun) {
			delay := time.Duration(20+r.random.IntN(200)) * time.Millisecond
			r.eachProxy(func(p *testbroker.Proxy) { p.Delay(delay) })
			r.linger(3 * time.Second)
			r.eachProxy(func(p *testbroker.Proxy) { p.Delay(0) })
		}},
		{name: "confirms lost", inject: func(r *chaosRun) {
			r.eachProxy((*testbroker.Proxy).HoldReplies)
			r.linger(time.Second)
			r.eachProxy((*testbroker.Proxy).Cut)
			r.eachProxy((*testbroker.Proxy).Thaw)
		}},
		childKilled(dieHandling, "processor", "receiver"),
		childKilled(dieHandling, "fetcher"),
		childKilled(moveDeadLetter.at(beforePublish), "processor", "receiver"),
		childKilled(moveDeadLetter.at(afterConfirm), "processor", "receiver"),
		childKilled(moveRetry.at(beforePublish), "processor"),
		childKilled(moveDefer.at(beforePublish), "receiver"),
		childKilled(moveDefer.at(afterConfirm), "receiver"),
		childKilled(moveRedrive.at(beforePublish), "redriver"),
		childKilled(moveRedrive.at(afterConfirm), "redriver"),
	}
)

// childKilled has one of the given children die at a moment of its work, and replaces it.
func childKilled(moment string, roles ...string) chaosFault {
	return chaosFault{name: strings.Join(roles, " or ") + " killed " + moment, sparesSender: true, inject: func(r *chaosRun) {
		role := roles[r.random.IntN(len(roles))]
		r.order(role, moment)
		r.until("the "+role+" dies "+moment, r.children[role].isGone)
		r.start(role)
	}}
}

// restart brings a killed node back. In a cluster, messages must first flow without it.
func (r *chaosRun) restart(killed *testbroker.Node, fault string) {
	if len(r.nodes) == 1 {
		killed.Start()
		return
	}
	r.awaitService(killed)
	r.awaitFlow(fault+", while the node is down", r.promptly)
	r.awaitSessions("while the node is down")
	r.holdSender() // A node can take a minute to rejoin.
	killed.Start()
	r.order("sender", goOn)
}

// linger waits for a random time, from a third of longest up.
func (r *chaosRun) linger(longest time.Duration) {
	time.Sleep(longest/3 + time.Duration(r.random.Int64N(int64(2*longest/3))))
}

func (r *chaosRun) eachProxy(do func(*testbroker.Proxy)) {
	for _, p := range r.proxies {
		do(p)
	}
}

// plainURL leads a plain AMQP client to the fixture's virtual host on one node.
func (f *fixture) plainURL(node *testbroker.Node) string {
	return "amqp://guest:guest@" + testbroker.Endpoint(f.t, node.URL()).Hosts[0] + "/" + testbroker.Endpoint(f.t, f.url).VHost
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

// awaitService returns when the surviving nodes let a plain AMQP client consume from each inbox and from each
// stream. That is the broker's return. Any one of them can be out of reach for 5 s longer than the others.
func (r *chaosRun) awaitService(killed *testbroker.Node) {
	start := time.Now()
	queues := []string{names.Helper(naming.RoleSettings, "", ""), names.Helper(naming.RoleCancelled, "", "")}
	for _, inbox := range r.inboxes {
		queues = append(queues, inbox.entity.Definition().Queue())
		if inbox.settings().DuplicateWindow > 0 {
			queues = append(queues, names.Helper(naming.RoleSeen, "", inbox.target()))
		}
	}
	for _, node := range r.nodes {
		if node == killed {
			continue
		}
		r.until("the broker serves a plain client", func() bool { return canConsume(r.plainURL(node), queues) })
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
