package count

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// getTimeout is how long a queue has to prove that it is empty.
const getTimeout = 10 * time.Second

// meter finds the entities' queues and gets the figures of each.
type meter struct {
	tr     *transport.Transport
	queues *browse.Queues
}

// totaler is an inspector whose listing lags or lacks figures, and that has a better source for message counts.
type totaler interface {
	BareQueues(ctx context.Context) ([]broker.QueueInfo, error)
	Totals(ctx context.Context, queues []string) (map[string]broker.QueueInfo, error)
}

// readTotals replaces the message counts of listed queues with the most recent that the management API has.
func (m meter) readTotals(ctx context.Context, queues []*broker.QueueInfo) error {
	source, ok := m.tr.Inspector.(totaler)
	if !ok {
		return nil
	}
	var running []string
	for _, queue := range queues {
		if !queue.Down {
			running = append(running, queue.Name)
		}
	}
	totals, err := source.Totals(ctx, running)
	if err != nil {
		return err
	}
	const counts = broker.FigureReady | broker.FigureUnacked
	for _, queue := range queues {
		switch total, exists := totals[queue.Name]; {
		case queue.Down:
		case !exists:
			*queue = broker.QueueInfo{Queue: queue.Queue}
		case total.Down:
			*queue = total
		default:
			queue.Ready, queue.Unacked, queue.Outgoing = total.Ready, total.Unacked, total.Outgoing
			queue.Unknown = queue.Unknown&^counts | total.Unknown&counts
		}
	}
	return nil
}

// mayExpire reports whether a passive declare might restart the timer of a queue
// that expires when it is unused. A quorum queue does not take that for a use.
func (m meter) mayExpire(ctx context.Context, queue *broker.QueueInfo) bool {
	if storage.IsQuorum(queue.Queue) {
		return false
	}
	if queue.Down || queue.Arguments["x-expires"] != nil {
		return true
	}
	governed, err := m.tr.Inspector.QueuePolicy(ctx, queue.Name)
	return err != nil || governed.Definition["expires"] != nil
}

// restat asks a queue for its depth and consumers, and reports whether it got
// an answer to go by. If the user may not ask, the queue keeps the figures that it had.
func (m meter) restat(ctx context.Context, queue *broker.QueueInfo, listed bool) (answered bool, err error) {
	if queue.Down { // RabbitMQ would call it empty, or missing.
		return false, nil
	}
	if lock := m.queues.Recall(ctx, queue.Name); lock != nil { // What a client kept in its index was unacked, and is ready now.
		defer lock.Release(ctx)
		defer func(total int) { queue.Unacked = max(min(queue.Unacked, total-queue.Ready), 0) }(queue.Ready + queue.Unacked)
	}
	stats, answered, err := m.tr.Objects.TimedStat(ctx, queue.Name, !listed || storage.IsQuorum(queue.Queue))
	switch {
	case buserr.IsMissing(err):
		*queue = broker.QueueInfo{Queue: queue.Queue}
		return true, nil
	case buserr.IsDenied(err) && m.tr.Conns.Control.Current() != nil:
		return false, nil
	case err != nil:
		return false, err
	case !answered: // Nor does it report its totals then.
		queue.Unknown = broker.AllFigures
		return false, nil
	}
	queue.Ready, queue.Consumers = stats.Ready, stats.Consumers
	queue.Unknown &^= broker.FigureReady | broker.FigureConsumers
	if listed && storage.IsQuorum(queue.Queue) && stats.Consumers == 0 {
		queue.Unacked = 0 // Whoever holds a message of a quorum queue, even from a get, counts as its consumer.
	}
	return true, nil
}

// examine brings a queue's figures up to this moment, and marks those unknown for which it cannot.
func (m meter) examine(ctx context.Context, queue *broker.QueueInfo, listed, prove bool) error {
	inTotals := queue.Ready
	answered, err := m.restat(ctx, queue, listed)
	if answered && !listed && queue.Unknown&broker.FigureUnacked != 0 {
		// Nobody consumes from a delay queue, and a quorum queue counts all who hold a message as consumers.
		if queue.Arguments == nil || m.isDeclaredQuorum(ctx, queue) {
			queue.Unknown &^= broker.FigureUnacked
		} else {
			queue.Arguments = nil
		}
	}
	if answered && prove && storage.IsQuorum(queue.Queue) && queue.Ready+queue.Consumers == 0 {
		answered, err = m.proveEmpty(ctx, queue, listed)
	}
	if !answered {
		queue.Unknown = broker.AllFigures
	} else if !storage.IsQuorum(queue.Queue) {
		queue.Ready = max(queue.Ready, inTotals) // A get may have taken it since the totals were read.
	}
	return err
}

