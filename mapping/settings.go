package mapping

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// The values that zero stands for in [Settings].
const (
	DefaultLockDuration     = time.Minute
	DefaultMaxDeliveryCount = 10
)

const (
	maxLockDuration    = 5 * time.Minute
	maxDuplicateWindow = 7 * 24 * time.Hour
	maxIdle            = 10 * 365 * 24 * time.Hour
	maxPartitions      = 128
)

// QueueType is a RabbitMQ queue type.
type QueueType string

// The queue types.
const (
	Quorum  QueueType = "quorum"
	Classic QueueType = "classic"
)

// Status switches an entity off, in whole or in part. Only relbus clients heed it.
type Status string

// The statuses.
const (
	Active          Status = ""
	Disabled        Status = "Disabled"
	SendDisabled    Status = "SendDisabled"
	ReceiveDisabled Status = "ReceiveDisabled"
)

// Settings are an entity's options. The zero value gives the documented layout
// and the service bus's defaults. A field that the entity's kind does not have
// is refused. All but QueueType are stored in the broker, for every client to see.
type Settings struct {
	// QueueType applies when queues are created. The default is the
	// connection string's queue_type, and failing that Quorum.
	QueueType QueueType
	// LockDuration is how long a received message or session stays locked: up to 5 minutes.
	LockDuration time.Duration
	// MaxDeliveryCount is the number of failed deliveries that dead-letters a message.
	MaxDeliveryCount int
	// TimeToLive caps the life of each message. Zero is no limit.
	TimeToLive time.Duration
	// DropExpired discards expired messages rather than dead-letter them. It is fixed at creation.
	DropExpired bool
	// DropOnRuleError discards a message on which a subscription's rule fails,
	// rather than dead-letter it.
	DropOnRuleError bool
	// RequiresSession has messages received by session. It is fixed at creation.
	RequiresSession bool
	// Partitions spreads messages over up to 128 queues by PartitionKey, and
	// keeps each key in order. It is fixed at creation.
	Partitions int
	// DuplicateWindow, up to 7 days, makes a topic or queue ignore a MessageID
	// that it was sent within that time.
	DuplicateWindow time.Duration
	// ForwardTo names a queue or topic that gets the messages instead. If the
	// rules are evaluated on receipt, the messages move on only while some relbus
	// client sends to the topic or receives from the target. The same goes for a
	// subscription that forwards to its own topic. After four hops along a circle
	// a message is dead-lettered.
	ForwardTo string
	// ForwardDeadLettersTo names a queue or topic that gets the dead letters instead.
	ForwardDeadLettersTo string
	// CaptureUnrouted makes a topic keep the messages that no subscription takes.
	CaptureUnrouted bool
	// AutoDeleteOnIdle deletes the entity, with its messages, once no client has used it for so long.
	AutoDeleteOnIdle time.Duration
	// MaxMessageSize makes a topic or queue refuse messages of more bytes.
	MaxMessageSize int
	Status         Status
	// Metadata is stored and read back, and has no effect.
	Metadata map[string]string
}

func (s Settings) check(kind Kind) error {
	return errors.Join(s.checkKind(kind), s.checkRanges(), s.checkCombination())
}

func (s Settings) checkKind(kind Kind) error {
	receivers := []Kind{KindQueue, KindSubscription}
	senders := []Kind{KindQueue, KindTopic}
	var errs []error
	for _, field := range []struct {
		name  string
		isSet bool
		kinds []Kind
	}{
		{"LockDuration", s.LockDuration != 0, receivers},
		{"MaxDeliveryCount", s.MaxDeliveryCount != 0, receivers},
		{"DropExpired", s.DropExpired, receivers},
		{"RequiresSession", s.RequiresSession, receivers},
		{"Partitions", s.Partitions != 0, receivers},
		{"ForwardTo", s.ForwardTo != "", receivers},
		{"ForwardDeadLettersTo", s.ForwardDeadLettersTo != "", receivers},
		{"Status ReceiveDisabled", s.Status == ReceiveDisabled, receivers},
		{"DuplicateWindow", s.DuplicateWindow != 0, senders},
		{"MaxMessageSize", s.MaxMessageSize != 0, senders},
		{"Status SendDisabled", s.Status == SendDisabled, senders},
		{"DropOnRuleError", s.DropOnRuleError, []Kind{KindSubscription}},
		{"CaptureUnrouted", s.CaptureUnrouted, []Kind{KindTopic}},
	} {
		if field.isSet && !slices.Contains(field.kinds, kind) {
			errs = append(errs, fmt.Errorf("a %s has no %s: set it on a %s", kind, field.name, field.kinds[len(field.kinds)-1]))
		}
	}
	return errors.Join(errs...)
}

func (s Settings) checkRanges() error {
	return errors.Join(
		within("LockDuration", s.LockDuration, time.Millisecond, maxLockDuration),
		within("MaxDeliveryCount", s.MaxDeliveryCount, 1, 1<<31-1),
		within("TimeToLive", s.TimeToLive, time.Millisecond, 1<<63-1),
		within("Partitions", s.Partitions, 1, maxPartitions),
		within("DuplicateWindow", s.DuplicateWindow, time.Millisecond, maxDuplicateWindow),
		within("AutoDeleteOnIdle", s.AutoDeleteOnIdle, time.Second, maxIdle),
		within("MaxMessageSize", s.MaxMessageSize, 1, 16<<20),
		oneOf("QueueType", s.QueueType, Quorum, Classic),
		oneOf("Status", s.Status, Disabled, SendDisabled, ReceiveDisabled),
	)
}

func within[T int | time.Duration](name string, value, low, high T) error {
	if value != 0 && (value < low || value > high) {
		return fmt.Errorf("%s is %v: choose from %v to %v, or leave it unset", name, value, low, high)
	}
	return nil
}

func oneOf[T ~string](name string, value T, allowed ...T) error {
	if value != "" && !slices.Contains(allowed, value) {
		return fmt.Errorf("%s is %q: choose one of %q, or leave it unset", name, value, allowed)
	}
	return nil
}

func (s Settings) checkCombination() error {
	switch {
	case s.RequiresSession && s.Partitions > 0:
		return errors.New("RequiresSession and Partitions are two ways to keep order: choose one")
	case s.ForwardTo != "" && (s.RequiresSession || s.Partitions > 0):
		return errors.New("ForwardTo leaves no messages for RequiresSession or Partitions to order: set those on the target")
	default:
		return nil
	}
}
