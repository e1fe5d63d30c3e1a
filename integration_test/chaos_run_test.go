package integration_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/testenv/testbroker"
)

// chaosPlan is the size of a run and the limits that it is held to.
type chaosPlan struct {
	chaosJob
	messages int
	faults   []chaosFault
	// features must each still happen after the last fault.
	features []chaosFeature
	// resume is how soon messages must flow after a fault, and overrun how long a call may outlive its context.
	resume, overrun time.Duration
	// patience is how long the audit waits for any of the missing messages.
	patience time.Duration
}

const (
	// chaosStall is how long an inbox or a feature may show no life at all.
	chaosStall = 2 * time.Minute
	// chaosHeartbeat is the children's. The broker drops a silent connection within three of them.
	chaosHeartbeat = 2 * time.Second
)

type chaosRun struct {
	*fixture
	plan    chaosPlan
	inboxes []chaosInbox
	random  *rand.Rand
	ledger  *chaosLedger
	nodes   []*testbroker.Node
	proxies []*testbroker.Proxy
	// childURLs and children are by role.
	childURLs map[string]string
	children  map[string]*childProcess
	// slowest has, by fault, the longest time until messages flowed.
	slowest map[string]time.Duration
	// newQueues counts the queues that were made to be killed.
	newQueues int
}

func newChaosRun(t *testing.T, vhost string, plan chaosPlan, nodes ...*testbroker.Node) *chaosRun {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("RELBUS_CHAOS"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("the seed must be a whole number: %v", err)
	}
	t.Log("seed", seed)
	r := &chaosRun{
		fixture: newFixture(t, vhost), plan: plan, inboxes: plan.inboxes(), random: rand.New(rand.NewPCG(seed, uint64(len(nodes)))),
		nodes: nodes, ledger: newChaosLedger(), children: map[string]*childProcess{}, slowest: map[string]time.Duration{},
	}
	r.ctx = t.Context()
	r.ensure(chaosTopology(r.inboxes)...)
	if plan.HasSessions {
		r.ensure(chaosChats)
	}
	for _, inbox := range r.inboxes {
		r.ledger.open(inbox)
	}

	hosts := testbroker.Endpoint(t, vhost).Hosts
	throughProxies := func(to ...string) string {
		var addresses []string
		for _, host := range to {
			proxy := testbroker.NewProxy(t, "amqp://"+host)
			r.proxies, addresses = append(r.proxies, proxy), append(addresses, proxy.Addr())
		}
		return strings.Replace(vhost, strings.Join(hosts, ","), strings.Join(addresses, ","), 1) +
			fmt.Sprint("&heartbeat=", chaosHeartbeat.Seconds())
	}
	// Both ways to reach a cluster are in use: a list of its hosts, and a load balancer.
	listed, balanced := throughProxies(hosts...), throughProxies(startBalancer(t, hosts))
	r.childURLs = map[string]string{"sender": balanced, "processor": balanced, "fetcher": balanced, "receiver": listed, "redriver": listed}
	r.childURLs[roleChatProcessor], r.childURLs[roleChatReceiver] = balanced, listed
	return r
}

func (r *chaosRun) start(role string) {
	var p *childProcess
	started := make(chan struct{})
	defer close(started)
	p = startChild(r.t, childJob{Role: role, URL: r.childURLs[role], Chaos: r.plan.chaosJob}, func(line string) {
		if answer := r.ledger.hear(line); answer != nil {
			<-started
			fmt.Fprintf(p.input, "%s%s\n", childAnswer, answer)
		}
	})
	r.children[role] = p
}

func (r *chaosRun) order(role, order string) {
	if _, err := fmt.Fprintln(r.children[role].input, order); err != nil {
		r.t.Fatalf("the %s has stopped: %v", role, err)
	}
}

// stop has a child close its client and look for goroutines that are left.
func (r *chaosRun) stop(role string) {
	p := r.children[role]
	_ = p.input.Close() // If it has ended already, its exit code says so.
	r.until("the "+role+" stops", p.isGone)
	if !p.cmd.ProcessState.Success() {
		r.t.Errorf("the %s ended with %v", role, p.cmd.ProcessState)
	}
}

// holdSender returns when the sender has paused, and the ledger has all that it has sent.
func (r *chaosRun) holdSender() {
	before := r.ledger.holds.Load()
	r.order("sender", holdBack)
	r.until("the sender holds back", func() bool { return r.ledger.holds.Load() > before })
}

// catchUp keeps the backlog from growing without end on a slow machine.
func (r *chaosRun) catchUp() {
	isBehind := func(seconds int) bool {
		return slices.ContainsFunc(r.inboxes, func(inbox chaosInbox) bool {
			p := r.ledger.position(inbox)
			return p.owed-p.done > int64(seconds*r.plan.Rate)
		})
	}
	if isBehind(4) {
		r.holdSender()
		for start := time.Now(); isBehind(1) && time.Since(start) < time.Minute; {
			time.Sleep(50 * time.Millisecond)
		}
		r.order("sender", goOn)
	}
}

