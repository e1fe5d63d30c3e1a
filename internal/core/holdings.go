package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	// quorumTickWait outlasts the 5 s after which a quorum queue next reports its totals.
	quorumTickWait = 7 * time.Second
	// getTimeout is how long a queue has to prove that it is empty.
	getTimeout = 10 * time.Second
)

// Holdings is what deleting an entity would destroy or cut off. Locked and
// Consumers cover all of its queues, those of dead letters included.
type Holdings struct {
	Counts
	// States counts the sessions that have a state.
	States int
	// Outgoing counts the messages that a quorum queue keeps for its dead-letter exchange.
	Outgoing int
	// MayHideLocks says that a quorum queue has consumers. It tells only some seconds later what they hold.
	MayHideLocks bool
	// Subscriptions counts those that would go with a topic. Only [Bus.DeleteUnless] sets it.
	Subscriptions int
	// Doubt says why some figures are unknown, if any are.
	Doubt string
}

// Messages counts all but the dead letters that no receiver holds.
func (h Holdings) Messages() int { return h.Ready + h.Locked + h.Deferred + h.Scheduled + h.Outgoing }

// InUse reports whether a receiver was seen.
func (h Holdings) InUse() bool { return h.Consumers+h.Locked > 0 }

// HasContent reports whether a message or a session's state was seen.
func (h Holdings) HasContent() bool { return h.Messages()+h.Dead+h.States > 0 }

// IsVacant reports whether the entity is known to be empty and unused.
func (h Holdings) IsVacant() bool { return !h.HasContent() && !h.InUse() && h.Doubt == "" }

// Holdings says what each entity holds, for a plan. It takes no message. To act on it, use [Bus.DeleteUnless].
func (b *Bus) Holdings(ctx context.Context, entities []Entity) ([]Holdings, error) {
	if err := b.Check(ctx); err != nil {
		return nil, err
	}
	holdings, _, err := b.weigh(ctx, entities, false)
	return holdings, b.explain(countingSubject, err)
}

// DeleteUnless is [Bus.Delete] after a last and thorough look, which keep may
// answer by sparing the entity. What a topic's subscriptions hold counts as the topic's.
func (b *Bus) DeleteUnless(ctx context.Context, e Entity, keep func(Holdings) bool) (holds Holdings, kept bool, err error) {
	err = b.change(ctx, e.Ref, func(ctx context.Context) error {
		entities, err := b.goingWith(ctx, e)
		if err != nil {
			return err
		}
		look := func(prove bool) (mayStrand bool, err error) {
			all, mayStrand, err := b.weigh(ctx, entities, prove)
			if err == nil {
				holds = sum(all)
				holds.Subscriptions = len(entities) - 1
				kept = keep(holds)
			}
			return mayStrand, err
		}
		// No look sees all queues at one moment, so a message on its way from one to another can escape the first.
		mayStrand, err := look(false)
		if err != nil || kept {
			return err
		}
		// Waiting is of no use if the caller would not spare a stranded message.
		if _, lags := b.inspector.(totaler); lags && mayStrand && keep(Holdings{Outgoing: 1}) {
			if err := b.pause(ctx, quorumTickWait); err != nil {
				return err
			}
		}
		if _, err := look(true); err != nil || kept {
			return err
		}
		return b.delete(ctx, e.Ref)
	})
	return holds, kept, err
}

// goingWith lists e, as it is now, and then the subscriptions that would be deleted with it.
func (b *Bus) goingWith(ctx context.Context, e Entity) ([]Entity, error) {
	if stored := b.catalog.stored(e.Ref); stored != nil {
		e = stored.Entity
	}
	entities := []Entity{e}
	if e.Kind != mapping.KindTopic {
		return entities, nil
	}
	layout, err := b.inspector.Layout(ctx)
	if err != nil && !errors.Is(err, broker.ErrNoManagement) { // Without a listing, only recorded ones are deleted.
		return nil, err
	}
	for _, other := range slices.Concat(b.entitiesIn(layout), b.Recorded()) {
		if other.Topic == e.Name && !slices.ContainsFunc(entities, func(e Entity) bool { return e.Ref == other.Ref }) {
			entities = append(entities, other)
		}
	}
	return entities, nil
}

