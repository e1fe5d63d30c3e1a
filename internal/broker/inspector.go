package broker

import (
	"context"
	"time"

	"github.com/relbus/relbus/routing"
)

// Inspector lists what AMQP cannot. On RabbitMQ it is the management API, and
// any call may fail with ErrNoManagement. It holds nothing open between calls.
type Inspector interface {
	// Layout lists the virtual host, sorted by name, without the default
	// exchange, the amq.* exchanges and exclusive queues. It shows every change
	// made before the call. Whole numbers in arguments are int64, and a queue's
	// arguments always name its "x-queue-type".
	Layout(ctx context.Context) (routing.Layout, error)
	// Queues lists the queues whose names start with prefix, sorted by name.
	Queues(ctx context.Context, prefix string) ([]QueueInfo, error)
	// Snapshot is Layout and all Queues, for the cost of one listing. It counts as no use of a queue.
	Snapshot(ctx context.Context) (Snapshot, error)
	// Bindings lists the bindings that lead to a queue, as Layout would.
	Bindings(ctx context.Context, queue string) ([]routing.Binding, error)
	// Policies lists the virtual host's policies, and then its operator policies,
	// each sorted by name. RabbitMQ shows them to fewer users than it shows queues.
	Policies(ctx context.Context) ([]Policy, error)
	// QueuePolicy says what governs one queue now, or fails with CodeNotFound.
	QueuePolicy(ctx context.Context, queue string) (QueuePolicy, error)
	// Version is the broker's version, or "offline".
	Version(ctx context.Context) (string, error)
}

// Snapshot is a virtual host's objects, with the statistics of its queues. An object
// that is made or deleted while it is taken may be in some of its lists and not in others.
type Snapshot struct {
	Layout routing.Layout
	// Queues are those of the Layout, in its order.
	Queues []QueueInfo
}

// QueueInfo is a queue with its statistics, which on RabbitMQ can be some seconds old.
type QueueInfo struct {
	routing.Queue
	Ready     int
	Unacked   int
	Consumers int
	// Bytes is the size of the bodies, ready and unacked. A quorum queue of RabbitMQ 4.3 adds their properties.
	Bytes int64
	// Outgoing counts the expired and rejected messages that a quorum queue keeps
	// until their dead-letter exchange leads to a queue that takes them.
	Outgoing int
	// Oldest is the Timestamp of the first message, ready or unacked. Only a classic
	// queue tells it, and only in a Snapshot. It is zero if that message has none.
	Oldest time.Time
	// Unknown names the figures that the broker did not give. They are 0.
	Unknown QueueFigures
	// Down says that the queue has no leader, or that its node is stopped. No figure is known then.
	Down bool
}

// QueueFigures is a set of the figures of a QueueInfo.
type QueueFigures uint8

// The figures.
const (
	FigureReady QueueFigures = 1 << iota
	// FigureUnacked stands for Outgoing too.
	FigureUnacked
	FigureConsumers
	FigureBytes

	AllFigures = FigureReady | FigureUnacked | FigureConsumers | FigureBytes
)
