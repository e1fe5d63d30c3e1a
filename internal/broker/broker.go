// Package broker is the interface between relbus and a message broker, in AMQP's
// terms. Package rabbit implements it on RabbitMQ and package memory in the
// process; package brokertest holds the suite that both pass.
//
// Every method is safe for concurrent use, and every method that takes a
// context returns when that ends, even while the socket is blocked.
package broker

import (
	"context"

	"github.com/relbus/relbus/routing"
)

// Dialer opens connections to one virtual host.
type Dialer interface {
	// Dial makes one attempt on each host. Operators see the connection under name.
	Dial(ctx context.Context, name string) (Conn, error)
}

// Conn is one connection. It never reconnects: once Done is closed, every call
// fails with ErrClosed. A call that the broker refuses disturbs no other call.
// All that it declares is durable, except by DeclareExclusive and DeclareMailbox.
type Conn interface {
	DeclareExchange(ctx context.Context, exchange routing.Exchange) error
	// DeclareQueue may wait a moment if this connection has just deleted the
	// queue, or found it missing, so that its consumers are told first.
	DeclareQueue(ctx context.Context, queue routing.Queue) (QueueStats, error)
	// DeclareExclusive declares a queue that keeps no message and is deleted
	// with this connection. It fails with CodeLocked if another has it.
	DeclareExclusive(ctx context.Context, name string) error
	// DeclareMailbox is DeclareExclusive for a queue that keeps its messages, until it goes.
	DeclareMailbox(ctx context.Context, name string) error
	// DeclareWitness declares the binding's source, a fanout exchange that the
	// broker deletes with its last binding, and binds it. AMQP cannot read bindings,
	// but while the witness exists, its destination has not been deleted.
	DeclareWitness(ctx context.Context, binding routing.Binding) error
	Bind(ctx context.Context, binding routing.Binding) error
	Unbind(ctx context.Context, binding routing.Binding) error
	// DeleteExchange with ifUnused fails with CodePrecondition while the
	// exchange is the source of a binding.
	DeleteExchange(ctx context.Context, name string, ifUnused bool) error
	DeleteQueue(ctx context.Context, name string) error
	StatExchange(ctx context.Context, name string) error
	StatQueue(ctx context.Context, name string) (QueueStats, error)
	// StatAll fails with CodeNotFound unless all these objects exist. It takes
	// one round trip, however many they are, and counts as no use of a queue.
	StatAll(ctx context.Context, exchanges, queues []string) error
	// Purge removes the ready messages of a queue and says how many they were.
	Purge(ctx context.Context, queue string) (int, error)

	// Publish sends messages in order and waits for their confirms, sharing
	// round trips with concurrent calls. It returns nil if all were confirmed,
	// else one error per message. With mandatory, a message that reached no
	// queue has ErrUnroutable. The slice is the caller's again on return, but
	// nobody may change a published body or header table.
	Publish(ctx context.Context, exchange string, messages []Message, mandatory bool) []error

	// OpenReader opens a channel for taking messages from queue, without
	// checking that the queue exists. The reader sends on wake, without
	// blocking, when a delivery arrives and when it fails.
	OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (Reader, error)

	// ReadStream calls each, in order, with the records in a stream queue from
	// the given position, through at least the last one that was confirmed
	// before the call. It returns the offset to go on from. An offset past the
	// end, as in a stream that was made anew, reads from the start.
	ReadStream(ctx context.Context, stream string, from Position, each func(offset int64, body []byte)) (next int64, err error)
	// FollowStream calls each with the records from an offset on, and waits for more, until each
	// reports false. It fails with ErrNoChannels if the connection has no channel to spare. If the
	// stream is deleted, it fails or falls silent.
	FollowStream(ctx context.Context, stream string, from int64, each func(offset int64, body []byte) bool) error

	// Version is that of the RabbitMQ at the other end, or of the one that is modelled.
	Version() Version
	// Blocked gives the broker's reason while it refuses to read from this
	// connection, and "" otherwise.
	Blocked() string
	// Done is closed when the connection is gone.
	Done() <-chan struct{}
	// Close sends pending acks, if the broker takes them promptly, and returns
	// when the connection's goroutines have ended.
	Close()
}

// Reader takes messages from one queue. Tags rise by one with each delivery.
// Once it has failed, its unsettled messages are back in the queue and every
// call returns the cause: a CodeNotFound if the queue was deleted under its
// consumer, else ErrClosed. Callers tell readers apart with ==, so each is a pointer.
//
// If the reader's node dies, a quorum queue before RabbitMQ 4.3 frees what running consumers
// and gets hold, but not what cancelled consumers do. So whoever holds messages leaves their
// consumer running if it can, and otherwise stops it with Park.
type Reader interface {
	// Start begins a consumer that holds up to prefetch (1 to 65,535)
	// unsettled messages; those of earlier consumers do not count. The one
	// before must have been cancelled.
	Start(ctx context.Context, prefetch int) error
	// Seize is Start with the largest prefetch, for a consumer that is served before all others.
	// A quorum queue gives it the whole backlog in one step, and HandOver returns that in one.
	Seize(ctx context.Context) error
	// Cancel ends the consumer, if any. When it returns, Take has all that the
	// consumer was given. Unsettled messages stay with the reader. If the cluster
	// or the queue changes while they do, Take may later have a few more.
	Cancel(ctx context.Context) error
	// Park is Cancel for a caller that goes on holding messages, which it keeps safe from the node's
	// death. Until the next Cancel or Start, each ack that closely follows another may let a message in.
	Park(ctx context.Context) error
	// Bound lets the reader drop deliveries that arrive while so many bytes wait for Take, since a prefetch is only a count.
	// Such a delivery has no Message, and must be requeued. It spares those that a quorum queue has had back. It holds until Cancel or Park.
	Bound(bytes int)
	// Take appends the deliveries that have arrived to into. It never blocks.
	Take(into []Delivery) ([]Delivery, error)
	// Get takes the head of the queue, if it has one, while no consumer runs.
	Get(ctx context.Context) (delivery Delivery, ok bool, err error)

	// Settle queues a verdict, which is sent promptly. Requeues keep their order
	// if no consumer runs. It never blocks. Each tag is settled once.
	Settle(tag uint64, verdict Verdict) error
	// Flush returns when the broker has read every earlier verdict.
	Flush(ctx context.Context) error
	// Close sends pending verdicts and gives unsettled messages back to the
	// queue, in order. If ctx ends first, it finishes in the background.
	Close(ctx context.Context)
	// HandOver is Close in one step, which the broker counts as a failed delivery. Close would
	// cancel first, and another consumer could get later messages before those given back.
	HandOver(ctx context.Context)
}

// Verdict is what becomes of a delivery.
type Verdict uint8

// The verdicts.
const (
	// Ack removes the message.
	Ack Verdict = iota
	// Requeue gives the message back to its queue, by basic.nack.
	Requeue
	// Reject hands the message to its queue's dead-letter exchange, or drops
	// it if there is none.
	Reject
)

// QueueStats is what AMQP tells of a queue, exact at the time of the call.
type QueueStats struct {
	Ready int
	// Consumers, on a quorum queue, includes cancelled ones that still hold
	// messages, and leaves out those that wait to be the single active one.
	Consumers int
}

// Position says where to read a stream. The zero value is all of it.
type Position struct {
	Offset int64
	// Window, if set, skips all but so many records before those that were written last, together.
	Window int64
	// End, if set, is the first offset that is not read.
	End int64
}
