package servicebustest

import (
	"fmt"
	"sync"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// spy stands between a bus's clients and its broker, to see what passes and to inject faults.
type spy struct {
	mu          sync.Mutex
	definitions []mapping.Definition
	conns       []broker.Conn
	readers     map[*spiedReader]struct{}
	traps       []trap
	// stories has the latest of all the messages sent.
	stories []*story
	sent    int
	changed chan struct{}
}

// story is a message that was sent, and what clients have done with it since.
type story struct {
	message broker.Message
	to      string
	err     error
	events  []string
}

func newSpy(definitions []mapping.Definition) *spy {
	return &spy{definitions: definitions, readers: map[*spiedReader]struct{}{}}
}

func (s *spy) watch(conn broker.Conn) broker.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = append(s.conns, conn)
	return &spiedConn{conn, s}
}

func (s *spy) takeConns() (conns []broker.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	conns, s.conns = s.conns, nil
	return conns
}

func (s *spy) entities() []mapping.Definition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.definitions
}

func (s *spy) learn(entities []catalog.Entity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.definitions = nil
	for _, e := range entities {
		s.definitions = append(s.definitions, e.Definition)
	}
}

// nextChange returns a channel that is closed when a client next moves a message.
func (s *spy) nextChange() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// held counts the unsettled messages that clients have of an entity's queue.
func (s *spy) held(queue string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.readers {
		if r.owner == queue && !r.isDeadLetters && r.pull() == nil {
			n += len(r.unsettled)
		}
	}
	return n
}

// The caller of these methods holds the mutex.

func (s *spy) announce() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *spy) note(m *broker.Message, queue, event string) {
	for _, story := range s.stories {
		if story.message.Sequence == wire.Sequence(m) {
			story.events = append(story.events, fmt.Sprintf("then, at %q: %s", pathOf(s.definitionOf(queue).Ref), event))
		}
	}
}

func (s *spy) definitionOf(queue string) mapping.Definition {
	for _, d := range s.definitions {
		if d.Queue() == queue {
			return d
		}
	}
	return mapping.Definition{Ref: mapping.QueueRef(queue)}
}

// ownerOf returns the queue or topic that an exchange or queue serves, and in what role if it is a helper.
func ownerOf(name string) (string, naming.Role) {
	if h, ok := naming.ParseHelper(name); ok {
		return h.Owner, h.Role
	}
	if queue, ok := naming.ParseDeadLetterQueue(name); ok {
		return queue, ""
	}
	if queue, ok := naming.ParseDeadLetterExchange(name); ok {
		return queue, ""
	}
	return name, ""
}

// copiesFor says how many copies of m the rules that run on receipt make for an entity.
func copiesFor(d mapping.Definition, m *broker.Message) (int, error) {
	if !d.EvaluatesOnReceipt() || wire.Accepted(m, d.Queue()) {
		return 1, nil
	}
	rules, err := filter.Compile(d.Rules...)
	if err != nil {
		return 0, err
	}
	copies, err := rules.Evaluate(wire.ForRules(m))
	return len(copies), err
}
