package receive

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/deferral"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/dlq"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// Deps are the parts that receiving stands on.
type Deps struct {
	Transport   *transport.Transport
	Policies    *policies.Reader
	Store       *storage.Store
	Catalog     *catalog.Catalog
	Usage       *catalog.Usage
	Gate        *admission.Gate
	Queues      *browse.Queues
	Delays      *delay.Chains
	DeadLetters *dlq.Writer
	Relays      *send.Relays
	Sessions    Sessions
}

// prepare brings the settings up to date, and counts as a use of the entity. Only with mayDelete does it clear idle entities away.
func (d *Deps) prepare(ctx context.Context, ref mapping.Ref, mayDelete bool) error {
	if err := d.Catalog.Refresh(ctx, catalog.ReceiverMaxAge); err != nil {
		return err
	}
	if mayDelete {
		d.Usage.SweepIfDue()
	}
	d.Relays.RunInto(ref.Exchange())
	err := errors.Join(d.Catalog.CheckReadable(), d.Usage.Touch(ctx, d.Catalog.Stored(ref), mayDelete))
	if err == nil && ref.Kind == mapping.KindSubscription {
		err = d.Usage.Touch(ctx, d.Catalog.Stored(mapping.TopicRef(ref.Topic)), mayDelete)
	}
	return err
}

// Options says what a Receiver is for.
type Options struct {
	// DeadLetters has it receive from the entity's dead-letter queue.
	DeadLetters bool
	// Deletes has it ack messages as it hands them out.
	Deletes bool
	// Isolated is for a receiver that serves somebody else than the client's other receivers do. It gets
	// channels of its own, so that no failure of theirs costs its locks, and takes only tokens of its own entity.
	Isolated bool
}

// Service is what a client's receivers share.
type Service struct {
	deps     Deps
	deferred *deferral.Finder
	lastID   atomic.Uint32

	mu   sync.Mutex
	byID map[uint32]*entityConsumer
	// shared has the consumers that further receivers may join.
	shared map[sharedKey]*entityConsumer
}

type sharedKey struct {
	ref   mapping.Ref
	queue string
}

// NewService returns a Service.
func NewService(deps Deps) *Service {
	s := &Service{deps: deps, byID: map[uint32]*entityConsumer{}, shared: map[sharedKey]*entityConsumer{}}
	s.deferred = deferral.NewFinder(deps.Transport, deps.Policies, deps.Queues)
	deps.Transport.Process.AddHolder(s)
	return s
}

