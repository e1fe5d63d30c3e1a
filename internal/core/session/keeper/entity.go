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
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

const (
	// releaseTimeout is how long a queue gets to take back the messages of its last consumer.
	releaseTimeout = 30 * time.Second
	// absenceTimeout is how long a client that is on the roster, and does not attach, has before its node is taken to be down.
	absenceTimeout = 10 * time.Second
)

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
	// lock makes its holder the keeper.
	lock *transport.Lock
	// attached counts the clients that the keeper has heard from.
	attached func() int
}

// countAbsent says how many of the clients on the roster have not attached, if the roster answers.
func (e *entity) countAbsent(ctx context.Context) (absent int, answered bool, err error) {
	stats, answered, err := e.tr.Objects.TimedStat(ctx, names.Roster(e.queue), !e.tr.IsOffline())
	return stats.Consumers - e.attached(), answered, err
}

// awaitRelease waits until a queue has no consumer that may hold messages.
// The broker may free a dead client's lock before it has taken back that client's messages.
func (e *entity) awaitRelease(ctx context.Context, queue string, lock *transport.Lock) (shelf.Backlog, error) {
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, syncx.MaxPoll) {
		stats, answered, err := e.tr.Objects.TimedStat(ctx, queue, !e.tr.IsOffline())
		countsDead := e.countsDead(ctx, lock, stats.Consumers)
		switch {
		case buserr.IsMissing(err):
			return shelf.Backlog{Queue: queue}, nil
		case err != nil, answered && (stats.Consumers == 0 || countsDead && lock.Age() > protocol.Grace):
			return shelf.Backlog{Queue: queue, Exists: true, Ready: stats.Ready, CountsDead: countsDead}, err
		case time.Since(start) > releaseTimeout:
			return shelf.Backlog{}, fmt.Errorf("%w: queue %q has no leader, or a consumer that is not relbus's keeper: stop that", broker.ErrUnavailable, queue)
		}
		if err := e.tr.Tasks.Sleep(ctx, pause); err != nil {
			return shelf.Backlog{}, err
		}
	}
}

// countsDead reports whether queues may count the consumers of a node that is down. A quorum
// queue goes on doing so, and before RabbitMQ 4.3 it takes their messages back at once.
//
// A cluster on Khepri shows such a node by a dead queue of the lock. One on Mnesia deletes that,
// and all that is left to see is that the roster, too, counts a consumer who never speaks.
func (e *entity) countsDead(ctx context.Context, lock *transport.Lock, consumers int) bool {
	isDown := lock.IsInherited()
	// The holders of the first release's locks are on no roster.
	if !isDown && consumers > 0 && lock == e.lock && lock.Age() > absenceTimeout {
		absent, answered, _ := e.countAbsent(ctx) // If it does not answer, it is asked again.
		isDown = answered && absent > 0
	}
	return isDown && !lock.Version().AtLeast(broker.Version{4, 3})
}

// load gives a shelf its queue's messages.
func (e *entity) load(ctx context.Context, s *shelf.Shelf, queue string) (exists bool, err error) {
	backlog, err := e.awaitRelease(ctx, queue, e.lock)
	if err == nil {
		err = s.Load(ctx, backlog)
	}
	return backlog.Exists, err
}
