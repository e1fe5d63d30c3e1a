package memory

import (
	"cmp"
	"context"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// policy is a checked broker.Policy. It never changes once it is stored.
type policy struct {
	broker.Policy
	pattern *regexp.Regexp
}

// policyKey is a key of a policy's definition that the offline broker acts on.
type policyKey struct {
	// kinds are the queue types that support the key. A queue of another type ignores the whole policy.
	kinds []string
	parse func(value any) (parsed any, want string)
	// operator says whether an operator policy may have the key.
	operator bool
}

var policyKeys = map[string]policyKey{
	"expires":                 {workQueues, between(1, maxTTLMillis), true},
	"message-ttl":             {workQueues, between(0, maxTTLMillis), true},
	"max-length":              {workQueues, between(0, unlimited), true},
	"max-length-bytes":        {anyQueue, between(0, unlimited), true},
	"overflow":                {workQueues, oneOf(dropHead, rejectPublish, rejectPublishDLX), true},
	"delivery-limit":          {quorumOnly, between(math.MinInt64, unlimited), true},
	"dead-letter-exchange":    {workQueues, ofType[string], false},
	"dead-letter-routing-key": {workQueues, ofType[string], false},
	"dead-letter-strategy":    {quorumOnly, oneOf("at-most-once", "at-least-once"), false},
	// Only a quorum queue acts on these, but they keep no other type from a policy.
	"delayed-retry-type": {anyQueue, oneOf(delayNone, delayAll, delayFailed, delayReturned), true},
	"delayed-retry-min":  {anyQueue, between(1, maxTTLMillis), true},
	"delayed-retry-max":  {anyQueue, between(1, maxTTLMillis), true},
}

// applyTo gives the queue types that each value of broker.Policy.ApplyTo stands for.
var applyTo = map[string][]string{
	"all": anyQueue, "queues": anyQueue, "exchanges": nil,
	"classic_queues": {classicQueue}, "quorum_queues": quorumOnly, "streams": streamOnly,
}

// SetPolicy adds a policy, or replaces the one of the same name and kind. It
// holds at once, for existing and for later queues. An empty ApplyTo means "all".
// A key that the offline broker does not model is refused.
func (b *Broker) SetPolicy(p broker.Policy) error {
	b.mu.Lock()
	defer b.unlock()
	checked, err := checkPolicy(p, b.mode.Version)
	if err != nil {
		return err
	}
	b.removePolicy(p.Name, p.Operator)
	b.policies = append(b.policies, checked)
	slices.SortFunc(b.policies, func(x, y *policy) int { return cmp.Compare(x.Name, y.Name) })
	b.applyPolicies()
	return nil
}

// ClearPolicy removes a policy, or an operator policy, if it exists.
func (b *Broker) ClearPolicy(name string, operator bool) {
	b.mu.Lock()
	defer b.unlock()
	b.removePolicy(name, operator)
	b.applyPolicies()
}

func (b *Broker) removePolicy(name string, operator bool) {
	b.policies = slices.DeleteFunc(b.policies, func(p *policy) bool { return p.Name == name && p.Operator == operator })
}

func checkPolicy(p broker.Policy, version broker.Version) (*policy, error) {
	invalid := func(format string, args ...any) (*policy, error) {
		return nil, refuse(broker.CodePrecondition, "invalid policy %q: "+format, append([]any{p.Name}, args...)...)
	}
	if p.Name == "" || len(p.Definition) == 0 {
		return invalid("it needs a name and at least one key")
	}
	p.ApplyTo = cmp.Or(p.ApplyTo, "all")
	if _, ok := applyTo[p.ApplyTo]; !ok {
		return invalid("it must apply to one of %q, not to %q", slices.Sorted(maps.Keys(applyTo)), p.ApplyTo)
	}
	pattern, err := regexp.Compile(p.Pattern)
	if err != nil {
		return invalid("the offline broker needs a pattern in Go's syntax: %v", err)
	}
	definition := routing.Table{}
	for name, value := range p.Definition {
		key, modelled := policyKeys[name]
		switch {
		case !modelled:
			return invalid("the offline broker does not model the key %q; use RabbitMQ", name)
		case strings.HasPrefix(name, "delayed-retry-") && !version.AtLeast(versionDelayedRetryPolicy):
			return invalid("the key %q needs RabbitMQ %v, and the mode is %v", name, versionDelayedRetryPolicy, version)
		case p.Operator && !key.operator:
			return invalid("an operator policy cannot have the key %q", name)
		}
		parsed, want := key.parse(value)
		if want != "" {
			return invalid("%q must be %s", name, want)
		}
		definition[name] = parsed
	}
	low, hasLow := definition["delayed-retry-min"].(int64)
	if !hasLow && valueOr(definition["delayed-retry-type"], delayNone) != delayNone || valueOr(definition["delayed-retry-max"], low) < low {
		return invalid(`a delayed retry needs a "delayed-retry-min" that is not above its "delayed-retry-max"`)
	}
	p.Definition = definition
	return &policy{p, pattern}, nil
}

func (p *policy) matches(q *queue) bool {
	for name := range p.Definition {
		if !slices.Contains(policyKeys[name].kinds, q.kind) {
			return false
		}
	}
	return slices.Contains(applyTo[p.ApplyTo], q.kind) && p.pattern.MatchString(q.name)
}

// match finds what governs a queue. Among policies of equal priority, where
// RabbitMQ promises nothing, it takes the first by name.
func (b *Broker) match(q *queue) (g governors) {
	for _, p := range b.policies {
		best := &g.policy
		if p.Operator {
			best = &g.operator
		}
		if p.matches(q) && (best.Name == "" || p.Priority > best.Priority) {
			*best = p.Policy
		}
	}
	return g
}

func (b *Broker) applyPolicies() {
	// In order of name, so that dead letters from several queues arrive alike on every run.
	for _, name := range slices.Sorted(maps.Keys(b.queues)) {
		q := b.queues[name]
		q.tick() // What was due falls under the old settings.
		b.forwardDead()
		if g := b.match(q); !q.deleted && !reflect.DeepEqual(g, q.governors) {
			q.govern(g)
		}
	}
}

// govern puts a queue under policies. As on RabbitMQ, that starts its idle time
// anew, and messages that it already has keep their time to live.
func (q *queue) govern(g governors) {
	q.governors = g
	q.resolve(g.definition())
	q.refusing = q.refusing && q.overflow != dropHead
	q.renew()
	if q.keepsDead {
		q.retryDead()
	} else {
		q.outbox = outbox{}
	}
	q.advance()
}

// governors are the policies that a queue is under. One that is absent is the zero value.
type governors struct{ policy, operator broker.Policy }

// definition is what the two say together, or nil: the stricter of two limits, or else the operator's word.
func (g *governors) definition() routing.Table {
	if g.policy.Definition == nil {
		return maps.Clone(g.operator.Definition)
	}
	definition := maps.Clone(g.policy.Definition)
	for name, value := range g.operator.Definition {
		if name == "delayed-retry-min" { // Here the longer is the stricter.
			definition[name] = max(value.(int64), valueOr[int64](definition[name], 0))
		} else {
			definition[name] = merge(value, definition[name])
		}
	}
	return definition
}

// merge gives the stricter of two limits, of which a negative one means no
// limit. Of other values it gives the first that is not nil.
func merge(first, second any) any {
	a, firstIsLimit := first.(int64)
	b, secondIsLimit := second.(int64)
	switch {
	case first == nil:
		return second
	case !firstIsLimit || !secondIsLimit:
		return first
	case a < 0 || b < 0:
		return max(a, b)
	}
	return min(a, b)
}

// Policies implements broker.Inspector.
func (b *Broker) Policies(ctx context.Context) ([]broker.Policy, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.unlock()
	var listed []broker.Policy
	for _, operator := range []bool{false, true} {
		for _, p := range b.policies {
			if p.Operator == operator {
				own := p.Policy
				own.Definition = maps.Clone(p.Definition)
				listed = append(listed, own)
			}
		}
	}
	return listed, nil
}

// QueuePolicy implements broker.Inspector.
func (b *Broker) QueuePolicy(ctx context.Context, queue string) (broker.QueuePolicy, error) {
	if err := ctx.Err(); err != nil {
		return broker.QueuePolicy{}, err
	}
	b.mu.Lock()
	defer b.unlock()
	declared, exists := b.router.Queue(queue)
	if !exists {
		return broker.QueuePolicy{}, noQueue(queue)
	}
	q := b.queues[queue]
	return broker.QueuePolicy{
		Queue: q.describe(declared), Policy: q.governors.policy.Name, OperatorPolicy: q.governors.operator.Name,
		Definition: q.governors.definition(),
	}, nil
}