// NewReceiver checks the names and does no I/O.
func (s *Service) NewReceiver(ref mapping.Ref, options Options) (*Receiver, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	key := sharedKey{ref, ref.Queue()}
	if options.DeadLetters {
		key.queue = naming.DeadLetterQueue(key.queue)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deps.Transport.Tasks.IsClosing() {
		return nil, buserr.ErrClosed
	}
	c := s.shared[key]
	if c == nil || options.Isolated {
		c = &entityConsumer{}
		c.init(s, origin{Deps: &s.deps, ref: ref, queue: key.queue, isDeadLetters: options.DeadLetters, settings: s.deps.Catalog.Follow(ref)}, make(chan struct{}, 1))
		s.byID[c.id()] = c
	}
	if !options.Isolated {
		s.shared[key] = c
	}
	c.receivers++
	return &Receiver{consumer: c, options: options}, nil
}

// NewSessionReceiver returns the receiver of a session, which signals wake when it has news.
func (s *Service) NewSessionReceiver(ref mapping.Ref, settings *catalog.Follower, session Session, wake chan struct{}, options Options) *SessionReceiver {
	r := &SessionReceiver{channel: queueChannel{kind: sessionChannel, queue: ref.Queue(), source: session, ready: readyQueue{isStrict: true}}}
	c := &r.consumer
	c.init(s, origin{Deps: &s.deps, ref: ref, queue: r.channel.queue, session: session, settings: settings}, wake)
	c.inventory.attach(&r.channel, nil)
	r.Receiver.consumer, r.Receiver.options, c.receivers = c, options, 1
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byID[c.id()] = c
	return r
}

// Scan passes visit the messages in one part of an entity, and leaves them there with no delivery counted. It
// holds a batch at a time, and ends at visit's first error. It does not see the messages that receivers hold, except those of sessions.
func (s *Service) Scan(ctx context.Context, ref mapping.Ref, part Part, options ScanOptions, visit func(Received) error) error {
	if err := cmp.Or(s.deps.Transport.Tasks.Check(ctx), ref.Check()); err != nil {
		return err
	}
	o := &origin{Deps: &s.deps, ref: ref, queue: ref.Queue(), isDeadLetters: part == Dead, settings: s.deps.Catalog.Follow(ref)}
	if part == Dead {
		o.queue = names.DeadQueue(ref)
	}
	return (&scan{origin: o, part: part, options: options, visit: visit}).run(ctx)
}

// KeepAliveEvery is how often one who waits for an entity's messages must call Prepare, or 0.
func (s *Service) KeepAliveEvery(ref mapping.Ref) time.Duration {
	return (&origin{Deps: &s.deps, ref: ref}).keepAliveEvery()
}

// Prepare does what must come before a receive from an entity: it brings the settings up to date, and
// counts as a use of the entity. Only with mayDelete does it clear idle entities away.
func (s *Service) Prepare(ctx context.Context, ref mapping.Ref, mayDelete bool) error {
	return s.deps.prepare(ctx, ref, mayDelete)
}

// WillNotHeal reports whether waiting is no cure for an error from receiving
// or, with bySession, from accepting a session.
func (s *Service) WillNotHeal(ref mapping.Ref, bySession bool, err error) bool {
	return s.willNotHeal(ref, err, func(e *catalog.Entry) bool {
		if e == nil {
			return bySession
		}
		return errors.Is(err, buserr.ErrOrderAtRisk) || e.Settings.RequiresSession != bySession || e.Settings.ForwardTo != ""
	})
}

// DeadLettersWillNotHeal is WillNotHeal for the dead-letter queue, which entities of every kind have.
func (s *Service) DeadLettersWillNotHeal(ref mapping.Ref, err error) bool {
	return s.willNotHeal(ref, err, func(*catalog.Entry) bool { return false })
}

// willNotHeal gives isUnfit the entity's stored settings, or nil if it has none.
func (s *Service) willNotHeal(ref mapping.Ref, err error, isUnfit func(*catalog.Entry) bool) bool {
	if !s.deps.Transport.Conns.HasConnected() {
		return true
	}
	if coded, ok := errors.AsType[*buserr.Error](err); ok {
		return coded.Code == buserr.CodeNotFound || coded.Code == buserr.CodeUnauthorizedAccess || coded.Code == buserr.CodeClosed
	}
	if buserr.IsBareContextError(err) {
		return false
	}
	if s.deps.Catalog.CheckReadable() != nil {
		return true
	}
	e := s.deps.Catalog.Stored(ref)
	return e != nil && e.Unreadable != nil || isUnfit(e)
}

// Close gives back every message that the client holds. Locked ones count a failed delivery. Sessions end by themselves.
func (s *Service) Close(ctx context.Context) {
	s.deps.Transport.Process.RemoveHolder(s)
	var ending sync.WaitGroup
	s.mu.Lock()
	for _, c := range s.byID {
		if c.origin.session == nil {
			ending.Go(func() { c.end(ctx) })
		}
	}
	s.mu.Unlock()
	ending.Wait()
	s.deferred.Close(ctx)
}

// issuerOf returns the consumer that a token names, or nil.
func (s *Service) issuerOf(token Token) *entityConsumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[tableOf(token)]
}

// leave reports whether the receiver that has closed was the consumer's last.
func (s *Service) leave(c *entityConsumer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.receivers--
	return c.receivers == 0
}

// forgetIfUnused forgets a consumer that has no receiver, and holds nothing or has ended.
func (s *Service) forgetIfUnused(c *entityConsumer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.receivers > 0 || len(c.inventory.allChannels()) > 0 && c.inventory.check() == nil {
		return
	}
	delete(s.byID, c.id())
	if key := (sharedKey{c.origin.ref, c.origin.queue}); s.shared[key] == c {
		delete(s.shared, key)
	}
}
