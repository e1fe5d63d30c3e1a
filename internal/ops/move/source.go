// Package move moves messages from the entities of a [Source] to those of a broker.
//
// A message leaves its source only after the target's broker has confirmed that a queue holds its copy. [Carrier.Put]
// is the one place where that happens. So a kill or a fault loses nothing, and can leave one batch in both places.
//
// A [Plan] pairs the entities and makes passes over them. In a pass, a source reads one state of one entity into a
// [Flow], which selects, keeps the rate and counts, and a target publishes. [Broker] is the source on RabbitMQ.
// Package internal/azure has the other, so that this one does not compile Azure's SDK.
package move

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// State is a state that messages are in. They arrive in the same one.
type State string

// The states.
const (
	Active    State = "active"
	Scheduled State = "scheduled"
	Deferred  State = "deferred"
	Dead      State = "dead"
)

// States lists them in the order in which they move, so that a message which changes its state meanwhile is met
// later. It also has a deferred message arrive before the active one whose handler will ask for it.
func States() []State { return []State{Scheduled, Deferred, Active, Dead} }

// In points to the state's count.
func (s State) In(c *view.MessageCounts) *int {
	return map[State]*int{Active: &c.Active, Scheduled: &c.Scheduled, Deferred: &c.Deferred, Dead: &c.Dead}[s]
}

// Entity is a queue, topic or subscription of a source.
type Entity struct {
	mapping.Ref
	// BySession has the states whose messages are taken through a [Session].
	BySession []State
}

// Source is where messages come from. It gives each with its time to live in force, its sequence number and its enqueue time.
type Source interface {
	// String names the source, with no secret.
	String() string
	// Match finds the entities that a name or a pattern stands for. It fails if there is none.
	Match(ctx context.Context, pattern string) ([]Entity, error)
	// Count says what the entities hold.
	Count(ctx context.Context, entities []Entity) ([]view.MessageCounts, error)
	// Look shows a dry run's flow the messages of its state, and changes none.
	Look(ctx context.Context, e Entity, f *Flow) error
	// Take goes once through the messages of the flow's state.
	Take(ctx context.Context, e Entity, f *Flow) error
	// Sessions lists those that have messages or a state.
	Sessions(ctx context.Context, e Entity) ([]Listed, error)
	// Accept locks a session. It returns nil and no error if a receiver has that.
	Accept(ctx context.Context, e Entity, session Listed) (Session, error)
}

// Listed is a session that a source has listed.
type Listed struct {
	ID string
	// Messages is for the source's own use, if its list tells how many there are.
	Messages int
}

// Session is a locked session of a source.
type Session interface {
	// Take is [Source.Take] for the session's messages, in order.
	Take(ctx context.Context, f *Flow) error
	State(ctx context.Context) ([]byte, error)
	// SetState removes the state if it is given nil.
	SetState(ctx context.Context, state []byte) error
	// LockedUntil and Renew are called by one goroutine, beside the other calls.
	LockedUntil() time.Time
	Renew(ctx context.Context) (time.Time, error)
	// Close gives back the messages that were not removed, and counts no delivery for them.
	Close(ctx context.Context) error
}
