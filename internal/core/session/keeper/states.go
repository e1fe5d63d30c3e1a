package keeper

import (
	"context"
	"fmt"
	"sync"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// MaxStates is how many sessions of an entity can have a state. It bounds the keeper's memory.
const MaxStates = 300_000

// states keeps the states of an entity's sessions on a shelf, which it loads at first use. Their queue exists while there is one.
type states struct {
	*entity
	name  string
	shelf *shelf.Shelf
	// loading is held during the load.
	loading syncx.Mutex

	// mu guards the fields below. The shelf's mutex may be held while it is taken.
	mu   sync.Mutex
	byID map[string]state
	// outdated has the records that the load found to be replaced.
	outdated     []*shelf.Item
	lastPosition int64
	// wasEmpty says that the queue was found with no record in it, and exists that it may be there now.
	isLoaded, wasEmpty, exists bool
}

// state is a session's latest record.
type state struct {
	item *shelf.Item
	// position is a sequence number, and so also says when it was set.
	position  int64
	bytes     int32
	isRemoval bool
}

func newState(item *shelf.Item, position int64, body []byte, isRemoval bool) state {
	return state{item, position, int32(len(body)), isRemoval} //nolint:gosec // A state has at most 16 MiB.
}

func newStates(e *entity) *states {
	s := &states{entity: e, name: names.StateQueue(e.queue), byID: map[string]state{}}
	s.shelf = shelf.New(e.Deps.Deps, shelf.Config{Queue: e.Store.Queue(s.name), Allow: keepsStates, Found: func(item *shelf.Item, d broker.Delivery) {
		id, _ := wire.Text(d.Message, filter.SessionID)
		s.mu.Lock()
		defer s.mu.Unlock()
		if outdated := s.recordLocked(id, newState(item, wire.Position(d.Message), d.Body, wire.IsRemoval(d.Message))); outdated != nil {
			s.outdated = append(s.outdated, outdated)
		}
	}})
	return s
}

func keepsStates(l policies.Limits) error {
	if key := l.FirstOf(policy.Expires, policy.MessageTTL); key != "" {
		return l.Refusal(key, "would delete the session's state")
	}
	return nil
}

// recordLocked enters a record, and returns the item of whichever has lost, or nil.
func (s *states) recordLocked(id string, next state) (outdated *shelf.Item) {
	s.lastPosition = max(s.lastPosition, next.position)
	last, found := s.byID[id]
	if found && last.position > next.position {
		return next.item
	}
	s.byID[id] = next
	return last.item
}

func (s *states) load(ctx context.Context) error {
	if err := s.loading.Lock(ctx); err != nil {
		return err
	}
	defer s.loading.Unlock()
	if s.isLoaded {
		return nil
	}
	exists, err := s.entity.load(ctx, s.shelf, s.name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	outdated := s.outdated
	s.isLoaded, s.exists, s.wasEmpty, s.outdated = true, exists, exists && len(s.byID) == 0, nil
	var removals []*shelf.Item
	for id, latest := range s.byID {
		if latest.isRemoval {
			removals = append(removals, latest.item)
			delete(s.byID, id)
		}
	}
	s.mu.Unlock()
	return s.retire(ctx, outdated, removals)
}

// retire acks outdated records, and only then removals, without which a crash could bring an outdated one back.
func (s *states) retire(ctx context.Context, outdated, removals []*shelf.Item) error {
	for _, item := range outdated {
		s.shelf.Remove(item)
	}
	if len(removals) == 0 {
		return nil
	}
	if err := s.shelf.Flush(ctx); err != nil {
		return err
	}
	for _, item := range removals {
		s.shelf.Remove(item)
	}
	return nil
}

// get returns the message whose body is a session's state, or nil.
func (s *states) get(ctx context.Context, id string) (*broker.Message, error) {
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	for {
		s.mu.Lock()
		latest, found := s.byID[id]
		wasEmpty := s.wasEmpty
		s.mu.Unlock()
		if !found && wasEmpty {
			return nil, s.explainEmpty(ctx)
		} else if !found {
			return nil, nil //nolint:nilnil // Having no state is no error.
		}
		// If it is gone, another has replaced it.
		if messages, err := s.shelf.Get(ctx, latest.item); err != nil || messages[0] != nil {
			return messages[0], err
		}
	}
}

// explainEmpty returns nil if a queue without a state can only be what a keeper left who died.
func (s *states) explainEmpty(ctx context.Context) error {
	l := s.Policies.Of(ctx, s.name, policies.MaxAge)
	if key := l.FirstOf(policy.MessageTTL); key != "" {
		return l.Refusal(key, "has deleted the sessions' states")
	}
	if !l.Known {
		return fmt.Errorf("queue %q has no state left: a policy such as message-ttl has deleted them, or the client "+
			"that removed the last has died: see `relbus doctor`, and then set the state again or delete that queue", s.name)
	}
	return nil
}

// set returns once the broker has confirmed a session's state. Nil removes it. A position of 0 stands for now.
func (s *states) set(ctx context.Context, id string, body []byte, position int64) error {
	if err := s.load(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	_, found := s.byID[id]
	isFull := len(s.byID) >= MaxStates
	if position == 0 {
		position = max(s.lastPosition+1, s.tr.Process.Sequencer.Next())
		s.lastPosition = position
	}
	s.exists = s.exists || body != nil
	s.mu.Unlock()
	switch {
	case !found && body == nil:
		return nil
	case !found && isFull:
		return buserr.ResourceLimitExceeded.Mark(fmt.Errorf("%d sessions have a state, which is the limit: set to nil those of sessions that have ended", MaxStates))
	}
	items, err := s.shelf.Put(ctx, wire.StateRecord(id, body, position))
	if err != nil {
		return err
	}

	var outdated, removals []*shelf.Item
	s.mu.Lock()
	if item := s.recordLocked(id, newState(items[0], position, body, body == nil)); item != nil {
		outdated = append(outdated, item)
	}
	if s.byID[id].isRemoval {
		removals = items
		delete(s.byID, id)
	}
	s.mu.Unlock()
	return s.retire(ctx, outdated, removals)
}

// ids lists the sessions whose state was set at or after a sequence number.
func (s *states) ids(ctx context.Context, since int64) (ids []string, err error) {
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, latest := range s.byID {
		if latest.position >= since {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// describe adds their states to the summaries of sessions, and the bodies of those with up to maxBytes. Call ids first.
func (s *states) describe(ctx context.Context, sessions []protocol.Summary, maxBytes int) error {
	var (
		items  []*shelf.Item
		wanted []*protocol.Summary
	)
	s.mu.Lock()
	for i := range sessions {
		latest, found := s.byID[string(sessions[i].ID)]
		if sessions[i].StateSet, sessions[i].StateBytes = latest.position, int(latest.bytes); found && int(latest.bytes) <= maxBytes {
			items, wanted = append(items, latest.item), append(wanted, &sessions[i])
		}
	}
	s.mu.Unlock()
	if len(items) == 0 {
		return nil
	}
	messages, err := s.shelf.Get(ctx, items...)
	for i := 0; i < len(messages) && err == nil; i++ {
		m := messages[i]
		if m == nil { // Its owner has just changed it.
			m, err = s.get(ctx, string(wanted[i].ID))
		}
		if wanted[i].StateSet, wanted[i].StateBytes = 0, 0; m != nil {
			wanted[i].StateSet, wanted[i].StateBytes = wire.Position(m), len(m.Body)
		}
		if m != nil && len(m.Body) <= maxBytes {
			wanted[i].State = append([]byte{}, m.Body...)
		}
	}
	return err
}

// close gives the records back. It deletes a queue that this keeper has emptied, which would pass for one whose states were lost.
func (s *states) close(ctx context.Context) {
	isEmptied := s.isLoaded && s.exists && s.shelf.Len() == 0 && (!s.wasEmpty || s.explainEmpty(ctx) == nil)
	s.shelf.Close(ctx)
	if !isEmptied {
		return
	}
	if left, err := s.awaitRelease(ctx, s.name, s.lock); left.Exists && left.Ready == 0 && err == nil {
		s.Store.Forget(s.name)
		_ = s.lock.DeleteQueue(ctx, s.name) // If this fails, the next keeper tries again.
	}
}