func sum(all []Holdings) (total Holdings) {
	for _, h := range all {
		total = Holdings{
			Counts: Counts{
				Ready: total.Ready + h.Ready, Locked: total.Locked + h.Locked, Deferred: total.Deferred + h.Deferred,
				Scheduled: total.Scheduled + h.Scheduled, Dead: total.Dead + h.Dead, Consumers: total.Consumers + h.Consumers,
				Bytes: total.Bytes + h.Bytes, Unknown: total.Unknown | h.Unknown,
			},
			States: total.States + h.States, Outgoing: total.Outgoing + h.Outgoing,
			MayHideLocks: total.MayHideLocks || h.MayHideLocks, Doubt: cmp.Or(total.Doubt, h.Doubt),
		}
	}
	return total
}

// weigh looks at every queue of the entities. With prove, each quorum queue that
// seems empty must show that it is. It also reports whether an expired message could be stranded.
func (b *Bus) weigh(ctx context.Context, entities []Entity, prove bool) (holdings []Holdings, mayStrand bool, err error) {
	queues, listed, err := b.queuesOf(ctx, entities)
	if err != nil {
		return nil, false, err
	}
	tallies := newTallies(entities)
	relevant := tallies.relevant(queues)
	if listed {
		if err := b.readTotals(ctx, relevant); err != nil {
			return nil, false, err
		}
	}
	for _, stage := range tallies.inOrderOfFlow(relevant) {
		if err := inParallel(ctx, stage, func(ctx context.Context, queue *broker.QueueInfo) error {
			return b.examine(ctx, queue, listed, prove)
		}); err != nil {
			return nil, false, err
		}
	}
	for _, queue := range relevant {
		tallies.of(queue.Name).hold(queue)
	}
	if !listed {
		tallies.lackSessions(entities)
		for i, e := range entities {
			if e.Settings.RequiresSession {
				tallies.holdings[i].Doubt = "only the management API lists its sessions"
			}
		}
	}
	return tallies.holdings, listed && tallies.mayStrand(relevant, func(queue string) []routing.Binding {
		bindings, _ := b.inspector.Bindings(ctx, queue) // With none, it may.
		return bindings
	}), nil
}

// inOrderOfFlow groups queues so that messages pass from earlier groups to later
// ones. Looked at in that order, one that moves meanwhile is met again, and not missed.
func (t *tallies) inOrderOfFlow(queues []*broker.QueueInfo) (stages [][]*broker.QueueInfo) {
	byRank := map[int][]*broker.QueueInfo{}
	for _, queue := range queues {
		rank := 1
		switch h, isHelper := naming.ParseHelper(queue.Name); {
		case h.Role == naming.RoleSchedule, h.Role == naming.RoleRetry:
			rung, _ := strconv.Atoi(h.Detail)
			rank = -rung
		case t.of(queue.Name).figure == CountDead:
			rank = 2
		case !isHelper:
			rank = 0
		}
		byRank[rank] = append(byRank[rank], queue)
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		stages = append(stages, byRank[rank])
	}
	return stages
}

