package servicebus

import (
	"cmp"
	"context"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// defaultBatchBytes has room for the largest message.
	defaultBatchBytes = wire.MaxBodySize + 2*wire.MaxHeaderSize
	// minBatchBytes is the room in a batch for an entity whose messages must be smaller than that.
	minBatchBytes = 1 << 20
)

// MessageBatch collects messages to be sent together, with one wait for the broker.
type MessageBatch struct {
	mu              sync.Mutex
	messages        []broker.Message
	bytes, maxBytes uint64
	// maxMessage is the entity's limit for each message, or 0.
	maxMessage uint64
}

// MessageBatchOptions configures [Sender.NewMessageBatch].
type MessageBatchOptions struct {
	// MaxBytes limits the batch's size. The default is the entity's limit for a message, but
	// at least 1 MiB, or a little over 16 MiB if it has none.
	MaxBytes uint64
}

// AddMessageOptions configures [MessageBatch.AddMessage].
type AddMessageOptions struct{}

// AddAMQPAnnotatedMessageOptions configures [MessageBatch.AddAMQPAnnotatedMessage].
type AddAMQPAnnotatedMessageOptions struct{}

// NewMessageBatch returns an empty batch. It fails as a send would if the broker cannot be reached, or the
// entity is missing or disabled. That takes a round trip, unless the sender has sent a message in the last second.
func (s *Sender) NewMessageBatch(ctx context.Context, options *MessageBatchOptions) (*MessageBatch, error) {
	sender, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	limit, err := sender.Check(ctx)
	if err != nil {
		return nil, buserr.Coded(err)
	}
	b := &MessageBatch{messages: make([]broker.Message, 0, s.lastBatchSize.Load()), maxBytes: orZero(options).MaxBytes}
	if limit > 0 {
		b.maxMessage = uint64(limit)
		b.maxBytes = cmp.Or(b.maxBytes, max(b.maxMessage, minBatchBytes))
	}
	return b, nil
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
	if b.bytes+size > b.maxBytes || b.maxMessage > 0 && size > b.maxMessage {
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
