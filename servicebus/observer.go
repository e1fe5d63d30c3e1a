package servicebus

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Observer is the hook for telemetry; package otelbus has one for OpenTelemetry.
// It is called, concurrently, as each operation begins, and end is called with
// the outcome. The context that it returns must derive from ctx: a [Handler] gets it.
type Observer func(ctx context.Context, op *Operation) (_ context.Context, end func(error))

// OperationName says what an [Operation] does.
type OperationName string

// The operations. A processor's retry is an OperationAbandon.
const (
	OperationSend       OperationName = "send"
	OperationSchedule   OperationName = "schedule"
	OperationReceive    OperationName = "receive"
	OperationProcess    OperationName = "process"
	OperationComplete   OperationName = "complete"
	OperationAbandon    OperationName = "abandon"
	OperationDefer      OperationName = "defer"
	OperationDeadLetter OperationName = "dead_letter"
)

// Operation is what an [Observer] is told.
type Operation struct {
	Name OperationName
	// Server is the first host:port of the connection string, or "" offline.
	Server       string
	QueueOrTopic string
	// Subscription is "" for a queue or a send.
	Subscription string
	// MessageIDs has one entry for each message that is being sent or scheduled.
	MessageIDs []string
	// Messages are those being processed or settled or, once a receive ends, those that it got.
	Messages []*ReceivedMessage
	// Properties may be set by the observer as a send or schedule begins. They go
	// out as application properties of each message that has room for them, and
	// none of those names yet. The caller's messages stay as they are.
	Properties map[string]any
}

// observed reports the operations on one entity. It is nil if the client has no observer.
type observed struct {
	observer Observer
	entity   Operation
}

func (c *Client) observe(ref mapping.Ref) *observed {
	if c.observer == nil {
		return nil
	}
	o := &observed{c.observer, Operation{QueueOrTopic: ref.Name}}
	if ref.Kind == mapping.KindSubscription {
		o.entity.QueueOrTopic, o.entity.Subscription = ref.Topic, ref.Name
	}
	if hosts := c.bus.Transport.Endpoint.Hosts; len(hosts) > 0 {
		o.entity.Server = hosts[0]
	}
	return o
}

func (o *observed) operation(name OperationName) *Operation {
	op := o.entity
	op.Name = name
	return &op
}

// ending ends an operation.
type ending func(error)

func (end ending) with(err error) error {
	end(err)
	return err
}

func endNothing(error) {}

// beginReceive returns a function to pass the receive's results through.
func (o *observed) beginReceive(ctx context.Context) func([]*ReceivedMessage, error) ([]*ReceivedMessage, error) {
	if o == nil {
		return func(messages []*ReceivedMessage, err error) ([]*ReceivedMessage, error) { return messages, err }
	}
	op := o.operation(OperationReceive)
	_, end := o.observer(ctx, op)
	return func(messages []*ReceivedMessage, err error) ([]*ReceivedMessage, error) {
		op.Messages = messages
		end(err)
		return messages, err
	}
}

// beginOn begins an operation on one received message.
func (o *observed) beginOn(ctx context.Context, name OperationName, m *ReceivedMessage) (context.Context, ending) {
	if o == nil || m == nil {
		return ctx, endNothing
	}
	op := o.operation(name)
	op.Messages = []*ReceivedMessage{m}
	return o.observer(ctx, op)
}

// beginOnAll begins one operation on many received messages.
func (o *observed) beginOnAll(ctx context.Context, name OperationName, messages []*ReceivedMessage) (end ending) {
	if o == nil || len(messages) == 0 {
		return endNothing
	}
	op := o.operation(name)
	op.Messages = slices.DeleteFunc(slices.Clone(messages), func(m *ReceivedMessage) bool { return m == nil })
	_, end = o.observer(ctx, op)
	return end
}

// beginSend replaces each of messages by a copy with the observer's properties.
func (o *observed) beginSend(ctx context.Context, name OperationName, messages []broker.Message) (end ending) {
	if o == nil {
		return endNothing
	}
	op := o.operation(name)
	op.MessageIDs = make([]string, len(messages))
	for i := range messages {
		if messages[i].MessageID == "" { // The observer is told before the sender would make one.
			messages[i].MessageID = uuid.NewString()
		}
		op.MessageIDs[i] = messages[i].MessageID
	}
	_, end = o.observer(ctx, op)
	for i := range messages {
		addProperties(&messages[i], op.Properties)
	}
	return end
}

func addProperties(m *broker.Message, properties map[string]any) {
	if len(properties) == 0 {
		return
	}
	for name := range properties {
		if _, ok := m.Headers[name]; ok {
			return
		}
	}
	// Telemetry must not be why a send fails.
	if d := wire.Reopen(m); d.SetProperties(properties) == nil {
		*m = d.Message
	}
}
