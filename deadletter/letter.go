package deadletter

import (
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/servicebus"
)

// The reasons that relbus and the broker give. A receiver may give any other.
const (
	ReasonMaxDeliveryCount = wire.ReasonMaxDeliveryCount
	ReasonExpired          = wire.ReasonExpired
	// ReasonRuleFailed means that a subscription's rule could not be evaluated.
	ReasonRuleFailed = wire.ReasonRuleFailed
	// ReasonNoSession means that a message with no session id reached an entity that requires one.
	ReasonNoSession = wire.ReasonNoSession
	// ReasonRejected means that a plain AMQP consumer rejected the message.
	ReasonRejected  = wire.ReasonRejected
	ReasonQueueFull = wire.ReasonQueueFull
	// ReasonMaxHops means that a message was forwarded four times along a circle, and would have been again.
	ReasonMaxHops = wire.ReasonMaxHops
	// ReasonUnrouted marks the messages that a topic has captured.
	ReasonUnrouted = wire.ReasonUnrouted
)

// Letter is a dead message. Reason, Description, Source and DiedAt are zero if its killer left none.
type Letter struct {
	servicebus.Message
	SequenceNumber int64
	EnqueuedTime   time.Time

	Reason, Description string
	// Source is the RabbitMQ queue that it died in, or the topic that had no taker for it.
	Source string
	// DiedAt has whole seconds if the broker killed it.
	DiedAt time.Time
	// Count is how often it has died: 2 if it was redriven once.
	Count int
}

func newLetter(m *broker.Message) *Letter {
	death, _ := wire.DeathOf(m)
	return &Letter{
		Message: servicebus.Message(wire.Decode(m)), SequenceNumber: wire.Sequence(m), EnqueuedTime: wire.Enqueued(m),
		Reason: death.Reason, Description: death.Description, Source: death.Source, DiedAt: death.At, Count: wire.Deaths(m),
	}
}

// Selection picks the letters that meet all of its conditions. A nil or zero Selection picks all.
type Selection struct {
	// Reasons and MessageIDs each pick a letter that has one of their values. A slice that is empty but not nil picks none.
	Reasons, MessageIDs []string
	// DiedBefore and DiedAfter never pick a letter whose time of death is unknown.
	DiedBefore, DiedAfter time.Time
	// Match is asked about each letter that meets the other conditions.
	Match func(*Letter) bool
	// Limit ends the call after so many letters have been picked.
	Limit int
}

func (s *Selection) check() error {
	if s.Limit < 0 {
		return fmt.Errorf("the Limit is %d: make it positive, or 0 for no limit", s.Limit)
	}
	return nil
}

func (s *Selection) hasConditions() bool {
	return s.Reasons != nil || s.MessageIDs != nil || !s.DiedBefore.IsZero() || !s.DiedAfter.IsZero() || s.Match != nil
}

func (s *Selection) picks(m *broker.Message) bool {
	switch death, _ := wire.DeathOf(m); {
	case s.Reasons != nil && !slices.Contains(s.Reasons, death.Reason),
		s.MessageIDs != nil && !slices.Contains(s.MessageIDs, m.MessageID),
		!s.DiedBefore.IsZero() && (death.At.IsZero() || !death.At.Before(s.DiedBefore)),
		!s.DiedAfter.IsZero() && !death.At.After(s.DiedAfter):
		return false
	}
	return s.Match == nil || s.Match(newLetter(m))
}
