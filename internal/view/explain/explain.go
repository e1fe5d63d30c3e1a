// Package explain says where a message would go, and why it would miss the
// other subscriptions. It does no I/O.
package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Outcome is what becomes of a message at one entity.
type Outcome string

// The outcomes.
const (
	Delivered    Outcome = "delivered"
	Missed       Outcome = "missed"
	Forwarded    Outcome = "forwarded"
	DeadLettered Outcome = "dead-lettered"
	// Captured, Dropped and Refused are a topic's outcomes; a queue too can refuse a send.
	Captured Outcome = "captured"
	Dropped  Outcome = "dropped"
	Refused  Outcome = "refused"
)

// Verdict is one entity's answer to a message.
type Verdict struct {
	Ref     mapping.Ref
	Outcome Outcome
	// Reason is one line that is safe to print.
	Reason string
	// Copies is how many messages the entity gets. Rules with actions can make several.
	Copies int
	// OnReceipt says that a receiver decides, and not the broker.
	OnReceipt bool
	Rules     []RuleVerdict
	// Next is what happens where the message is forwarded to.
	Next []Verdict
}

// Result has a verdict for the queue, or for each subscription of the topic, that a message is sent to.
type Result []Verdict

// Message explains a send of m to the queue or topic called target. The layout
// is the broker's, or else that of [mapping.Expand].
func Message(definitions []mapping.Definition, layout routing.Layout, target string, m *broker.Message) (Result, error) {
	w := newWalker(definitions, layout)
	entrance, ok := w.entrances[target]
	if !ok {
		return nil, fmt.Errorf("there is no queue or topic %q", target)
	}
	if reason := refusal(entrance, m); reason != "" {
		return Result{{Ref: entrance.Ref, Outcome: Refused, Reason: reason}}, nil
	}
	return w.send(target, m), nil
}

// Reached lists the entities whose receivers get the message, once each.
func (r Result) Reached() []mapping.Ref {
	var refs []mapping.Ref
	for _, v := range r {
		if v.Outcome == Delivered {
			refs = append(refs, v.Ref)
		}
		refs = append(refs, Result(v.Next).Reached()...)
	}
	slices.SortFunc(refs, mapping.Ref.Compare)
	return slices.Compact(refs)
}

// String gives one line for each verdict, and is safe to print.
func (r Result) String() string {
	var b strings.Builder
	for _, v := range r {
		fmt.Fprintf(&b, "%v: %s: %s\n", v.Ref, v.Outcome, v.Reason)
		for line := range strings.Lines(Result(v.Next).String()) {
			b.WriteString("  " + line)
		}
	}
	return b.String()
}

func refusal(d mapping.Definition, m *broker.Message) string {
	switch s := d.Settings; {
	case s.Status == mapping.Disabled, s.Status == mapping.SendDisabled:
		return fmt.Sprintf("its status is %s", s.Status)
	case s.MaxMessageSize > 0 && wire.Size(m) > s.MaxMessageSize:
		return fmt.Sprintf("the message is over its limit of %d bytes", s.MaxMessageSize)
	case lacksSession(d, m):
		return noSession
	}
	return ""
}

const noSession = "it requires sessions, and the message has no session id"

func lacksSession(d mapping.Definition, m *broker.Message) bool {
	_, ok := wire.Text(m, filter.SessionID)
	return d.Settings.RequiresSession && !ok
}

// maxSends bounds the walk where relays multiply a message.
const maxSends = 1000

type walker struct {
	definitions   []mapping.Definition
	router        *routing.Router
	entrances     map[string]mapping.Definition
	subscriptions map[string][]mapping.Definition
	sends         int
}

func newWalker(definitions []mapping.Definition, layout routing.Layout) *walker {
	w := &walker{definitions: definitions, router: routing.New(), entrances: map[string]mapping.Definition{}, subscriptions: map[string][]mapping.Definition{}}
	for _, d := range definitions {
		if d.Kind != mapping.KindSubscription {
			w.entrances[d.Name] = d
			continue
		}
		w.subscriptions[d.Topic] = append(w.subscriptions[d.Topic], d)
		if _, ok := w.entrances[d.Topic]; !ok {
			w.entrances[d.Topic] = mapping.Topic{Name: d.Topic}.Definition()
		}
	}
	// What the router refuses, such as a plugin's exchange, is no part of an entity.
	for _, exchange := range layout.Exchanges {
		_ = w.router.AddExchange(exchange)
	}
	for _, queue := range layout.Queues {
		_ = w.router.AddQueue(queue)
	}
	for _, binding := range layout.Bindings {
		_ = w.router.AddBinding(binding)
	}
	return w
}