// awaitFlow waits until sending and handling have got well past where they are now, since some is on
// its way already. It fails each inbox that takes longer than limit allows.
func (r *chaosRun) awaitFlow(after string, limit func(chaosInbox) time.Duration) {
	const margin = 3 * chaosBatch
	start, before := time.Now(), map[string]chaosPosition{}
	for _, inbox := range r.inboxes {
		before[inbox.name()] = r.ledger.position(inbox)
	}
	for waiting := slices.Clone(r.inboxes); len(waiting) > 0; time.Sleep(10 * time.Millisecond) {
		took := time.Since(start).Round(time.Millisecond)
		for role, p := range r.children {
			if p.isGone() {
				r.t.Fatalf("after %q, the %s has stopped by itself, with %v", after, role, p.cmd.ProcessState)
			}
		}
		var stalled []string
		waiting = slices.DeleteFunc(waiting, func(inbox chaosInbox) bool {
			switch was, is := before[inbox.name()], r.ledger.position(inbox); {
			case is.owed <= was.owed+margin:
				stalled = append(stalled, inbox.name()+" (sending)")
				return false
			case is.done <= was.done+margin:
				stalled = append(stalled, inbox.name()+" (handling)")
				return false
			case took > limit(inbox):
				r.t.Errorf("after %q, flow took %v to resume through %s; the limit is %v", after, took, inbox.name(), limit(inbox))
			}
			return true
		})
		if took > chaosStall && len(stalled) > 0 {
			r.logBrokerState()
			r.t.Fatalf("after %q, nothing has flowed for %v through %s", after, chaosStall, strings.Join(stalled, ", "))
		}
		r.slowest[after] = max(r.slowest[after], took)
	}
}

func (r *chaosRun) promptly(chaosInbox) time.Duration { return r.plan.resume }

// awaitFeatures waits until each feature has happened more often than it had before.
func (r *chaosRun) awaitFeatures(when string, before map[chaosFeature]int, features ...chaosFeature) {
	features = slices.Clone(features)
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		now := r.ledger.featureCounts()
		if features = slices.DeleteFunc(features, func(f chaosFeature) bool { return now[f] > before[f] }); len(features) == 0 {
			return
		}
		if time.Since(start) > chaosStall {
			r.logBrokerState()
			r.t.Errorf("%s, no messages were %q", when, features)
			return
		}
		r.catchUp()
	}
}

// run injects the faults in random order, lets the queues drain, and audits the ledger.
func (r *chaosRun) run() chaosAudit {
	if slices.Contains(r.plan.features, featureDeferred) {
		defer r.layDeferred()()
	}
	for _, role := range []string{"processor", "receiver", "fetcher", "redriver", "sender"} {
		r.start(role)
	}
	for i := 0; i < len(chatRoles) && r.plan.HasSessions; i++ {
		r.start(chatRoles[i])
	}
	r.awaitFlow("the start", func(chaosInbox) time.Duration { return chaosStall })
	for i, pick := range r.random.Perm(len(r.plan.faults)) {
		r.suffer(i+1, r.plan.faults[pick])
		// Spread the faults over the messages.
		for r.catchUp(); r.ledger.sent() < r.plan.messages*(i+1)/len(r.plan.faults); r.catchUp() {
			r.awaitFlow("no fault", r.promptly)
		}
	}
	r.awaitFeatures("after the last fault", r.ledger.featureCounts(), r.plan.features...)

	r.stop("sender")
	r.t.Logf("%s draining", time.Now().Format(time.TimeOnly))
	r.stop("redriver")
	audit := func() chaosAudit { return r.ledger.audit(r.deadLetters()) }
	r.drain(audit)
	r.stop("processor")
	r.stop("receiver")
	r.drain(audit) // The receiver may have deferred a duplicate as it stopped.
	r.stop("fetcher")
	if r.plan.HasSessions {
		findings := r.drainSessions()
		for _, finding := range findings[:min(len(findings), 20)] {
			r.t.Error(finding)
		}
		r.stop(roleChatProcessor)
		r.stop(roleChatReceiver)
	}
	r.t.Logf("%s drained", time.Now().Format(time.TimeOnly))
	return audit()
}

// layDeferred defers enough messages that the fetcher keeps an index of them through the faults. The result wants them all back.
func (r *chaosRun) layDeferred() (fetch func()) {
	bodies, receiver := numbered(manyDeferred), r.receiver("jobs")
	r.send("jobs", texts(bodies...)...)
	numbers := r.deferNext(receiver, len(bodies))
	r.ok(receiver.Close(r.ctx))
	return func() { r.equal(r.fetch(r.receiver("jobs"), numbers...), bodies) }
}

// suffer injects a fault, and returns when messages flow again.
func (r *chaosRun) suffer(number int, fault chaosFault) {
	l := r.ledger
	r.t.Logf("%s fault %d, at %d messages: %s", time.Now().Format(time.TimeOnly), number, l.sent(), fault.name)
	l.update(func() { l.fault = fmt.Sprintf("fault %d (%s)", number, fault.name) })
	if !fault.sparesSender {
		l.update(func() { l.calmSince = time.Time{} })
		defer l.update(func() { l.calmSince = time.Now() })
	}
	fault.inject(r)
	r.awaitFlow(fault.name, func(inbox chaosInbox) time.Duration {
		if inbox.isExclusive {
			return r.plan.resume + fault.locksLinger
		}
		return r.plan.resume
	})
	start := time.Now()
	r.awaitSessions("after " + fault.name)
	r.slowest["sessions, after the others"] = max(r.slowest["sessions, after the others"], time.Since(start).Round(time.Millisecond))
}
