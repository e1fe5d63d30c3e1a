// Package session is message sessions: one owner for each across processes, its messages in order, and its state.
//
// Each session with messages has a queue of its own, so that none blocks another. Clients
// that use sessions take turns to move messages there from the entity's queue.
//
// Two locks in the broker keep processes apart. A session's lock makes its holder the owner. Only the
// holder of the entity's queue lock moves messages, or creates or deletes a session's queue. An owner
// may wait for the queue lock, and its holder takes no session's. Session.mu and dispatcher.mu guard their own
// fields, and no lock is taken under them.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/dlq"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

const (
	// acceptTimeout is how long the service bus waits for a free session.
	acceptTimeout = time.Minute
	maxID         = 255
)

// Deps are the parts that sessions stand on.
type Deps struct {
	Transport   *transport.Transport
	Policies    *policies.Reader
	Creator     *storage.Creator
	Store       *storage.Store
	Catalog     *catalog.Catalog
	Usage       *catalog.Usage
	Gate        *admission.Gate
	Queues      *browse.Queues
	DeadLetters *dlq.Writer
	Receivers   *receive.Service
}

// Service accepts and lists a client's sessions.
type Service struct {
	deps      Deps
	tr        *transport.Transport
	acceptors syncx.Cache[*acceptor]
}

// NewService returns a Service.
func NewService(deps Deps) *Service {
	return &Service{deps: deps, tr: deps.Transport, acceptors: syncx.NewCache[*acceptor]()}
}

// Accept locks one session, whether or not it has messages.
func (s *Service) Accept(ctx context.Context, ref mapping.Ref, id string, options receive.Options) (*Session, error) {
	if len(id) > maxID {
		return nil, buserr.ArgumentOutOfRange.Mark(fmt.Errorf("the session id has %d bytes, over the limit of %d: shorten it", len(id), maxID))
	}
	a, err := s.prepareToAccept(ctx, ref)
	var opened *opening
	if err == nil {
		opened, err = a.byID(ctx, id)
	}
	if err != nil {
		return nil, s.tr.Explain(ref, err)
	}
	return start(a, opened, options)
}

// AcceptNext locks a session that has messages. It waits for one until
// ctx's deadline or for a minute, and then fails with CodeTimeout.
func (s *Service) AcceptNext(ctx context.Context, ref mapping.Ref, options receive.Options) (*Session, error) {
	a, err := s.prepareToAccept(ctx, ref)
	if err != nil {
		return nil, s.tr.Explain(ref, err)
	}
	waiting, cancel := context.WithTimeout(ctx, acceptTimeout)
	defer cancel()
	defer a.dispatcher.use()()

	var opened *opening
	for pause := syncx.MinPoll; err == nil; pause = min(2*pause, syncx.MaxPoll/2) {
		// A ticket from this process ends the pause at once. Only polling finds those of other processes.
		newTicket := s.tr.Process.Activity(a.tickets.name())
		err = s.tr.Conns.Retry(waiting, func() (err error) {
			if _, err = s.prepare(waiting, ref, true); err == nil {
				opened, err = a.next(waiting)
			}
			return err
		})
		if opened != nil {
			return start(a, opened, options)
		}
		if err == nil {
			err = s.tr.Tasks.SleepUnless(waiting, syncx.Jitter(pause), newTicket)
		}
	}
	switch {
	case buserr.IsTransient(err) || waiting.Err() == nil || errors.Is(ctx.Err(), context.Canceled):
		return nil, s.tr.Explain(ref, err)
	case ctx.Err() != nil:
		return nil, buserr.Errorf(buserr.CodeTimeout, "%v had no free session with messages: %w", ref, ctx.Err())
	default:
		return nil, buserr.Errorf(buserr.CodeTimeout, "%v had no free session with messages for %v: try again", ref, acceptTimeout)
	}
}

// List returns, in order, the ids of the sessions that have messages or
// a state, or only those whose state was set after a time. It needs the management API.
func (s *Service) List(ctx context.Context, ref mapping.Ref, stateAfter *time.Time) ([]string, error) {
	a, err := s.prepare(ctx, ref, false)
	for moved := true; moved && err == nil; {
		moved, err = a.dispatcher.dispatch(ctx, true)
		if ready, _ := s.tr.Objects.Ready(ctx, a.queue); ready < browse.BatchSize {
			break // Do not chase a busy sender.
		}
	}
	var queues []broker.QueueInfo
	if err == nil {
		queues, err = ListQueues(ctx, s.tr.Inspector, a.queue)
	}
	var ids []string
	for i := 0; i < len(queues) && err == nil; i++ {
		var isListed bool
		id, _ := queues[i].Arguments[idArgument].(string)
		if isListed, err = s.isListed(ctx, states{a.entity}, id, queues[i].Name, stateAfter); isListed {
			ids = append(ids, id)
		}
	}
	if err != nil {
		return nil, s.tr.Explain(ref, err)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (s *Service) isListed(ctx context.Context, states states, id, queue string, stateAfter *time.Time) (bool, error) {
	isState := queue == states.stateQueue(id)
	switch {
	case stateAfter == nil && isState:
		return true, nil
	case stateAfter == nil:
		// An owner's messages are unacked, which only the lagging statistics show. So a consumer counts too.
		stats, answered, err := s.tr.Objects.TimedStat(ctx, queue, true)
		if buserr.IsMissing(err) {
			return false, nil
		}
		return err == nil && (!answered || stats != broker.QueueStats{}), err
	case isState:
		m, err := states.read(ctx, id)
		return m != nil && m.Sequence >= wire.SequenceAt(stateAfter.Add(time.Microsecond)), err
	default:
		return false, nil
	}
}

func (s *Service) prepareToAccept(ctx context.Context, ref mapping.Ref) (*acceptor, error) {
	a, err := s.prepare(ctx, ref, true)
	if err != nil {
		return nil, err
	}
	return a, a.tickets.prepare(ctx)
}

// prepare fails unless the entity has sessions and may be received from.
func (s *Service) prepare(ctx context.Context, ref mapping.Ref, mayDelete bool) (*acceptor, error) {
	if err := cmp.Or(s.tr.Tasks.Check(ctx), ref.Check()); err != nil {
		return nil, err
	}
	if err := s.deps.Receivers.Prepare(ctx, ref, mayDelete); err != nil {
		return nil, err
	}
	if _, err := s.tr.Objects.Stat(ctx, ref.Queue()); err != nil {
		return nil, err
	}
	e := s.deps.Catalog.Stored(ref)
	if e == nil || !e.Settings.RequiresSession {
		return nil, buserr.NotAllowed.Mark(errors.New("it has no sessions: use a Receiver, or create it with RequiresSession"))
	}
	a := s.acceptors.GetOrAdd(ref.String(), func() *acceptor {
		return newAcceptor(&entity{Deps: &s.deps, tr: s.tr, ref: ref, queue: ref.Queue()})
	})
	return a, errors.Join(e.Unreadable, e.CheckStatus(mapping.ReceiveDisabled))
}
