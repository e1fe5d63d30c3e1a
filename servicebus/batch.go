package servicebus

import (
	"context"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// defaultBatchBytes has room for the largest message.
const defaultBatchBytes = wire.MaxBodySize + 2*wire.MaxHeaderSize

// MessageBatch collects messages to be sent together, with one wait for the broker.
type MessageBatch struct {
	mu              sync.Mutex
	messages        []broker.Message
	bytes, maxBytes uint64
}

// MessageBatchOptions configures [Sender.NewMessageBatch].
type MessageBatchOptions struct {
	// MaxBytes limits the batch's size. The default is a little over 16 MiB.
	MaxBytes uint64
}

// AddMessageOptions configures [MessageBatch.AddMessage].
type AddMessageOptions struct{}

// AddAMQPAnnotatedMessageOptions configures [MessageBatch.AddAMQPAnnotatedMessage].
type AddAMQPAnnotatedMessageOptions struct{}

// NewMessageBatch returns an empty batch.
func (s *Sender) NewMessageBatch(ctx context.Context, options *MessageBatchOptions) (*MessageBatch, error) {
	if err := s.check(ctx); err != nil {
		return nil, err
	}
	return &MessageBatch{messages: make([]broker.Message, 0, s.lastBatchSize.Load()), maxBytes: orZero(options).MaxBytes}, nil
}

// AddMessage adds a copy of m, or returns [ErrMessageTooLarge] and leaves the batch as it was.
func (b *MessageBatch) AddMessage(m *Message, _ *AddMessageOptions) error { return b.add(m.encode()) }

// AddAMQPAnnotatedMessage is [MessageBatch.AddMessage] for a message in AMQP 1.0's terms.
func (b *MessageBatch) AddAMQPAnnotatedMessage(m *AMQPAnnotatedMessage, _ *AddAMQPAnnotatedMessageOptions) error {
	return b.add(m.encode())
}

func (b *MessageBatch) add(m broker.Message, err error) error {
	if err != nil {
		return err
	}
	size := uint64(wire.Size(&m)) //nolint:gosec // A size is not negative.
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.maxBytes == 0 {
		b.maxBytes = defaultBatchBytes
	}
	if b.bytes+size > b.maxBytes {
		return ErrMessageTooLarge
	}
	b.messages, b.bytes = append(b.messages, m), b.bytes+size
	return nil
}

// NumBytes is about how many bytes the batch takes on the wire.
func (b *MessageBatch) NumBytes() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

// NumMessages is how many messages the batch has.
func (b *MessageBatch) NumMessages() int32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int32(len(b.messages)) //nolint:gosec // Memory runs out first.
}

// appendTo copies the list of messages, so that sending leaves the batch free to be used again.
func (b *MessageBatch) appendTo(messages []broker.Message) []broker.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return append(messages, b.messages...)
}
