package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const countingSubject = "counting messages"

// Counts are an entity's statistics. Locked and Bytes come from the management
// API, and can be some seconds old.
type Counts struct {
	// Ready includes the messages in partitions and sessions, and those that wait for a retry.
	Ready int
	// Locked includes what receivers have prefetched.
	Locked    int
	Deferred  int
	Scheduled int
	// Dead includes deferred dead letters. For a topic it is the number of captured unrouted messages.
	Dead      int
	Consumers int
	Bytes     int64
	// Unknown names the figures that some queue did not give. They have the sum of the other queues.
	Unknown Figures
}

// Figures is a set of the figures of [Counts].
type Figures uint8

// The figures, each named for its field.
const (
	CountReady Figures = 1 << iota
	CountLocked
	CountDeferred
	CountScheduled
	CountDead
	CountConsumers
	CountBytes
)

// Knows reports whether all of the figures are known.
func (c Counts) Knows(figures Figures) bool { return c.Unknown&figures == 0 }

// Require returns an error unless all of the figures, which are ref's, are known.
func (c Counts) Require(ref mapping.Ref, figures Figures) error {
	if c.Knows(figures) {
		return nil
	}
	return fmt.Errorf("%v: its messages cannot be counted: one of its queues does not answer, "+
		"or it has sessions, which only the management API lists: check the broker's nodes and that API", ref)
}

// Counts returns the statistics of each entity. With exact, it asks each queue
// for its depth, at a round trip each. Without, it needs the management API,
// and asks a queue only for what that lacks, and only if asking changes nothing.
func (b *Bus) Counts(ctx context.Context, entities []Entity, exact bool) ([]Counts, error) {
	if err := b.Check(ctx); err != nil {
		return nil, err
	}
	queues, err := b.listQueuesOf(ctx, entities)
	listed := err == nil
	if exact && errors.Is(err, broker.ErrNoManagement) {
		queues, err = b.namedQueuesOf(ctx, entities)
	}
	if err != nil {
		return nil, b.explain(countingSubject, err)
	}

	tallies := newTallies(entities)
	relevant := slices.DeleteFunc(tallies.relevant(queues), func(q *broker.QueueInfo) bool { return tallies.of(q.Name).figure == 0 })
	if listed {
		// The totals also show a queue that has stopped, whose answer to a passive declare is false.
		willDo := func(q *broker.QueueInfo) bool {
			return !exact && q.Unknown&(broker.FigureUnacked|broker.FigureConsumers) == 0
		}
		err = b.readTotals(ctx, slices.DeleteFunc(slices.Clone(relevant), willDo))
	}
	if err == nil {
		err = inParallel(ctx, relevant, func(ctx context.Context, queue *broker.QueueInfo) error {
			// A quorum queue's totals are 0 until its first tick, so it is asked for its depth too.
			lacks := queue.Unknown&broker.FigureConsumers != 0 && (tallies.of(queue.Name).live || isQuorum(queue.Queue))
			if !exact && (!lacks || b.mayExpire(ctx, queue)) {
				return nil
			}
			_, err := b.restat(ctx, queue, listed)
			return err
		})
	}
	if err != nil {
		return nil, b.explain(countingSubject, err)
	}
	for _, queue := range relevant {
		tallies.of(queue.Name).add(queue)
	}
	if !listed {
		tallies.lackSessions(entities)
	}
	counts := make([]Counts, len(entities))
	for i := range counts {
		if counts[i] = tallies.holdings[i].Counts; exact {
			counts[i].Dead -= b.deadLetters.dropStrays(ctx, entities[i].Ref, counts[i].Dead)
		}
	}
	return counts, nil
}

// queuesOf finds the entities' queues, and maybe others. Unless they are listed, those of sessions are left out.
func (b *Bus) queuesOf(ctx context.Context, entities []Entity) (queues []broker.QueueInfo, listed bool, err error) {
	if queues, err = b.listQueuesOf(ctx, entities); !errors.Is(err, broker.ErrNoManagement) {
		return queues, true, err
	}
	queues, err = b.namedQueuesOf(ctx, entities)
	return queues, false, err
}

func (b *Bus) listQueuesOf(ctx context.Context, entities []Entity) ([]broker.QueueInfo, error) {
	if len(entities) != 1 {
		return b.inspector.Queues(ctx, "")
	}
	queues, err := b.inspector.Queues(ctx, helper("", "", ""))
	if queue := entities[0].Queue(); err == nil && queue != "" {
		var own []broker.QueueInfo
		own, err = b.inspector.Queues(ctx, queue)
		for _, info := range own {
			if _, isHelper := naming.ParseHelper(info.Name); !isHelper {
				queues = append(queues, info)
			}
		}
	}
	return queues, err
}

