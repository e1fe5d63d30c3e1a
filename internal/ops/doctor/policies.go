package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	exemptAdvice    = "Exempt relbus.* and the dead-letter queues from it:"
	narrowAdvice    = "Narrow the policy's pattern, or give these queues a policy of higher priority without that key."
	redeclareAdvice = "Arguments cannot change: save the messages, delete the queue, and let `relbus verify --repair` declare it again."
	lacksExchange   = "can drop messages, for lack of a dead-letter exchange,"
)

// droppingKeys make a queue let go of messages, as policy or as argument.
var droppingKeys = slices.Concat(timeKeys, lengthKeys, []string{policy.DeliveryLimit})

// finding is one cause of harm, which many queues may share.
type finding struct{ cause, advice, command string }

// audit gathers what policies and arguments do to the queues. It does no I/O.
type audit struct {
	vhost    string
	version  broker.Version
	policies []broker.Policy
	// existing has the queues of each finding, and future the first that may come to share it.
	existing map[finding][]string
	future   map[finding]string
	// rejecting has the policies that put reject-publish on a schedule's sink, by title.
	rejecting map[string]bool
	commands  map[string]string
}

func checkPolicies(ctx context.Context, x *examination, queues []queueRow, policies []broker.Policy, listErr error) {
	if listErr != nil {
		x.add(stepPolicies, Warning, "only the queues that exist are checked, since the policies cannot be listed: "+listErr.Error(),
			"Let the user read the management API's /api/policies and /api/operator-policies.")
	}
	a := newAudit(x.endpoint.VHost, x.version, policies)
	entityQueues := a.addExisting(queues)
	if len(policies) > 0 {
		exchanges, err := listEntityExchanges(ctx, x)
		if err != nil {
			x.cannotTell(stepPolicies, err)
		}
		unsure := a.addFuture(futureQueues(exchanges, entityQueues, x.endpoint.QueueType, !x.endpoint.NoStreams))
		x.checks[stepPolicies] = append(x.checks[stepPolicies], unsure...)
	}
	x.checks[stepPolicies] = append(x.checks[stepPolicies], a.checks()...)
	if len(x.checks[stepPolicies]) == 0 {
		x.add(stepPolicies, OK, "no policy or argument can drop dead messages, or harm relbus's own queues", "")
	}
}

func newAudit(vhost string, version broker.Version, policies []broker.Policy) *audit {
	return &audit{
		vhost: vhost, version: version, policies: policies,
		existing: map[finding][]string{}, future: map[finding]string{}, rejecting: map[string]bool{}, commands: map[string]string{},
	}
}

// addExisting goes by the policies that the broker has put each queue under. It returns the queues that are entities'.
func (a *audit) addExisting(rows []queueRow) (entityQueues []string) {
	exists, m := map[string]bool{}, policy.NewMatcher(a.policies, a.version)
	for _, row := range rows {
		exists[row.Name] = true
	}
	for _, row := range rows {
		queue, governing, role := row.queue(), row.policies(a.policies), roleOf(row.Name)
		// RabbitMQ 3 names a queue's operator policy only among its statistics, which may be late or off.
		if row.OperatorPolicy == "" && !a.version.AtLeast(broker.Version{4}) {
			governing = append(governing, slices.DeleteFunc(m.Governing(row.Name, typeOf(queue)), func(p broker.Policy) bool { return !p.Operator })...)
		}
		found := a.policyHarms(queue, governing)
		switch {
		case slices.Contains(deadRoles, role):
			found = append(found, a.argumentHarms(queue, governing, dropsDeadMessages)...)
		case role == "" && exists[naming.DeadLetterQueue(row.Name)]:
			entityQueues = append(entityQueues, row.Name)
			found = append(found, a.entityHarms(queue, governing)...)
		}
		for _, f := range found {
			a.existing[f] = append(a.existing[f], row.Name)
		}
	}
	return entityQueues
}

// addFuture goes by the policies' patterns. It returns a warning for each pattern
// that it cannot try, if that policy would do harm were it to match everything.
func (a *audit) addFuture(queues []routing.Queue) (unsure []Check) {
	m := policy.NewMatcher(a.policies, a.version)
	for _, queue := range queues {
		for _, f := range a.policyHarms(queue, m.Governing(queue.Name, typeOf(queue))) {
			a.future[f] = cmp.Or(a.future[f], queue.Name)
		}
	}
	for p, reason := range m.Untried() {
		assumed := slices.Clone(a.policies)
		for i := range assumed {
			if title(assumed[i]) == title(p) {
				assumed[i].Pattern = ""
			}
		}
		if a.wouldHarm(policy.NewMatcher(assumed, a.version), p, queues) {
			unsure = append(unsure, Check{
				Step: stepPolicies, Status: Warning, Advice: "To be safe, exempt them from it:", Command: a.exemption(p),
				Detail: fmt.Sprintf("it is unknown whether %s, with the pattern %s, would match relbus.* or a dead-letter queue: %v", title(p), p.Pattern, reason),
			})
		}
	}
	return unsure
}

func (a *audit) wouldHarm(m policy.Matcher, p broker.Policy, queues []routing.Queue) bool {
	scratch := newAudit(a.vhost, a.version, a.policies)
	return slices.ContainsFunc(queues, func(queue routing.Queue) bool {
		governs := slices.ContainsFunc(m.Governing(queue.Name, typeOf(queue)), func(other broker.Policy) bool { return title(other) == title(p) })
		return governs && len(scratch.policyHarms(queue, []broker.Policy{p})) > 0
	})
}