// isDeclaredQuorum finds by AMQP alone whether an existing queue is the quorum
// queue that relbus would declare: a declaration fails unless the arguments are the same.
func (m meter) isDeclaredQuorum(ctx context.Context, queue *broker.QueueInfo) bool {
	return storage.IsQuorum(queue.Queue) && m.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		_, err := conn.DeclareQueue(ctx, queue.Queue)
		return err
	}) == nil
}

// proveEmpty tries a get, since a quorum queue with no leader answers a passive
// declare with zeros at once, but cannot answer a get. It then asks for the consumers again.
func (m meter) proveEmpty(ctx context.Context, queue *broker.QueueInfo, listed bool) (answered bool, err error) {
	if queue.Arguments["x-single-active-consumer"] == true {
		return true, nil // It refuses a get. The management API has not called it down.
	}
	getting, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	switch found, err := m.queues.HasMessage(getting, queue.Name); {
	case found:
		queue.Ready = 1
		return true, nil
	case err != nil && !buserr.IsMissing(err):
		return false, ctx.Err()
	}
	return m.restat(ctx, queue, listed)
}

// queuesOf finds the entities' queues, and maybe others, for a caller that gets their figures itself.
// Unless they are listed, those of sessions are left out.
func (m meter) queuesOf(ctx context.Context, entities []catalog.Entity) (queues []broker.QueueInfo, listed bool, err error) {
	if source, ok := m.tr.Inspector.(totaler); ok && len(entities) > 1 {
		queues, err = source.BareQueues(ctx)
	} else {
		queues, err = m.listQueuesOf(ctx, entities)
	}
	if !errors.Is(err, broker.ErrNoManagement) {
		return queues, true, err
	}
	queues, err = m.namedQueuesOf(ctx, entities)
	return queues, false, err
}

func (m meter) listQueuesOf(ctx context.Context, entities []catalog.Entity) ([]broker.QueueInfo, error) {
	if len(entities) != 1 {
		return m.tr.Inspector.Queues(ctx, "")
	}
	queues, err := m.tr.Inspector.Queues(ctx, names.Helper("", "", ""))
	if queue := entities[0].Queue(); err == nil && queue != "" {
		var own []broker.QueueInfo
		own, err = m.tr.Inspector.Queues(ctx, queue)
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
func (m meter) namedQueuesOf(ctx context.Context, entities []catalog.Entity) (queues []broker.QueueInfo, err error) {
	add := func(name string, arguments routing.Table) {
		if !slices.ContainsFunc(queues, func(q broker.QueueInfo) bool { return q.Name == name }) {
			queues = append(queues, broker.QueueInfo{Queue: routing.Queue{Name: name, Arguments: arguments}, Unknown: broker.AllFigures})
		}
	}
	addIfExists := func(name string) (bool, error) {
		exists, err := m.tr.Objects.QueueExists(ctx, name)
		if exists || buserr.IsDenied(err) { // Its figures will then be unknown.
			add(name, nil)
			return exists, nil
		}
		return false, err
	}
	addDelayQueues := func(role naming.Role, owner string) {
		for level, exists := delay.BottomLevel, true; level <= delay.TopLevel && exists && err == nil; level++ {
			exists, err = addIfExists(delay.Layout{Role: role, Owner: owner}.Name(level))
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
			add(names.DeadQueue(e.Ref), queueargs.Keeping(""))
			continue
		}
		add(names.DeferredQueue(e.Queue()), queueargs.Keeping(""))
		add(names.DeferredQueue(names.DeadQueue(e.Ref)), queueargs.Keeping(""))
		addDelayQueues(naming.RoleRetry, e.Queue())
		for _, queue := range []string{names.ParkedQueue(e.Queue()), names.StateQueue(e.Queue())} {
			if e.Settings.RequiresSession && err == nil {
				_, err = addIfExists(queue)
			}
		}
	}
	return queues, err
}
