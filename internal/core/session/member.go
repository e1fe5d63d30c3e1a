package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/session/mailbox"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

// silenceWarning is how long a keeper may be silent before that is logged.
const silenceWarning = 5 * time.Second

// errLeft ends a member that is no longer needed.
var errLeft = errors.New("the client has stopped using the entity's sessions")

// member is a client's part in the sessions of one entity, for as long as one connection lasts.
// It is on the roster, and either finds the keeper or becomes it.
type member struct {
	deps    *Deps
	tr      *transport.Transport
	rosters *rosters
	ref     mapping.Ref
	calls   *calls
	// leaving is closed to have it hand over and end.
	leaving chan struct{}
	// lostKeeper wakes the election.
	lostKeeper chan struct{}

	// These are set by join.
	conn    broker.Conn
	mailbox *mailbox.Mailbox
	roster  broker.Reader
	// lock is set once it is the keeper.
	lock *transport.Lock

	mu sync.Mutex
	// It has a host if it is the keeper, and otherwise an uplink while it knows the keeper.
	host     *host
	uplink   *uplink
	lastLink uint64
	heardAt  time.Time
}

// uplink is a member's link to a keeper in another client.
type uplink struct {
	mailbox.Link
	route *route
	stop  context.CancelFunc
}

func newMember(s *Service, ref mapping.Ref) *member {
	return &member{
		deps: &s.deps, tr: s.tr, rosters: &s.rosters, ref: ref, calls: newCalls(),
		leaving: make(chan struct{}), lostKeeper: make(chan struct{}, 1),
	}
}

// beat is how often the two ends of a link show that they are there. Offline, no client dies without the others.
func beat(tr *transport.Transport) time.Duration {
	if tr.IsOffline() {
		return time.Minute
	}
	return 250 * time.Millisecond
}

// run returns once it has ended and left nothing behind. It calls ended as soon as its calls have no hope.
func (m *member) run(ended func()) {
	group, ctx := errgroup.WithContext(m.tr.Tasks.UntilStopped())
	rosterWake := make(chan struct{}, 1)
	group.Go(func() error {
		if err := m.join(m.tr.Tasks.UntilClosing(), rosterWake); err != nil {
			return err
		}
		group.Go(func() error { return m.stayOnRoster(ctx, rosterWake) })
		group.Go(func() error { return m.mailbox.Listen(ctx, func(f *mailbox.Frame) { m.handle(ctx, group, f) }) })
		return m.elect(ctx)
	})
	<-ctx.Done()
	ended()
	m.calls.end(context.Cause(ctx))
	_ = group.Wait() // That is the cause.

	ctx, cancel := context.WithTimeout(m.tr.Tasks.UntilStopped(), syncx.TaskTimeout)
	defer cancel()
	m.leave(ctx)
}

func (m *member) join(ctx context.Context, rosterWake chan<- struct{}) (err error) {
	queue := m.ref.Queue()
	if m.conn, err = m.tr.Conns.Control.Get(ctx); err != nil {
		return err
	}
	if _, err := m.conn.StatQueue(ctx, queue); err != nil {
		return err
	}
	if l := m.deps.Policies.Of(ctx, queue, policies.MaxAge); l.HidesReturns {
		return fmt.Errorf("%w: %w", buserr.ErrOrderAtRisk, l.Refusal(policy.DelayedRetry, "would let later messages pass those that a keeper has given back"))
	}
	if err := m.rosters.ensure(ctx, queue); err != nil {
		return err
	}
	if m.mailbox, err = mailbox.Open(ctx, m.tr, m.conn, queue); err != nil {
		return err
	}
	if m.roster, err = m.conn.OpenReader(ctx, names.Roster(queue), rosterWake); err != nil {
		return err
	}
	return m.roster.Start(ctx, 1)
}

