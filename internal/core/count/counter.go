package count

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

const (
	countingSubject = "counting messages"
	// maxSifted is how many dead letters a count looks through for strays.
	maxSifted = 10_000
	// quorumTickWait outlasts the 5 s after which a quorum queue next reports its totals.
	quorumTickWait = 7 * time.Second
)

// Counter counts and purges the messages of entities.
type Counter struct {
	tr       *transport.Transport
	catalog  *catalog.Catalog
	queues   *browse.Queues
	meter    meter
	sessions sessionMeter
	// sifted has the depth at which each DLQ was last seen to hold no stray.
	sifted syncx.Cache[int]
}

// NewCounter returns a Counter.
func NewCounter(tr *transport.Transport, catalog *catalog.Catalog, queues *browse.Queues, sessions *session.Service) *Counter {
	return &Counter{tr, catalog, queues, meter{tr, queues}, sessionMeter{tr, sessions}, syncx.NewCache[int]()}
}

// Counts returns the statistics of each entity. With exact, it asks each queue
// for its depth, at a round trip each, and this process's clients for what they hold. Without, it needs the management API,
// and asks a queue only for what that lacks, and only if asking changes nothing.
func (c *Counter) Counts(ctx context.Context, entities []catalog.Entity, exact bool) ([]Counts, error) {
	if err := c.tr.Tasks.Check(ctx); err != nil {
		return nil, err
	}
	queues, err := c.meter.listQueuesOf(ctx, entities)
	listed := err == nil
	if exact && errors.Is(err, broker.ErrNoManagement) {
		queues, err = c.meter.namedQueuesOf(ctx, entities)
	}
	if err != nil {
		return nil, c.tr.Explain(countingSubject, err)
	}

	tallies := newTallies(entities)
	relevant := slices.DeleteFunc(tallies.relevant(queues), func(q *broker.QueueInfo) bool { return tallies.of(q.Name).figure == 0 })
	wasEmpty := map[string]bool{}
	for _, queue := range relevant {
		wasEmpty[queue.Name] = queue.Ready+queue.Unacked == 0
	}
	if listed {
		// The totals also show a queue that has stopped, whose answer to a passive declare is false.
		willDo := func(q *broker.QueueInfo) bool {
			return !exact && q.Unknown&(broker.FigureUnacked|broker.FigureConsumers) == 0
		}
		err = c.meter.readTotals(ctx, slices.DeleteFunc(slices.Clone(relevant), willDo))
	}
	if err == nil {
		err = tallies.askInOrderOfFlow(ctx, relevant, func(ctx context.Context, queue *broker.QueueInfo) error {
			// A quorum queue's totals are 0 until its first tick, so it is asked for its depth too.
			lacks := queue.Unknown&broker.FigureConsumers != 0 && (tallies.of(queue.Name).live || storage.IsQuorum(queue.Queue))
			if !exact && (!lacks || c.meter.mayExpire(ctx, queue)) {
				return nil
			}
			_, err := c.meter.restat(ctx, queue, listed)
			return err
		})
	}
	if err != nil {
		return nil, c.tr.Explain(countingSubject, err)
	}
	var held map[string]int
	if exact {
		held = c.tr.Process.Held()
	}
	for _, queue := range relevant {
		t := tallies.of(queue.Name)
		if exact {
			queue.Unacked = max(queue.Unacked, held[queue.Name])
			if wasEmpty[queue.Name] { // So the listing's bytes say nothing of what it has now.
				queue.Unknown |= broker.FigureBytes
			}
			if t.figure == Dead || t.figure == Deferred { // A lock on one of these leaves it what it is.
				queue.Ready, queue.Unacked = queue.Ready+queue.Unacked, 0
			}
		}
		t.add(queue)
	}
	counts := make([]Counts, len(entities))
	for i, e := range entities {
		if counts[i] = tallies.holdings[i].Counts; exact {
			counts[i].Dead -= c.dropStrays(ctx, e.Ref, counts[i].Dead)
			c.sessions.askKeeper(ctx, e, &counts[i])
		}
		if !listed && c.sessions.mayHaveUnlisted(ctx, e) {
			counts[i].Unknown |= Ready | Locked | Consumers | Bytes
		}
	}
	return counts, nil
}

// Read adds up a listing's figures for each entity, and may change the listing. It asks only the
// management API for what that lacks, so it touches no message and counts as no use of a queue.
func (c *Counter) Read(ctx context.Context, entities []catalog.Entity, queues []broker.QueueInfo) ([]Reading, error) {
	tallies := newTallies(entities)
	relevant := slices.DeleteFunc(tallies.relevant(queues), func(q *broker.QueueInfo) bool { return tallies.of(q.Name).figure == 0 })
	lacking := slices.DeleteFunc(slices.Clone(relevant), func(q *broker.QueueInfo) bool { return q.Unknown&broker.FigureUnacked == 0 })
	if err := c.meter.readTotals(ctx, lacking); err != nil {
		return nil, c.tr.Explain(countingSubject, err)
	}
	queuesOf := make(map[*Holdings][]*broker.QueueInfo, len(entities))
	for _, queue := range relevant {
		t := tallies.of(queue.Name)
		t.add(queue)
		queuesOf[t.to] = append(queuesOf[t.to], queue)
	}
	readings := make([]Reading, len(entities))
	for i := range readings {
		readings[i] = tallies.reading(&tallies.holdings[i], queuesOf[&tallies.holdings[i]])
	}
	return readings, nil
}

