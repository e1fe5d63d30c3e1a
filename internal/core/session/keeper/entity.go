package keeper

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/dlq"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

// releaseTimeout is how long a queue gets to take back the messages of its last consumer.
const releaseTimeout = 30 * time.Second

// Deps are the parts that a Keeper stands on.
type Deps struct {
	shelf.Deps
	Policies    *policies.Reader
	Catalog     *catalog.Catalog
	Gate        *admission.Gate
	DeadLetters *dlq.Writer
}

// entity is the queue or subscription that a keeper is for. It never changes.
type entity struct {
	Deps
	tr  *transport.Transport
	ref mapping.Ref
	// queue is the entity's own.
	queue    string
	settings *catalog.Follower
	// lock makes its holder the keeper, which this one has been since the time given.
	lock  *transport.Lock
	since time.Time
}

// awaitRelease waits until a queue has no consumer, and says how many messages it then has.
// The broker may free a dead client's lock before it has taken back that client's messages.
func (e *entity) awaitRelease(ctx context.Context, queue string, lock *transport.Lock) (exists bool, ready int, err error) {
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, syncx.MaxPoll) {
		stats, answered, err := e.tr.Objects.TimedStat(ctx, queue, !e.tr.IsOffline())
		isStale := countsDead(lock) && time.Since(e.since) > protocol.Grace
		switch {
		case buserr.IsMissing(err):
			return false, 0, nil
		case err != nil, answered && (stats.Consumers == 0 || isStale):
			return true, stats.Ready, err
		case time.Since(start) > releaseTimeout:
			return true, 0, fmt.Errorf("%w: queue %q has no leader, or a consumer that is not relbus's keeper: stop that", broker.ErrUnavailable, queue)
		}
		if err := e.tr.Tasks.Sleep(ctx, pause); err != nil {
			return true, 0, err
		}
	}
}

// countsDead reports whether queues may count the consumers of a node that is down. A quorum queue
// goes on doing so, and before RabbitMQ 4.3 it takes their messages back at once.
func countsDead(lock *transport.Lock) bool {
	return lock.IsInherited() && !lock.Version().AtLeast(broker.Version{4, 3})
}

// awaitBacklog waits until the last keeper has let go of a queue.
func (e *entity) awaitBacklog(ctx context.Context, queue string) (shelf.Backlog, error) {
	exists, ready, err := e.awaitRelease(ctx, queue, e.lock)
	return shelf.Backlog{Queue: queue, Exists: exists, Ready: ready, CountsDead: countsDead(e.lock)}, err
}

// load gives a shelf its queue's messages.
func (e *entity) load(ctx context.Context, s *shelf.Shelf, queue string) (exists bool, err error) {
	backlog, err := e.awaitBacklog(ctx, queue)
	if err == nil {
		err = s.Load(ctx, backlog)
	}
	return backlog.Exists, err
}