func (m *member) stayOnRoster(ctx context.Context, wake <-chan struct{}) error {
	for {
		probes, err := m.roster.Take(nil)
		for _, probe := range probes {
			err = cmp.Or(err, m.roster.Settle(probe.Tag, broker.Ack))
		}
		if err != nil {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// leave gives up the roster before the lock, so that the next keeper does not wait for this client.
func (m *member) leave(ctx context.Context) {
	if m.roster != nil {
		m.roster.HandOver(ctx)
	}
	if m.lock != nil {
		m.lock.Release(ctx)
		m.mailbox.Broadcast(ctx, mailbox.Gone)
	}
	if m.mailbox != nil {
		m.mailbox.Close(ctx)
	}
}

// elect tries for the keeper's lock, and asks who has it, whenever no keeper has been heard for a while.
func (m *member) elect(ctx context.Context) (err error) {
	patience, warnAt := 2*beat(m.tr), time.Now().Add(silenceWarning)
	for pause := syncx.MinPoll; ; pause = min(2*pause, syncx.MaxPoll) {
		m.mu.Lock()
		isAttached, heardAt := m.uplink != nil, m.heardAt
		m.mu.Unlock()
		wait := time.Until(heardAt.Add(patience))
		if isAttached && wait > 0 {
			pause, warnAt = syncx.MinPoll, time.Now().Add(wait+silenceWarning)
		} else {
			if m.lock, err = m.tr.Locks.TryAcquire(ctx, names.KeeperLock(m.ref.Queue()), true); m.lock != nil {
				return m.keep(ctx)
			} else if err != nil {
				return err
			}
			if wait = syncx.Jitter(pause); time.Now().After(warnAt) {
				warnAt = time.Now().Add(time.Minute)
				m.tr.Log.Warn("sessions wait, since the client that keeps them does not answer: it may be frozen, or the broker may have an alarm",
					"entity", m.ref.String(), "keeper's lock", names.KeeperLock(m.ref.Queue()))
			}
			m.mailbox.Broadcast(ctx, mailbox.Seek)
		}
		select {
		case <-time.After(wait):
		case <-m.lostKeeper:
		case <-m.leaving:
			return errLeft
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// keep is the member's term as the keeper. Whatever ends that ends the member.
func (m *member) keep(ctx context.Context) error {
	h := newHost(keeper.New(m.deps.Deps, m.ref, m.lock), m.mailbox, m.tr)
	run := func(ctx context.Context) error {
		return h.run(ctx, m.calls, protocol.Text(m.deps.Client), m.leaving, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.detachLocked(m.uplink)
			m.host = h
		})
	}
	if m.tr.IsOffline() { // There the lock goes only with the connection, and looking at it would keep a test's clock busy.
		return run(ctx)
	}
	return m.lock.WhileHeld(ctx, run)
}

// takeOverTime is how long it took to become the keeper, or 0.
func (m *member) takeOverTime() time.Duration {
	m.mu.Lock()
	h := m.host
	m.mu.Unlock()
	if h == nil {
		return 0
	}
	return h.keeper.OpenedIn()
}

// handle takes in a frame. It never blocks.
func (m *member) handle(ctx context.Context, group *errgroup.Group, f *mailbox.Frame) {
	m.mu.Lock()
	defer m.mu.Unlock()
	up := m.uplink
	isOfUplink := up != nil && up.Peer == f.From && (f.Link == up.Number || f.Link == 0)
	switch {
	case f.From == m.mailbox.Address:
	case m.host != nil:
		m.host.handle(f)
	case f.Kind == mailbox.Keeper && !isOfUplink:
		m.attachLocked(ctx, group, f.From)
	case !isOfUplink:
	case f.Kind == mailbox.Gone:
		m.detachLocked(up)
	case f.Kind == mailbox.Replies:
		m.heardAt = time.Now()
		isNext, isBroken := up.Receive(f)
		for i := 0; isNext && i < len(f.Replies); i++ {
			m.calls.deliver(up.route, f.Replies[i])
		}
		if isBroken {
			m.detachLocked(up)
		}
	}
}

func (m *member) attachLocked(ctx context.Context, group *errgroup.Group, keeperAddress string) {
	m.detachLocked(m.uplink)
	m.lastLink++
	ctx, stop := context.WithCancel(ctx)
	up := &uplink{mailbox.Link{Mailbox: m.mailbox, Peer: keeperAddress, Number: m.lastLink}, newRoute(false), stop}
	m.uplink, m.heardAt = up, time.Now()
	first := m.calls.attach(up.route)
	group.Go(func() error {
		defer stop()
		send := func(requests []protocol.Request) error {
			return up.Send(ctx, mailbox.Frame{Kind: mailbox.Requests, Requests: requests})
		}
		if up.Send(ctx, mailbox.Frame{Kind: mailbox.Requests, Client: protocol.Text(m.deps.Client), Requests: first}) == nil {
			ticker := time.NewTicker(beat(m.tr))
			defer ticker.Stop()
			_ = up.route.outbox.Run(ctx, ticker.C, send) // Whatever the cause, the next link repeats what this one has left unanswered.
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.detachLocked(up)
		return nil
	})
}

func (m *member) detachLocked(up *uplink) {
	if up != nil && up == m.uplink {
		m.uplink = nil
		m.calls.detach()
		up.stop()
		syncx.Signal(m.lostKeeper)
	}
}