// policyHarms lists what policies do to one of the queues that an exemption covers.
func (a *audit) policyHarms(queue routing.Queue, governing []broker.Policy) (found []finding) {
	role := roleOf(queue.Name)
	for _, p := range governing {
		if role == roleSink && p.Definition[policy.Overflow] == "reject-publish" {
			a.rejecting[title(p)] = true
		}
		for _, h := range harms {
			if slices.Contains(h.roles, role) {
				for _, cause := range a.causes(queue, p, governing, h.keys, h.effect) {
					found = append(found, finding{cause, exemptAdvice, a.exemption(p)})
				}
			}
		}
	}
	return found
}

// entityHarms lists what makes an entity's own queue lose messages. No exemption
// covers that queue, since an operator's limits are usually meant for it.
func (a *audit) entityHarms(queue routing.Queue, governing []broker.Policy) (found []finding) {
	keys, effect := []string{policy.Overflow}, weakensOverflow
	if queue.Arguments["x-dead-letter-exchange"] == nil && !slices.ContainsFunc(governing, has("dead-letter-exchange")) {
		keys, effect = droppingKeys, lacksExchange
		found = a.argumentHarms(queue, governing, effect)
	}
	for _, p := range governing {
		for _, cause := range a.causes(queue, p, governing, keys, effect) {
			found = append(found, finding{cause: cause, advice: narrowAdvice})
		}
	}
	return found
}

// causes words each of keys by which p harms the queue.
func (a *audit) causes(queue routing.Queue, p broker.Policy, governing []broker.Policy, keys []string, effect string) (causes []string) {
	for _, key := range keys {
		// Of two limits the lower holds, so each does harm by itself. But an operator policy's overflow replaces the other's.
		overruled := key == policy.Overflow && !p.Operator && slices.ContainsFunc(governing, func(other broker.Policy) bool {
			return other.Operator && has(key)(other) && !bites(key, queue, other.Definition, a.version)
		})
		if !overruled && bites(key, queue, p.Definition, a.version) {
			causes = append(causes, fmt.Sprintf("%s=%v of %s %s", key, p.Definition[key], title(p), effect))
		}
	}
	return causes
}

// argumentHarms lists the ways in which a queue lets go of messages with no policy's help.
func (a *audit) argumentHarms(queue routing.Queue, governing []broker.Policy, effect string) (found []finding) {
	for _, key := range droppingKeys {
		if value := queue.Arguments["x-"+key]; bites(key, queue, routing.Table{key: value}, a.version) {
			found = append(found, finding{cause: fmt.Sprintf("the argument x-%s=%v %s", key, value, effect), advice: redeclareAdvice})
		}
	}
	hasLimit := queue.Arguments["x-delivery-limit"] != nil || slices.ContainsFunc(governing, has(policy.DeliveryLimit))
	if typeOf(queue) == "quorum" && a.version.AtLeast(broker.Version{4}) && !hasLimit {
		found = append(found, finding{
			cause:  fmt.Sprintf("RabbitMQ 4's default delivery limit of %d %s", policy.DefaultDeliveryLimit, effect),
			advice: "Each look by another tool counts as a delivery. Give these queues a policy with delivery-limit 1000000000.",
		})
	}
	return found
}

// exemption words the command once for each policy, so that its findings share it.
func (a *audit) exemption(p broker.Policy) string {
	if a.commands[title(p)] == "" {
		a.commands[title(p)] = policy.Exemption(a.vhost, p, a.policies)
	}
	return a.commands[title(p)]
}

// checks puts the findings that have one way out next to each other.
func (a *audit) checks() (checks []Check) {
	places := map[finding]string{}
	for f, queue := range a.future {
		places[f] = fmt.Sprintf("queues to come, such as %q", queue)
	}
	for f, queues := range a.existing {
		places[f] = some(queues)
	}
	for _, f := range slices.SortedFunc(maps.Keys(places), func(f, g finding) int {
		return cmp.Or(cmp.Compare(f.command, g.command), cmp.Compare(f.advice, g.advice), cmp.Compare(f.cause, g.cause))
	}) {
		checks = append(checks, Check{Step: stepPolicies, Status: Warning, Detail: f.cause + " in " + places[f], Advice: f.advice, Command: f.command})
	}
	for _, name := range slices.Sorted(maps.Keys(a.rejecting)) {
		if needsNoExemption := a.commands[name] == ""; needsNoExemption {
			checks = append(checks, Check{Step: stepPolicies, Status: OK, Detail: "overflow=reject-publish of " + name +
				" is harmless to this release, though it stalls the schedules of programs built with the first"})
		}
	}
	return checks
}

// title names a policy. A policy and an operator policy can share a name.
func title(p broker.Policy) string {
	if p.Operator {
		return fmt.Sprintf("operator policy %q", p.Name)
	}
	return fmt.Sprintf("policy %q", p.Name)
}

func has(key string) func(broker.Policy) bool {
	return func(p broker.Policy) bool { return p.Definition[key] != nil }
}

func typeOf(queue routing.Queue) string {
	queueType, _ := queue.Arguments["x-queue-type"].(string)
	return queueType
}