// journey is one publish, in which the broker passes each exchange once.
type journey struct {
	message           *broker.Message
	queues, exchanges map[string]bool
	explained         map[string]bool
}

func (w *walker) send(target string, m *broker.Message) []Verdict {
	if w.sends++; w.sends > maxSends {
		return nil
	}
	j := journey{m, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	trace, _ := w.router.Explain(target, m.Key, m.Headers) // A missing exchange routes nowhere.
	for _, queue := range trace.Queues {
		j.queues[queue] = true
	}
	for _, hop := range trace.Hops {
		j.exchanges[hop.Exchange] = true
	}
	return w.enter(j, target)
}

func (j journey) reaches(d mapping.Definition) bool {
	passes := func(role naming.Role) bool { return j.exchanges[naming.Helper{Role: role, Owner: d.Queue()}.String()] }
	return j.queues[d.Queue()] || passes(naming.RoleForward) || passes(naming.RolePartition)
}

func (w *walker) enter(j journey, name string) []Verdict {
	entrance, ok := w.entrances[name]
	if !ok {
		return nil
	}
	if j.explained[name] {
		return []Verdict{{Ref: entrance.Ref, Outcome: Missed, Reason: "it has the message by another way, and takes one copy only"}}
	}
	j.explained[name] = true
	if entrance.Kind == mapping.KindQueue {
		return []Verdict{w.judge(j, entrance)}
	}
	var verdicts []Verdict
	taken := false
	for _, d := range w.subscriptions[name] {
		v := w.judge(j, d)
		verdicts, taken = append(verdicts, v), taken || v.Outcome != Missed
	}
	switch {
	case taken:
		return verdicts
	case entrance.Settings.CaptureUnrouted && len(j.explained) == 1: // Capture is the sender's work.
		return append(verdicts, Verdict{Ref: entrance.Ref, Outcome: Captured, Copies: 1, Reason: "no subscription takes it, so the topic keeps it as a dead letter"})
	}
	return append(verdicts, Verdict{Ref: entrance.Ref, Outcome: Dropped, Reason: "no subscription takes it"})
}

func (w *walker) judge(j journey, d mapping.Definition) Verdict {
	v := Verdict{Ref: d.Ref, Outcome: Missed, Reason: "a queue takes every message"}
	selection := selection{copies: []*broker.Message{j.message}}
	if d.Kind == mapping.KindSubscription {
		selection = selectBy(d.Rules, j.message)
		v.Rules, v.Reason = selection.rules, selection.reason()
	}
	routed, selected := j.reaches(d), len(selection.copies) > 0
	v.OnReceipt = routed && d.EvaluatesOnReceipt()
	switch {
	case !routed && selected:
		v.Reason += ", but the broker has no way there: an exchange, binding or queue is missing"
		return v
	case !routed:
		return v
	case !v.OnReceipt && !selected:
		v.Reason += ", but a stray binding lets it in"
		selection.copies = []*broker.Message{j.message}
	case !selected && selection.failed && !d.Settings.DropOnRuleError:
		v.Outcome = DeadLettered
		return v
	case !selected:
		return v
	}

	v.Outcome, v.Copies = Delivered, len(selection.copies)
	switch target := d.Settings.ForwardTo; {
	case target != "":
		v.Outcome = Forwarded
		v.Reason += fmt.Sprintf("; it forwards to %q", target)
		if !v.OnReceipt {
			v.Next = w.enter(j, target)
			break
		}
		for _, m := range selection.copies {
			if admission.IsOnCircle(d, w.definitions) {
				next := admission.Hop(m, m.Sequence)
				if next == nil {
					v.Outcome = DeadLettered
					v.Reason += fmt.Sprintf(", but it has had %d hops along a circle, which is the limit", admission.MaxHops)
					break
				}
				m = new(next.ForExchange())
			}
			v.Next = append(v.Next, w.send(target, m)...)
		}
	case lacksSession(d, selection.copies[0]):
		v.Outcome, v.Reason = DeadLettered, noSession
	}
	return v
}