// Holdings says what each entity holds, for a plan. It takes no message.
func (c *Counter) Holdings(ctx context.Context, entities []catalog.Entity) ([]Holdings, error) {
	if err := c.tr.Tasks.Check(ctx); err != nil {
		return nil, err
	}
	weighing, err := c.Weigh(ctx, entities, false)
	return weighing.Holdings, c.tr.Explain(countingSubject, err)
}

// Weigh looks at every queue of the entities. With prove, each quorum queue that
// seems empty must show that it is.
func (c *Counter) Weigh(ctx context.Context, entities []catalog.Entity, prove bool) (Weighing, error) {
	queues, listed, err := c.meter.queuesOf(ctx, entities)
	if err != nil {
		return Weighing{}, err
	}
	tallies := newTallies(entities)
	relevant := tallies.relevant(queues)
	if listed {
		if err := c.meter.readTotals(ctx, relevant); err != nil {
			return Weighing{}, err
		}
	}
	if err := tallies.askInOrderOfFlow(ctx, relevant, func(ctx context.Context, queue *broker.QueueInfo) error {
		return c.meter.examine(ctx, queue, listed, prove)
	}); err != nil {
		return Weighing{}, err
	}
	for _, queue := range relevant {
		tallies.of(queue.Name).hold(queue)
	}
	for i, e := range entities {
		if !listed && c.sessions.mayHaveUnlisted(ctx, e) {
			tallies.holdings[i].Unknown |= Ready | Locked | Consumers | Bytes
			tallies.holdings[i].Doubt = "only the management API lists the sessions that the first release has left"
		}
	}
	weighing := Weighing{Holdings: tallies.holdings, inspector: c.tr.Inspector}
	if listed {
		weighing.listed = relevant
	}
	return weighing, nil
}

// PurgeReady removes the messages that [Counts.Ready] counts, and says how many, also if it fails.
func (c *Counter) PurgeReady(ctx context.Context, e catalog.Entity) (removed int, err error) {
	if c.sessions.hasKeeper(ctx, e) {
		return c.sessions.sessions.Purge(ctx, e.Ref)
	}
	entities := []catalog.Entity{e}
	queues, listed, err := c.meter.queuesOf(ctx, entities)
	if err == nil && !listed && c.sessions.mayHaveUnlisted(ctx, e) {
		err = fmt.Errorf("listing its sessions: %w", broker.ErrNoManagement)
	}
	if err != nil {
		return 0, c.tr.Explain(e.Ref, err)
	}
	tallies := newTallies(entities)
	for _, queue := range queues {
		if tallies.of(queue.Name).figure != Ready {
			continue
		}
		n, err := c.Purge(ctx, queue.Name)
		if removed += n; err != nil && (queue.Down || !buserr.IsMissing(err)) {
			return removed, err
		}
	}
	return removed, nil
}

// Purge removes the ready messages of a RabbitMQ queue, and says how many they were.
func (c *Counter) Purge(ctx context.Context, queue string) (removed int, err error) {
	if err := c.tr.Tasks.Check(ctx); err != nil {
		return 0, err
	}
	err = c.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		removed, err = conn.Purge(ctx, queue)
		return err
	})
	return removed, c.tr.Explain(names.Subject(queue), err)
}

// AwaitTotals waits until every quorum queue has reported its totals again, if the broker's lag.
func (c *Counter) AwaitTotals(ctx context.Context) error {
	if _, lags := c.tr.Inspector.(totaler); !lags {
		return nil
	}
	return c.tr.Tasks.Sleep(ctx, quorumTickWait)
}

// dropStrays goes through a subscription's DLQ, if messages that its rules exclude
// can have expired into that, and says how many it has removed. It does not wait for another who is looking.
func (c *Counter) dropStrays(ctx context.Context, ref mapping.Ref, depth int) (dropped int) {
	queue := names.DeadQueue(ref)
	if last, _ := c.sifted.Get(queue); depth == 0 || depth == last {
		return 0
	}
	if e := c.catalog.Stored(ref); e == nil || !e.Evaluates {
		return 0
	}
	lock, _ := c.tr.Locks.TryAcquire(ctx, names.QueueLock(queue), true)
	if lock == nil {
		return 0
	}
	browser, err := c.queues.BrowseUnder(ctx, queue, lock)
	if err != nil {
		return 0
	}
	defer browser.Close(ctx)
	for seen := 0; seen < maxSifted; {
		batch, err := browser.Next(ctx, browse.BatchSize)
		if err != nil {
			return browser.Strays()
		}
		if seen += len(batch); len(batch) == 0 {
			break
		}
	}
	c.sifted.Add(queue, depth-browser.Strays())
	return browser.Strays()
}
