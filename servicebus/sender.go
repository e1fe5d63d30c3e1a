package servicebus

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// Sender sends to a queue or topic. Concurrent sends share round trips.
type Sender struct {
	bus      *core.Bus
	sender   *send.Sender
	namesake *namesake[*send.Sender]
	observed *observed
	closed   atomic.Bool
	// lastBatchSize is the room that the next batch starts with.
	lastBatchSize atomic.Int64
	// spare is the list in which the last batch was stamped and sent, for the next to use.
	spare atomic.Pointer[[]broker.Message]
}

// maxSpare keeps an idle sender under half a megabyte.
const maxSpare = 2000

type (
	// NewSenderOptions configures [Client.NewSender].
	NewSenderOptions struct{}
	// SendMessageOptions configures [Sender.SendMessage].
	SendMessageOptions struct{}
	// SendAMQPAnnotatedMessageOptions configures [Sender.SendAMQPAnnotatedMessage].
	SendAMQPAnnotatedMessageOptions struct{}
	// SendMessageBatchOptions configures [Sender.SendMessageBatch].
	SendMessageBatchOptions struct{}
	// ScheduleMessagesOptions configures [Sender.ScheduleMessages].
	ScheduleMessagesOptions struct{}
	// ScheduleAMQPAnnotatedMessagesOptions configures [Sender.ScheduleAMQPAnnotatedMessages].
	ScheduleAMQPAnnotatedMessagesOptions struct{}
	// CancelScheduledMessagesOptions configures [Sender.CancelScheduledMessages].
	CancelScheduledMessagesOptions struct{}
)

// NewSender returns a sender. It declares nothing and does no I/O: a missing
// entity shows at the first send, as [CodeNotFound]. The name may also be a URL, such as "sb://namespace/orders".
func (c *Client) NewSender(queueOrTopic string, _ *NewSenderOptions) (*Sender, error) {
	if err := c.checkEntityPath(queueOrTopic); err != nil {
		return nil, err
	}
	name := queueOrTopic
	if p := names.ParsePath(name); p.Ref.Kind == mapping.KindQueue && p.SubQueue == 0 && naming.CheckTopic(p.Ref.Name) == nil {
		name = p.Ref.Name
	}
	sender, err := c.bus.Senders.NewSender(name)
	if err != nil {
		return nil, buserr.Coded(err)
	}
	s := &Sender{bus: c.bus, sender: sender, observed: c.observe(mapping.TopicRef(name))}
	if name != queueOrTopic {
		if literal, err := c.bus.Senders.NewSender(queueOrTopic); err == nil {
			s.namesake = &namesake[*send.Sender]{value: literal, name: queueOrTopic, exists: c.bus.Transport.Objects.ExchangeExists}
		}
	}
	return s, nil
}

// SendMessage returns nil once the broker has confirmed the message. A topic
// with no subscription for it accepts and drops it. If the context ends or the
// connection is lost, the message may have arrived all the same.
func (s *Sender) SendMessage(ctx context.Context, message *Message, _ *SendMessageOptions) error {
	return s.sendOne(ctx, message)
}

// SendAMQPAnnotatedMessage is [Sender.SendMessage] for a message in AMQP 1.0's terms.
func (s *Sender) SendAMQPAnnotatedMessage(ctx context.Context, message *AMQPAnnotatedMessage, _ *SendAMQPAnnotatedMessageOptions) error {
	return s.sendOne(ctx, message)
}

// SendMessageBatch sends the messages in order, and returns nil once the broker
// has confirmed them all. It is not atomic: after an error, some may have arrived.
func (s *Sender) SendMessageBatch(ctx context.Context, batch *MessageBatch, _ *SendMessageBatchOptions) error {
	if batch == nil {
		return buserr.Errorf(CodeInvalidArgument, "the batch is nil: get one from NewMessageBatch")
	}
	messages := batch.appendTo(orZero(s.spare.Swap(nil)))
	s.lastBatchSize.Store(int64(len(messages)))
	err := s.send(ctx, OperationSend, messages)
	if len(messages) <= maxSpare {
		clear(messages)
		s.spare.Store(new(messages[:0]))
	}
	return err
}

// ScheduleMessages sends messages that the broker holds back until a time, and
// returns their sequence numbers. They arrive whether or not the sender is still there.
func (s *Sender) ScheduleMessages(ctx context.Context, messages []*Message, scheduledEnqueueTime time.Time, _ *ScheduleMessagesOptions) ([]int64, error) {
	return schedule(ctx, s, messages, scheduledEnqueueTime)
}

// ScheduleAMQPAnnotatedMessages is [Sender.ScheduleMessages] for messages in AMQP 1.0's terms.
func (s *Sender) ScheduleAMQPAnnotatedMessages(ctx context.Context, messages []*AMQPAnnotatedMessage, scheduledEnqueueTime time.Time, _ *ScheduleAMQPAnnotatedMessagesOptions) ([]int64, error) {
	return schedule(ctx, s, messages, scheduledEnqueueTime)
}

// CancelScheduledMessages calls off messages that are not yet due. No peek shows them from then on.
// They stay in the broker until they are due, and are then dropped by the relbus receiver that meets them.
func (s *Sender) CancelScheduledMessages(ctx context.Context, sequenceNumbers []int64, _ *CancelScheduledMessagesOptions) error {
	sender, err := s.open(ctx)
	if err != nil {
		return err
	}
	return buserr.Coded(sender.Cancel(ctx, sequenceNumbers))
}

// Close makes later calls fail with [CodeClosed]. Sends that are under way go on.
func (s *Sender) Close(context.Context) error {
	s.closed.Store(true)
	return nil
}

type encodable interface {
	encode() (broker.Message, error)
}

// open returns the sender of the entity that is meant, unless a call may not begin.
func (s *Sender) open(ctx context.Context) (*send.Sender, error) {
	if s.closed.Load() {
		return nil, buserr.Errorf(CodeClosed, "the sender is closed: make a new one")
	}
	if err := s.bus.Transport.Tasks.Check(ctx); err != nil {
		return nil, err
	}
	return s.namesake.or(ctx, s.sender)
}

func (s *Sender) sendOne(ctx context.Context, message encodable) error {
	m, err := message.encode()
	if err != nil {
		return err
	}
	return s.send(ctx, OperationSend, []broker.Message{m})
}

func (s *Sender) send(ctx context.Context, name OperationName, messages []broker.Message) error {
	sender, err := s.open(ctx)
	if err != nil || len(messages) == 0 {
		return err
	}
	end := s.observed.beginSend(ctx, name, messages)
	return end.with(buserr.Coded(sender.Send(ctx, messages)))
}

func schedule[M encodable](ctx context.Context, s *Sender, messages []M, at time.Time) ([]int64, error) {
	encoded := make([]broker.Message, len(messages))
	for i, message := range messages {
		m, err := message.encode()
		if err != nil {
			return nil, err
		}
		d := wire.Draft{Message: m}
		d.Schedule(at)
		encoded[i] = d.Message
	}
	if err := s.send(ctx, OperationSchedule, encoded); err != nil {
		return nil, err
	}
	sequences := make([]int64, len(encoded))
	for i := range encoded {
		sequences[i] = encoded[i].Sequence
	}
	return sequences, nil
}
