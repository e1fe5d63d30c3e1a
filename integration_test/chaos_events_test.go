package integration_test

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// chaosEvent is one thing that a client tells the ledger.
type chaosEvent struct {
	Kind chaosKind
	// Name is a target for the sender's events, an inbox for a message's, and a call for the others.
	Name string `json:",omitempty"`
	// N is the message's number, and Count how many there are from that one on.
	N, Count int64 `json:",omitempty"`
	Sequence int64 `json:",omitempty"`
	// Due is when a scheduled message was to come.
	Due time.Time `json:",omitzero"`
	// IsRepeat says that the message is the second sending of its id.
	IsRepeat bool `json:",omitempty"`
	// At is when a message was handed out, or when the first sending of a repeated id began.
	At   time.Time     `json:",omitzero"`
	Over time.Duration `json:",omitempty"`
	Turn chatTurn      `json:",omitzero"`
	Text string        `json:",omitempty"`
}

type chaosKind string

// The sender tells of these once its call has returned nil.
const (
	eventConfirmed chaosKind = "confirmed"
	eventScheduled chaosKind = "scheduled"
	eventCancelled chaosKind = "cancelled"
	eventRepeated  chaosKind = "repeated"
)

// A consumer tells of these before it settles the message, so that its death hides nothing.
const (
	eventDone          chaosKind = "done"
	eventRetrying      chaosKind = "retrying"
	eventAbandoning    chaosKind = "abandoning"
	eventDeadLettering chaosKind = "dead-lettering"
	eventDeferring     chaosKind = "deferring"
)

const (
	// eventDeferred follows a deferral that returned nil, and eventFetched a fetch by number that did.
	eventDeferred chaosKind = "deferred"
	eventFetched  chaosKind = "fetched"
	// eventAsking has the ledger answer with the numbers to fetch.
	eventAsking chaosKind = "asking"
	// eventHolding says that the sender holds back, and has told of every send.
	eventHolding  chaosKind = "holding"
	eventRedriven chaosKind = "redriven"
	// eventAnswered says that a request has had its own reply.
	eventAnswered chaosKind = "answered"
	// eventMissing says that a processor has stopped because its entity is gone.
	eventMissing chaosKind = "missing"
	eventBlocked chaosKind = "blocked"
	eventOverran chaosKind = "overran"
	eventError   chaosKind = "error"
)

// repeatProperty marks the second sending of an id.
const repeatProperty = "repeat"

// sightingOf tells of a message in an inbox. A body that is no number gives -1, which the audit refuses.
func sightingOf(inbox chaosInbox, body []byte, properties map[string]any) chaosEvent {
	n, err := strconv.ParseInt(string(body), 10, 64)
	if err != nil {
		n = -1
	}
	return chaosEvent{Name: inbox.name(), N: n, IsRepeat: properties[repeatProperty] != nil}
}

// eventOf tells what becomes of a received message.
func eventOf(kind chaosKind, inbox chaosInbox, m *servicebus.ReceivedMessage) chaosEvent {
	e := sightingOf(inbox, m.Body, m.ApplicationProperties)
	e.Kind, e.Sequence = kind, *m.SequenceNumber
	if m.ScheduledEnqueueTime != nil {
		e.Due, e.At = *m.ScheduledEnqueueTime, time.Now()
	}
	return e
}

// tell sends the event from a child to the ledger.
func (e chaosEvent) tell() {
	line, _ := json.Marshal(e) // Every field can be encoded.
	childSay("%s", line)
}
