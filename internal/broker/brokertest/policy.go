package brokertest

import (
	"errors"
	"maps"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// policyChoiceCases are about which policy a queue is under.
var policyChoiceCases = []testCase{
	{"Policies", policies},
	{"PolicyChoice", policyChoice},
	{"PolicyWithUnsupportedKey", policyWithUnsupportedKey},
	{"OperatorPolicy", operatorPolicy},
	{"ExclusiveQueueUnderPolicy", exclusiveQueueUnderPolicy},
	{"InvalidPolicies", invalidPolicies},
}

// policyCases are about what each key does.
var policyCases = []testCase{
	{"PolicyMaxLength", policyMaxLength},
	{"PolicyMaxLengthBytes", policyMaxLengthBytes},
	{"PolicyOverflow", policyOverflow},
	{"PolicyOverflowAgainstArgument", policyOverflowAgainstArgument},
	{"PolicyMessageTTL", policyMessageTTL},
	{"PolicyExpires", policyExpires},
	{"PolicyDeadLetterAgainstArgument", policyDeadLetterAgainstArgument},
}

func (f *fixture) setPolicy(p broker.Policy) {
	f.Helper()
	f.must(f.operator.SetPolicy(p))
}

// govern puts one queue under a policy of the same name.
func (f *fixture) govern(queue string, definition routing.Table) {
	f.Helper()
	f.setPolicy(broker.Policy{Name: queue, Pattern: "^" + queue + "$", Definition: definition})
}

func (f *fixture) under(queue, policy, operatorPolicy string, definition routing.Table) {
	f.Helper()
	got, err := f.inspector.QueuePolicy(f.ctx, queue)
	f.must(err)
	f.equal("the policies of "+queue, []any{got.Name, got.Policy, got.OperatorPolicy, got.Definition},
		[]any{queue, policy, operatorPolicy, definition})
}

// oneOfEachType declares the queues classic, quorum and stream.
func (f *fixture) oneOfEachType() {
	f.Helper()
	for _, kind := range []string{"classic", "quorum", "stream"} {
		f.must(errOf(f.conn.DeclareQueue(f.ctx, routing.Queue{Name: kind, Arguments: routing.Table{"x-queue-type": kind}})))
	}
}

// toDead adds the keys that dead-letter into the queue dead.
func toDead(definition routing.Table) routing.Table {
	all := routing.Table{"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
	maps.Copy(all, definition)
	return all
}

// fillUntilRefused publishes until the queue refuses, and returns how many it took.
func (f *fixture) fillUntilRefused(queue string) (taken int) {
	f.Helper()
	for ; ; taken++ {
		err := f.publish("", true, broker.Message{Key: queue})[0]
		if errors.Is(err, broker.ErrNacked) {
			return taken
		}
		f.must(err)
	}
}

func policies(f *fixture) {
	list := func() []broker.Policy {
		listed, err := f.inspector.Policies(f.ctx)
		f.must(err)
		return listed
	}
	f.equal("no policies", list(), []broker.Policy{})
	want := []broker.Policy{
		{Name: "a/b é", Pattern: `^x\.`, ApplyTo: "all", Priority: -1, Definition: routing.Table{"expires": int64(8_640_000_000)}},
		{Name: "z", Pattern: ".*", ApplyTo: "quorum_queues", Priority: 3, Definition: routing.Table{"overflow": "drop-head"}},
		{Name: "a/b é", Pattern: "q", ApplyTo: "queues", Operator: true, Definition: routing.Table{"max-length": int64(1)}},
	}
	f.setPolicy(broker.Policy{Name: "z", Pattern: "replaced", Definition: routing.Table{"max-length": 1}})
	for _, i := range []int{2, 1, 0} {
		f.setPolicy(want[i])
	}
	f.equal("the policies", list(), want)
	f.operator.ClearPolicy("a/b é", false)
	f.operator.ClearPolicy("z", true)
	f.equal("after clearing", list(), want[1:])
	f.refused("QueuePolicy", errOf(f.inspector.QueuePolicy(f.ctx, "absent")), broker.CodeNotFound)
}

func policyChoice(f *fixture) {
	limit := func(n int64) routing.Table { return routing.Table{"max-length-bytes": n} }
	f.setPolicy(broker.Policy{Name: "low", Pattern: "", Priority: -5, Definition: limit(1)})
	f.oneOfEachType()
	f.setPolicy(broker.Policy{Name: "exchanges", Pattern: ".*", ApplyTo: "exchanges", Priority: 9, Definition: limit(2)})
	f.setPolicy(broker.Policy{Name: "elsewhere", Pattern: "^lass", Priority: 9, Definition: limit(3)})
	for kind, applyTo := range map[string]string{"classic": "classic_queues", "quorum": "quorum_queues", "stream": "streams"} {
		f.under(kind, "low", "", limit(1))
		f.setPolicy(broker.Policy{Name: applyTo, Pattern: ".*", ApplyTo: applyTo, Definition: limit(4)})
		f.under(kind, applyTo, "", limit(4))
	}
	f.setPolicy(broker.Policy{Name: "high", Pattern: "lass", ApplyTo: "queues", Priority: 1, Definition: routing.Table{"max-length": 5}})
	f.under("classic", "high", "", routing.Table{"max-length": int64(5)})
	f.operator.ClearPolicy("streams", false)
	f.operator.ClearPolicy("low", false)
	f.under("stream", "", "", nil)
}

func policyWithUnsupportedKey(f *fixture) {
	f.oneOfEachType()
	fallback := routing.Table{"max-length-bytes": int64(1 << 30)}
	f.setPolicy(broker.Policy{Name: "fallback", Pattern: ".*", Definition: fallback})
	for _, c := range []struct {
		key     string
		value   any
		classic bool
	}{
		{"expires", int64(3_600_000), true},
		{"message-ttl", int64(1), true},
		{"max-length", int64(1), true},
		{"overflow", "reject-publish", true},
		{"dead-letter-exchange", "x", true},
		{"dead-letter-routing-key", "k", true},
		{"dead-letter-strategy", "at-least-once", false},
		{"delivery-limit", int64(1), false},
	} {
		definition := routing.Table{"max-length-bytes": int64(1 << 20), c.key: c.value}
		f.setPolicy(broker.Policy{Name: "p", Pattern: ".*", Priority: 1, Definition: definition})
		f.under("quorum", "p", "", definition)
		f.under("stream", "fallback", "", fallback)
		if c.classic {
			f.under("classic", "p", "", definition)
		} else {
			f.under("classic", "fallback", "", fallback)
		}
	}
}

func operatorPolicy(f *fixture) {
	f.oneOfEachType()
	operator := routing.Table{"max-length": int64(2), "message-ttl": int64(9_000_000), "expires": int64(8_000_000)}
	f.setPolicy(broker.Policy{Name: "op", Pattern: ".*", Operator: true, Definition: operator})
	f.under("classic", "", "op", operator)
	f.govern("classic", routing.Table{"max-length": 3, "message-ttl": 7_000_000, "dead-letter-exchange": "x"})
	f.under("classic", "classic", "op", routing.Table{
		"max-length": int64(2), "message-ttl": int64(7_000_000), "expires": int64(8_000_000), "dead-letter-exchange": "x",
	})
	f.fill("classic", 0, 5)
	f.equal("bodies", bodies(f.drain("classic", 2)), numbers(3, 5))

	if f.atLeast(4, 0) { // Before, an operator cannot set the overflow, and -1 is a limit like any other.
		f.setPolicy(broker.Policy{Name: "op", Pattern: ".*", Operator: true, Definition: routing.Table{"overflow": "drop-head", "delivery-limit": 4}})
		f.govern("quorum", routing.Table{"overflow": "reject-publish", "delivery-limit": -1})
		f.under("quorum", "quorum", "op", routing.Table{"overflow": "drop-head", "delivery-limit": int64(4)})
	}
}

func exclusiveQueueUnderPolicy(f *fixture) {
	f.must(f.conn.DeclareExclusive(f.ctx, "lock"))
	definition := routing.Table{"expires": int64(3_600_000)}
	f.govern("lock", definition)
	f.under("lock", "lock", "", definition)
	f.govern("lock", routing.Table{"expires": 50})
	f.awaitGone("lock")
	f.operator.ClearPolicy("lock", false)
	f.must(f.dial().DeclareExclusive(f.ctx, "lock"))
}

func invalidPolicies(f *fixture) {
	valid := routing.Table{"max-length": 1}
	for what, p := range map[string]broker.Policy{
		"no keys":             {Definition: routing.Table{}},
		"an unknown key":      {Definition: routing.Table{"no-such-key": 1}},
		"a negative length":   {Definition: routing.Table{"max-length": -1}},
		"a text for a number": {Definition: routing.Table{"message-ttl": "1"}},
		"an expiry of 0":      {Definition: routing.Table{"expires": 0}},
		"an unknown overflow": {Definition: routing.Table{"overflow": "spill"}},
		"an operator's route": {Definition: toDead(nil), Operator: true},
		"a broken pattern":    {Definition: valid, Pattern: "("},
		"an unknown target":   {Definition: valid, ApplyTo: "topics"},
		"a delay of no time":  {Definition: routing.Table{"delayed-retry-type": "all"}},
		"a max below its min": {Definition: routing.Table{"delayed-retry-min": 2, "delayed-retry-max": 1}},
	} {
		p.Name = "p"
		if f.operator.SetPolicy(p) == nil {
			f.Errorf("a policy with %s was accepted", what)
		}
	}
}

func policyMaxLength(f *fixture) {
	f.queue("dead", nil)
	f.queue("q", routing.Table{"x-max-length": 4})
	f.govern("q", toDead(routing.Table{"max-length": 9}))
	f.fill("q", 0, 5)
	f.awaitReady("q", 4)
	f.govern("q", toDead(routing.Table{"max-length": 2}))
	f.awaitReady("q", 2)
	f.operator.ClearPolicy("q", false)
	f.fill("q", 5, 7)
	f.equal("kept", bodies(f.drain("q", 4)), numbers(3, 7))
	f.diedOf(&f.drain("dead", 3)[0], "maxlen")
}

func policyMaxLengthBytes(f *fixture) {
	f.govern("q", routing.Table{"max-length-bytes": 2500})
	f.queue("q", routing.Table{"x-max-length-bytes": 9000})
	for range 4 {
		f.must(f.publish("", true, broker.Message{Key: "q", Body: make([]byte, 1000)})[0])
	}
	f.awaitReady("q", 2)
}

func policyOverflow(f *fixture) {
	f.queue("q", routing.Table{"x-max-length": 2})
	f.govern("q", routing.Table{"overflow": "reject-publish"})
	taken := f.fillUntilRefused("q")
	// A quorum queue refuses only once it is over its limit.
	f.equal("it took enough", taken == 2 || taken > 2 && f.queueType == "quorum", true)
	f.equal("ready", f.stats("q").Ready, taken)
	f.operator.ClearPolicy("q", false)
	f.awaitReady("q", 2)
}

func policyOverflowAgainstArgument(f *fixture) {
	f.govern("drops", routing.Table{"overflow": "drop-head"})
	f.govern("refuses", routing.Table{"overflow": "reject-publish"})
	f.queue("drops", routing.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	f.queue("refuses", routing.Table{"x-max-length": 2, "x-overflow": "drop-head"})
	drops, refuses := "drops", "refuses"
	if f.queueType == "classic" { // Its argument wins.
		drops, refuses = refuses, drops
	}
	f.fillUntilRefused(refuses)
	f.fill(drops, 0, 9)
	f.equal("bodies", bodies(f.drain(drops, 2)), numbers(7, 9))
}

func policyMessageTTL(f *fixture) {
	f.queue("dead", nil)
	f.queue("q", routing.Table{"x-message-ttl": 3_600_000})
	f.fill("q", 0, 1)
	f.govern("q", toDead(routing.Table{"message-ttl": 1}))
	f.fill("q", 1, 2)
	r := f.reader(f.conn, "q")
	// The first came before the policy, so it is still there. No consumer runs, so the second expires.
	f.equal("the earlier message", string(r.get().Body), "0")
	d := f.drain("dead", 1)
	f.equal("the later message", bodies(d), numbers(1, 2))
	f.diedOf(&d[0], "expired")
}

// awaitGone polls in a way that is no use of the queue.
func (f *fixture) awaitGone(queue string) {
	f.Helper()
	f.eventually(queue+" has expired", func() bool {
		return broker.Is(f.conn.StatAll(f.ctx, nil, []string{queue}), broker.CodeNotFound)
	})
}

func policyExpires(f *fixture) {
	f.queue("used", nil)
	f.must(f.reader(f.conn, "used").Start(f.ctx, 1))
	f.queue("idle", routing.Table{"x-expires": 3_600_000})
	f.fill("idle", 0, 1)
	f.setPolicy(broker.Policy{Name: "p", Pattern: ".*", Definition: routing.Table{"expires": 300}})
	if f.queueType == "quorum" {
		f.eventually("it has expired, though it is declared all the time", func() bool {
			return broker.Is(errOf(f.conn.StatQueue(f.ctx, "idle")), broker.CodeNotFound)
		})
	}
	f.awaitGone("idle")
	f.equal("consumers", f.stats("used").Consumers, 1)
}

func policyDeadLetterAgainstArgument(f *fixture) {
	f.exchange("dlx", routing.Direct)
	f.queue("own", nil)
	f.bind("dlx", "own", "dead")
	f.queue("q", routing.Table{"x-dead-letter-exchange": "dlx"})
	f.govern("q", toDead(nil))
	f.fill("q", 0, 1)
	r := f.reader(f.conn, "q")
	r.settle(broker.Reject, r.get())
	// The exchange is the argument's, and the key the policy's.
	f.equal("the key", f.drain("own", 1)[0].Key, "dead")
}
