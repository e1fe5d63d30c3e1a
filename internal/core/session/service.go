// Package session is message sessions: one owner for each across processes, its messages in order, and its state.
//
// The clients that use an entity's sessions are its members, and one of them is its keeper, which package keeper
// describes. A member asks the keeper for all that it does, directly or through a mailbox. It remembers
// what it holds and what is unanswered, so its locks outlive the keeper, though not its own connection.
//
// The locks, in the order in which they are taken, none but the first during I/O: rosters.mu, Service.mu, member.mu, host.mu,
// the keeper's, and calls.mu. A receiver's inventory is locked before the last two, and no lock is taken under seat.mu.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

const (
	// acceptTimeout is how long the service bus waits for a free session.
	acceptTimeout = time.Minute
	maxID         = 255
	// BodyMemory is what a client spends on the bodies of messages and states that it keeps for sessions.
	BodyMemory = 32 << 20
)

var errNoneFree = errors.New("no session is free")

// Deps are the parts that sessions stand on.
type Deps struct {
	keeper.Deps
	Usage     *catalog.Usage
	Receivers *receive.Service
	// Client is what operators see as the owner of this client's sessions.
	Client string
}

// Service accepts and lists a client's sessions.
type Service struct {
	deps    Deps
	tr      *transport.Transport
	rosters rosters

	mu sync.Mutex
	// seats has the latest seat of each entity, and all those that have yet to go.
	seats map[mapping.Ref]*seat
	all   map[*seat]struct{}
}

// NewService returns a Service.
func NewService(deps Deps) *Service {
	s := &Service{deps: deps, tr: deps.Transport, seats: map[mapping.Ref]*seat{}, all: map[*seat]struct{}{}}
	s.rosters = rosters{deps: &s.deps}
	return s
}

// Accept locks one session, whether or not it has messages.
func (s *Service) Accept(ctx context.Context, ref mapping.Ref, id string, options receive.Options) (*Session, error) {
	if len(id) > maxID {
		return nil, buserr.ArgumentOutOfRange.Mark(fmt.Errorf("the session id has %d bytes, over the limit of %d: shorten it", len(id), maxID))
	}
	session, err := s.accept(ctx, ref, protocol.Request{Op: protocol.Accept, Session: protocol.Text(id)}, options, acceptTimeout)
	if errors.Is(err, errNoneFree) {
		return nil, buserr.Errorf(buserr.CodeTimeout, "the client that keeps the sessions of %v has not answered for %v: see its log", ref, acceptTimeout)
	}
	return session, s.tr.Explain(ref, err)
}

// AcceptNext locks a session that has messages. It waits for one until
// ctx's deadline or for a minute, and then fails with CodeTimeout.
func (s *Service) AcceptNext(ctx context.Context, ref mapping.Ref, options receive.Options) (*Session, error) {
	session, err := s.accept(ctx, ref, protocol.Request{Op: protocol.AcceptNext}, options, acceptTimeout)
	switch {
	case err == nil:
		return session, nil
	case errors.Is(err, errNoneFree):
		return nil, buserr.Errorf(buserr.CodeTimeout, "%v had no free session with messages for %v: try again", ref, acceptTimeout)
	case !buserr.IsTransient(err) && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, buserr.Errorf(buserr.CodeTimeout, "%v had no free session with messages: %w", ref, ctx.Err())
	default:
		return nil, s.tr.Explain(ref, err)
	}
}

// AwaitNext is AcceptNext for a worker that serves one session after another. It waits for as long as ctx
// lasts, and a receive from its session fails with [ErrYield] rather than wait while other sessions do.
func (s *Service) AwaitNext(ctx context.Context, ref mapping.Ref) (*Session, error) {
	session, err := s.accept(ctx, ref, protocol.Request{Op: protocol.AcceptNext, Yields: true}, receive.Options{}, 0)
	return session, s.tr.Explain(ref, err)
}

// accept fails with errNoneFree after a limit, unless that is 0.
func (s *Service) accept(ctx context.Context, ref mapping.Ref, r protocol.Request, options receive.Options, limit time.Duration) (session *Session, err error) {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	err = s.tr.Conns.Retry(ctx, func() error {
		st, err := s.use(ctx, ref, true)
		if err != nil {
			return err
		}
		l := st.member.calls.accept(r, deadline)
		if err = s.awaitGrant(ctx, st.member, l); err == nil {
			err = st.member.calls.confirm(ctx)
		}
		if err != nil {
			st.member.calls.release(l, nil)
			st.done()
			return s.blame(ctx, ref, err)
		}
		session = start(st, l, options, r.Yields)
		return nil
	})
	return session, err
}

func (s *Service) awaitGrant(ctx context.Context, m *member, l *lock) error {
	for {
		if isAnswered, refusal := m.calls.answer(l); isAnswered {
			return refusal
		}
		var keepAlive <-chan time.Time
		if interval := s.deps.Receivers.KeepAliveEvery(m.ref); interval > 0 {
			keepAlive = time.After(interval)
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return ctx.Err()
		case <-s.tr.Tasks.UntilClosing().Done():
			return buserr.ErrClosed
		case <-keepAlive:
			if err := s.deps.Receivers.Prepare(ctx, m.ref, true); err != nil {
				return err
			}
		}
	}
}

