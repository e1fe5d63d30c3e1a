package core

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// source is all that a client holds of one entity, its dead-letter queue or one
// of its sessions. The client's receivers share it, and it outlives them while
// messages are locked.
type source struct {
	bus *Bus
	id  uint32
	ref mapping.Ref
	// queue is the entity's own queue or, if isDeadLetters, its DLQ.
	queue         string
	isDeadLetters bool
	session       *Session
	// defaults stands in for a record that the entity does not have.
	defaults *entity
	// wake tells a waiting receiver to look again.
	wake chan struct{}
	// ended is closed when the source may no longer be used.
	ended chan struct{}
	// io is held while consumers are started, stopped or looked past.
	io       turn
	suspects *rate.Limiter
	// receivers is guarded by the bus's mutex.
	receivers int

	mu       sync.Mutex
	endCause error
	// taps is replaced, never changed.
	taps     []*tap
	nextTap  int
	locks    map[uint64]*held
	lastLock uint64
	// returned has the failed deliveries of the messages that went back to the broker from here.
	returned map[messageLife]uint32

	waiting     int
	lastUsed    time.Time
	pace        pace
	acks        ackTiming
	averageSize int

	timer   *time.Timer
	timerAt time.Time
}

// Token identifies a lock: the client, the source and the lock's number there.
type Token = [16]byte

func (s *source) token(number uint64) (token Token) {
	binary.BigEndian.PutUint32(token[0:], s.bus.nonce)
	binary.BigEndian.PutUint32(token[4:], s.id)
	binary.BigEndian.PutUint64(token[8:], number)
	return token
}

// holderOf returns the source that gave out a token, which is most often s, or nil.
func (s *source) holderOf(token Token) (holder *source, number uint64) {
	b, id, number := s.bus, binary.BigEndian.Uint32(token[4:]), binary.BigEndian.Uint64(token[8:])
	switch {
	case binary.BigEndian.Uint32(token[0:]) != b.nonce:
		return nil, 0
	case id == s.id:
		return s, number
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sourceByID[id], number
}

// newSource registers a source. The caller holds the bus's mutex.
func (b *Bus) newSource(ref mapping.Ref, queue string) *source {
	b.lastSource++
	s := &source{
		bus: b, id: b.lastSource, ref: ref, queue: queue, isDeadLetters: queue != ref.Queue(),
		defaults: &entity{Entity: Entity{Definition: mapping.Definition{Ref: ref}}},
		wake:     make(chan struct{}, 1), ended: make(chan struct{}), io: newTurn(),
		suspects: rate.NewLimiter(suspectsPerSecond, suspectBurst),
		locks:    map[uint64]*held{}, returned: map[messageLife]uint32{},
	}
	b.sourceByID[s.id] = s
	return s
}

// attach returns the source for a queue, with one more receiver.
func (b *Bus) attach(ref mapping.Ref, deadLetters bool) (*source, error) {
	queue := ref.Queue()
	if deadLetters {
		queue = naming.DeadLetterQueue(queue)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Err() != nil {
		return nil, errClosed
	}
	key := sourceKey{ref, queue}
	s := b.sources[key]
	if s == nil {
		s = b.newSource(ref, queue)
		b.sources[key] = s
	}
	s.receivers++
	return s, nil
}

type sourceKey struct {
	ref   mapping.Ref
	queue string
}

// retireIfUnused forgets a source that has no receiver and holds nothing.
func (s *source) retireIfUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if key := (sourceKey{s.ref, s.queue}); s.receivers == 0 && len(s.taps) == 0 && b.sources[key] == s {
		delete(b.sources, key)
		delete(b.sourceByID, s.id)
	}
}

func (s *source) String() string {
	if s.isDeadLetters {
		return "the dead-letter queue of " + s.ref.String()
	}
	return s.ref.String()
}

// entity returns the settings as last read.
func (s *source) entity() *entity {
	if e := s.bus.catalog.stored(s.ref); e != nil {
		return e
	}
	return s.defaults
}

// freshEntity returns the settings for receiving, or why that may not be done. Only with mayDelete does it clear idle entities away.
func (s *source) freshEntity(ctx context.Context, mayDelete bool) (*entity, error) {
	if err := s.bus.prepareToReceive(ctx, s.ref, mayDelete); err != nil {
		return nil, err
	}
	e := s.entity()
	if e.unreadable != nil {
		return nil, e.unreadable
	}
	return e, e.checkStatus(mapping.ReceiveDisabled)
}

func (b *Bus) prepareToReceive(ctx context.Context, ref mapping.Ref, mayDelete bool) error {
	if err := b.catalog.refresh(ctx, receiverLease); err != nil {
		return err
	}
	if mayDelete {
		b.catalog.sweepIfDue()
	}
	b.relayAround(ref.Exchange(), true)
	err := errors.Join(b.catalog.checkReadable(), b.touch(ctx, b.catalog.stored(ref), mayDelete))
	if err == nil && ref.Kind == mapping.KindSubscription {
		err = b.touch(ctx, b.catalog.stored(mapping.TopicRef(ref.Topic)), mayDelete)
	}
	return err
}

// touchEvery is how often a waiting receiver must show that it is there, or 0.
func (b *Bus) touchEvery(ref mapping.Ref) (interval time.Duration) {
	if b.relayAround(ref.Exchange(), true) {
		interval = relayLinger / 2
	}
	for _, e := range []*entity{b.catalog.stored(ref), b.catalog.stored(mapping.TopicRef(ref.Topic))} {
		if e != nil && e.Settings.AutoDeleteOnIdle > 0 {
			if own := touchInterval(e.Settings.AutoDeleteOnIdle); interval == 0 || own < interval {
				interval = own
			}
		}
	}
	return interval
}

// check returns why the source has ended, or nil.
func (s *source) check() error {
	select {
	case <-s.ended:
		return s.endCause
	default:
		return nil
	}
}