// mayStrand reports whether a quorum queue's expired messages may lead nowhere,
// in which case it keeps them where AMQP does not count them.
func (t *tallies) mayStrand(queues []*broker.QueueInfo, bindingsTo func(queue string) []routing.Binding) bool {
	exists, deadExchanges := map[string]bool{}, map[string]bool{}
	for _, queue := range queues {
		exists[queue.Name] = true
	}
	for _, queue := range queues {
		if !isQuorum(queue.Queue) || queue.Arguments["x-dead-letter-strategy"] != "at-least-once" {
			continue
		}
		h, _ := naming.ParseHelper(queue.Name)
		if h.Role != naming.RoleSchedule && h.Role != naming.RoleRetry {
			exchange, _ := queue.Arguments["x-dead-letter-exchange"].(string)
			deadExchanges[exchange] = true
		} else if h.Role == naming.RoleRetry && !exists[h.Owner] {
			return true
		}
	}
	for exchange := range deadExchanges {
		owner, ok := naming.ParseDeadLetterExchange(exchange)
		if !ok || !slices.ContainsFunc(bindingsTo(naming.DeadLetterQueue(owner)), func(b routing.Binding) bool { return b.Source == exchange }) {
			return true
		}
	}
	return false
}

// examine brings a queue's figures up to this moment, and marks those unknown for which it cannot.
func (b *Bus) examine(ctx context.Context, queue *broker.QueueInfo, listed, prove bool) error {
	inTotals := queue.Ready
	answered, err := b.restat(ctx, queue, listed)
	if answered && !listed && queue.Unknown&broker.FigureUnacked != 0 {
		// Nobody consumes from a delay queue, and a quorum queue counts all who hold a message as consumers.
		if queue.Arguments == nil || b.isDeclaredQuorum(ctx, queue) {
			queue.Unknown &^= broker.FigureUnacked
		} else {
			queue.Arguments = nil
		}
	}
	if answered && prove && isQuorum(queue.Queue) && queue.Ready+queue.Consumers == 0 {
		answered, err = b.proveEmpty(ctx, queue, listed)
	}
	if !answered {
		queue.Unknown = broker.AllFigures
	} else if !isQuorum(queue.Queue) {
		queue.Ready = max(queue.Ready, inTotals) // A get may have taken it since the totals were read.
	}
	return err
}

// isDeclaredQuorum finds by AMQP alone whether an existing queue is the quorum
// queue that relbus would declare: a declaration fails unless the arguments are the same.
func (b *Bus) isDeclaredQuorum(ctx context.Context, queue *broker.QueueInfo) bool {
	return isQuorum(queue.Queue) && b.control.do(ctx, func(conn broker.Conn) error {
		_, err := conn.DeclareQueue(ctx, queue.Queue)
		return err
	}) == nil
}

// proveEmpty tries a get, since a quorum queue with no leader answers a passive
// declare with zeros at once, but cannot answer a get. It then asks for the consumers again.
func (b *Bus) proveEmpty(ctx context.Context, queue *broker.QueueInfo, listed bool) (answered bool, err error) {
	if queue.Arguments["x-single-active-consumer"] == true {
		return true, nil // It refuses a get. The management API has not called it down.
	}
	getting, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	c, err := b.openCursor(getting, queue.Name)
	if err != nil {
		return false, ctx.Err()
	}
	found, err := c.take(getting, 1)
	c.keepAll(ctx, found)
	c.close(ctx)
	switch {
	case len(found) > 0:
		queue.Ready = len(found)
		return true, nil
	case err != nil && !isMissing(err):
		return false, ctx.Err()
	}
	return b.restat(ctx, queue, listed)
}

// hold is add for Holdings.
func (t tally) hold(queue *broker.QueueInfo) {
	h := t.to
	if t.figure == 0 { // The queue exists only while its session has a state.
		h.States++
		return
	}
	t.live = true
	t.add(queue)
	h.Outgoing += queue.Outgoing
	h.MayHideLocks = h.MayHideLocks || isQuorum(queue.Queue) && queue.Consumers > 0
	switch {
	case queue.Unknown&(broker.FigureReady|broker.FigureConsumers) != 0:
		h.Doubt = fmt.Sprintf("queue %q does not answer, or the user may not read it", queue.Name)
	case queue.Unknown&broker.FigureUnacked != 0:
		h.Doubt = cmp.Or(h.Doubt, fmt.Sprintf("only the management API shows the locked messages of queue %q", queue.Name))
	}
}
