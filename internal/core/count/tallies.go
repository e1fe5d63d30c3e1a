package count

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// tallies says which count each queue adds to.
type tallies struct {
	holdings                         []Holdings
	byQueue, byDeadQueue, byExchange map[string]*Holdings
	// withSessions has the own queues of the entities that require sessions.
	withSessions map[string]bool
}

type tally struct {
	// to is nil for a queue that keeps nothing of the entities.
	to *Holdings
	// figure is what the queue's waiting messages count as. It is 0 for a session's state.
	figure Figures
	// live says that the queue's consumers are the entity's receivers.
	live bool
	// isKept says that a keeper of sessions holds the queue's messages unacked, whether or not a receiver has them.
	isKept bool
}

func newTallies(entities []catalog.Entity) *tallies {
	t := &tallies{
		holdings: make([]Holdings, len(entities)),
		byQueue:  map[string]*Holdings{}, byDeadQueue: map[string]*Holdings{}, byExchange: map[string]*Holdings{}, withSessions: map[string]bool{},
	}
	for i, e := range entities {
		if e.Kind != mapping.KindTopic {
			t.byQueue[e.Queue()], t.byDeadQueue[names.DeadQueue(e.Ref)] = &t.holdings[i], &t.holdings[i]
			t.withSessions[e.Queue()] = e.Settings.RequiresSession
		}
		if e.Kind != mapping.KindSubscription {
			t.byExchange[e.Name] = &t.holdings[i]
		}
	}
	return t
}

// relevant picks the queues that keep something of the entities.
func (t *tallies) relevant(queues []broker.QueueInfo) (picked []*broker.QueueInfo) {
	for i := range queues {
		if t.of(queues[i].Name).to != nil {
			picked = append(picked, &queues[i])
		}
	}
	return picked
}

func (t *tallies) of(queue string) tally {
	var found tally
	switch h, _ := naming.ParseHelper(queue); {
	case t.byQueue[queue] != nil:
		found = tally{t.byQueue[queue], Ready, true, t.withSessions[queue]}
	case t.byDeadQueue[queue] != nil:
		found = tally{to: t.byDeadQueue[queue], figure: Dead}
	case h.Role == naming.RoleSession && h.Detail == "":
		found = tally{to: served(h, t.byQueue), figure: Ready, isKept: true}
	case h.Role == naming.RolePartition, h.Role == naming.RoleSession, h.Role == naming.RoleRetry && h.Detail != names.Sink:
		found = tally{to: served(h, t.byQueue), figure: Ready, live: h.Role != naming.RoleRetry}
	case h.Role == naming.RoleDeferred:
		if found = (tally{to: served(h, t.byQueue), figure: Deferred}); found.to == nil {
			found = tally{to: served(h, t.byDeadQueue), figure: Dead}
		}
	case h.Role == naming.RoleSchedule && h.Detail != names.Sink:
		found = tally{to: served(h, t.byExchange), figure: Scheduled}
	case h.Role == naming.RoleUnrouted:
		found = tally{to: served(h, t.byExchange), figure: Dead}
	case h.Role == naming.RoleState:
		found = tally{to: served(h, t.byQueue), isKept: h.Detail == ""}
	}
	if found.to == nil {
		return tally{}
	}
	return found
}

// askInOrderOfFlow asks each queue before those that its messages pass on to.
// So a message that moves meanwhile is met again, and not missed.
func (t *tallies) askInOrderOfFlow(ctx context.Context, queues []*broker.QueueInfo, ask func(context.Context, *broker.QueueInfo) error) error {
	byRank := map[int][]*broker.QueueInfo{}
	for _, queue := range queues {
		rank := 1
		switch h, isHelper := naming.ParseHelper(queue.Name); {
		case h.Role == naming.RoleSchedule, h.Role == naming.RoleRetry:
			level, _ := strconv.Atoi(h.Detail)
			rank = -level
		case t.of(queue.Name).figure == Dead:
			rank = 2
		case !isHelper:
			rank = 0
		}
		byRank[rank] = append(byRank[rank], queue)
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		if err := syncx.Parallel(ctx, byRank[rank], ask); err != nil {
			return err
		}
	}
	return nil
}

// reading completes an entity's sums with what else its queues show.
func (t *tallies) reading(h *Holdings, queues []*broker.QueueInfo) Reading {
	r, isAgeKnown := Reading{Counts: h.Counts}, h.Knows(Ready)
	for _, queue := range queues {
		if queue.Down {
			r.Down = append(r.Down, queue.Name)
		}
		switch {
		case t.of(queue.Name).figure != Ready || queue.Ready+queue.Unacked == 0:
		case queue.Oldest.IsZero():
			isAgeKnown = false
		case r.Oldest.IsZero() || queue.Oldest.Before(r.Oldest):
			r.Oldest = queue.Oldest
		}
	}
	if !isAgeKnown {
		r.Oldest = time.Time{}
	}
	return r
}

func served(h naming.Helper, owners map[string]*Holdings) *Holdings {
	if c := owners[h.Owner]; c != nil || len(h.String()) < 250 {
		return c
	}
	for owner, c := range owners { // The owner's name was cut to fit.
		if h.Serves(owner) {
			return c
		}
	}
	return nil
}

func (t tally) add(queue *broker.QueueInfo) {
	c := &t.to.Counts
	switch t.figure {
	case Ready:
		c.Ready += queue.Ready
	case Deferred:
		if c.Deferred += queue.Ready; !t.live { // A client that is asked for some keeps them all unacked.
			c.Deferred += queue.Unacked
		}
	case Scheduled:
		c.Scheduled += queue.Ready
	default:
		c.Dead += queue.Ready
	}
	c.Bytes += queue.Bytes
	lacks := func(given broker.QueueFigures, figure Figures) {
		if queue.Unknown&given != 0 {
			c.Unknown |= figure
		}
	}
	lacks(broker.FigureReady, t.figure)
	if queue.Ready+queue.Unacked+queue.Outgoing > 0 || queue.Unknown&(broker.FigureReady|broker.FigureUnacked) != 0 {
		lacks(broker.FigureBytes, Bytes)
	}
	switch {
	case t.isKept && queue.Consumers+queue.Unacked > 0:
		c.Ready += queue.Unacked
		c.Unknown |= Locked
		lacks(broker.FigureUnacked, Ready)
	case t.live && !t.isKept:
		c.Locked += queue.Unacked
		lacks(broker.FigureUnacked, Locked)
	}
	if t.live {
		c.Consumers += queue.Consumers
		lacks(broker.FigureConsumers, Consumers)
	}
}

// hold is add for Holdings.
func (t tally) hold(queue *broker.QueueInfo) {
	h := t.to
	if t.figure == 0 && t.isKept { // The queue exists only while some session has a state, though its figures may not show that yet.
		h.States += max(queue.Ready+queue.Unacked, 1)
		return
	} else if t.figure == 0 { // The first release gave each state a queue.
		h.States++
		return
	}
	t.live = t.live || !t.isKept
	t.add(queue)
	h.Outgoing += queue.Outgoing
	h.MayHideLocks = h.MayHideLocks || storage.IsQuorum(queue.Queue) && queue.Consumers > 0
	switch {
	case queue.Unknown&(broker.FigureReady|broker.FigureConsumers) != 0:
		h.Doubt = fmt.Sprintf("queue %q does not answer, or the user may not read it", queue.Name)
	case queue.Unknown&broker.FigureUnacked != 0:
		h.Doubt = cmp.Or(h.Doubt, fmt.Sprintf("only the management API shows the locked messages of queue %q", queue.Name))
	}
}