// List returns, in order, the ids of the sessions that have messages, an owner or a state, or only those whose state was set after a time.
func (s *Service) List(ctx context.Context, ref mapping.Ref, stateAfter *time.Time) (ids []string, err error) {
	r := protocol.Request{Op: protocol.List}
	if stateAfter != nil {
		r.After = max(wire.SequenceAt(stateAfter.Add(time.Microsecond)), 1)
	}
	for {
		reply, err := s.ask(ctx, ref, r)
		for _, id := range reply.Sessions {
			ids, r.Session = append(ids, string(id)), id
		}
		if r.Count = reply.Count; err != nil {
			return nil, err
		} else if r.Count == 0 {
			return ids, nil
		}
	}
}

// Browse is [receive.Sessions.Browse].
func (s *Service) Browse(ctx context.Context, ref mapping.Ref, look receive.Look, lookIntoQueue func() error) error {
	waiting, cancel := syncx.Within(ctx, look.StepTimeout)
	defer cancel()
	if hasLooked, err := s.rosters.unlessMade(waiting, ref.Queue(), lookIntoQueue); hasLooked || err != nil {
		return err
	}
	return browse(ctx, func(ctx context.Context, r protocol.Request) (protocol.Reply, error) { return s.ask(ctx, ref, r) }, look)
}

// Survey returns a Survey of an entity's sessions. It does no I/O.
func (s *Service) Survey(ref mapping.Ref, options SurveyOptions) *Survey {
	return &Survey{service: s, ref: ref, options: options}
}

// Census asks an entity's keeper what the entity holds. If it has no keeper, this client becomes that.
func (s *Service) Census(ctx context.Context, ref mapping.Ref) (protocol.Counts, error) {
	reply, err := s.ask(ctx, ref, protocol.Request{Op: protocol.Census})
	return reply.Counts, err
}

// Purge removes an entity's messages that no owner of a session has, and says how many.
func (s *Service) Purge(ctx context.Context, ref mapping.Ref) (int, error) {
	reply, err := s.ask(ctx, ref, protocol.Request{Op: protocol.Purge})
	return reply.Count, err
}

// Close returns once the client's sessions are free and the messages that it kept have gone back. The client must be closing.
func (s *Service) Close(ctx context.Context) {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	for _, st := range all {
		select {
		case <-st.gone:
		case <-ctx.Done():
		}
	}
}

// ask makes a request that only looks, or that needs no session.
func (s *Service) ask(ctx context.Context, ref mapping.Ref, r protocol.Request) (reply protocol.Reply, err error) {
	err = s.tr.Conns.Retry(ctx, func() error {
		st, err := s.use(ctx, ref, false)
		if err == nil {
			defer st.done()
			reply, err = st.member.calls.do(ctx, r)
			err = s.blame(ctx, ref, err)
		}
		return err
	})
	return reply, s.tr.Explain(ref, err)
}

// blame makes a missing queue a passing trouble, unless that is the entity's own. The next member makes the others again.
func (s *Service) blame(ctx context.Context, ref mapping.Ref, err error) error {
	if !broker.Is(err, broker.CodeNotFound) {
		return err
	}
	if _, statErr := s.tr.Objects.Stat(ctx, ref.Queue()); statErr != nil {
		return statErr
	}
	return fmt.Errorf("%w: %s", broker.ErrUnavailable, err.Error())
}

// use returns the seat of an entity that has sessions. To receive, it must be one that may be received from.
func (s *Service) use(ctx context.Context, ref mapping.Ref, toReceive bool) (*seat, error) {
	if err := cmp.Or(s.tr.Tasks.Check(ctx), ref.Check()); err != nil {
		return nil, err
	}
	if err := s.deps.Receivers.Prepare(ctx, ref, toReceive); err != nil {
		return nil, err
	}
	e := s.deps.Catalog.Stored(ref)
	switch {
	case e == nil || !e.Settings.RequiresSession:
		_, err := s.tr.Objects.Stat(ctx, ref.Queue())
		return nil, cmp.Or(err, buserr.NotAllowed.Mark(errors.New("it has no sessions: use a Receiver, or create it with RequiresSession")))
	case e.Unreadable != nil:
		return nil, e.Unreadable
	case toReceive:
		if err := e.CheckStatus(mapping.ReceiveDisabled); err != nil {
			return nil, err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.seats[ref]; st != nil && st.use() {
		return st, nil
	}
	st := newSeat(newMember(s, ref))
	st.use()
	if s.tr.Tasks.IsClosing() || !s.tr.Tasks.Go(func() {
		st.run()
		s.forget(ref, st)
	}) {
		return nil, buserr.ErrClosed
	}
	s.seats[ref], s.all[st] = st, struct{}{}
	return st, nil
}

func (s *Service) forget(ref mapping.Ref, st *seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.all, st); s.seats[ref] == st {
		delete(s.seats, ref)
	}
}