// namedQueuesOf gives the queues that can be named without a listing. Some may
// not exist, and their arguments are only those that relbus would give them.
func (b *Bus) namedQueuesOf(ctx context.Context, entities []Entity) (queues []broker.QueueInfo, err error) {
	add := func(name string, arguments routing.Table) {
		if !slices.ContainsFunc(queues, func(q broker.QueueInfo) bool { return q.Name == name }) {
			queues = append(queues, broker.QueueInfo{Queue: routing.Queue{Name: name, Arguments: arguments}, Unknown: broker.AllFigures})
		}
	}
	addDelayQueues := func(role naming.Role, owner string) {
		for rung, exists := bottomRung, true; rung <= topRung && exists && err == nil; rung++ {
			name := helper(role, strconv.Itoa(rung), owner)
			if exists, err = b.queueExists(ctx, name); exists {
				add(name, nil)
			} else if isDenied(err) { // Its figures will be unknown.
				add(name, nil)
				err = nil
			}
		}
	}
	for _, e := range entities {
		own, _ := e.Layout()
		for _, queue := range own.Queues {
			add(queue.Name, queue.Arguments)
		}
		if e.Kind != mapping.KindSubscription {
			addDelayQueues(naming.RoleSchedule, e.Name)
		}
		if e.Kind == mapping.KindTopic {
			add(DeadQueue(e.Ref), queueargs.Keeping(""))
			continue
		}
		add(deferredQueue(e.Queue()), queueargs.Keeping(""))
		add(deferredQueue(DeadQueue(e.Ref)), queueargs.Keeping(""))
		addDelayQueues(naming.RoleRetry, e.Queue())
	}
	return queues, err
}

// tallies says which count each queue adds to.
type tallies struct {
	holdings                         []Holdings
	byQueue, byDeadQueue, byExchange map[string]*Holdings
}

type tally struct {
	// to is nil for a queue that keeps nothing of the entities.
	to *Holdings
	// figure is what the queue's waiting messages count as. It is 0 for a session's state.
	figure Figures
	// live says that the queue's consumers are the entity's receivers.
	live bool
}

func newTallies(entities []Entity) *tallies {
	t := &tallies{
		holdings: make([]Holdings, len(entities)),
		byQueue:  map[string]*Holdings{}, byDeadQueue: map[string]*Holdings{}, byExchange: map[string]*Holdings{},
	}
	for i, e := range entities {
		if e.Kind != mapping.KindTopic {
			t.byQueue[e.Queue()], t.byDeadQueue[DeadQueue(e.Ref)] = &t.holdings[i], &t.holdings[i]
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

// lackSessions records that the queues of sessions could not be listed.
func (t *tallies) lackSessions(entities []Entity) {
	for i, e := range entities {
		if e.Settings.RequiresSession {
			t.holdings[i].Unknown |= CountReady | CountLocked | CountConsumers | CountBytes
		}
	}
}

func (t *tallies) of(queue string) tally {
	var found tally
	switch h, _ := naming.ParseHelper(queue); {
	case t.byQueue[queue] != nil:
		found = tally{t.byQueue[queue], CountReady, true}
	case t.byDeadQueue[queue] != nil:
		found = tally{t.byDeadQueue[queue], CountDead, false}
	case h.Role == naming.RolePartition, h.Role == naming.RoleSession, h.Role == naming.RoleRetry && h.Detail != sinkDetail:
		found = tally{served(h, t.byQueue), CountReady, h.Role != naming.RoleRetry}
	case h.Role == naming.RoleDeferred:
		if found = (tally{served(h, t.byQueue), CountDeferred, false}); found.to == nil {
			found = tally{served(h, t.byDeadQueue), CountDead, false}
		}
	case h.Role == naming.RoleSchedule && h.Detail != sinkDetail:
		found = tally{served(h, t.byExchange), CountScheduled, false}
	case h.Role == naming.RoleUnrouted:
		found = tally{served(h, t.byExchange), CountDead, false}
	case h.Role == naming.RoleState:
		found = tally{to: served(h, t.byQueue)}
	}
	if found.to == nil {
		return tally{}
	}
	return found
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
	case CountReady:
		c.Ready += queue.Ready
	case CountDeferred:
		c.Deferred += queue.Ready
	case CountScheduled:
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
		lacks(broker.FigureBytes, CountBytes)
	}
	if t.live {
		c.Locked += queue.Unacked
		c.Consumers += queue.Consumers
		lacks(broker.FigureUnacked, CountLocked)
		lacks(broker.FigureConsumers, CountConsumers)
	}
}
