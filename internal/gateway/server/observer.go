package server

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// Observer is told what passes over connections. Its methods and a LinkObserver's are
// called concurrently, some under a connection's mutex, so they must not block.
type Observer interface {
	// Attached is called for each link that the peer asks for. Only its Request and Address may be read.
	Attached(*Link) LinkObserver
	// Ended is given what [Conn.Serve] returns.
	Ended(error)
}

// LinkObserver is told what passes over one link. It must keep none of the slices.
type LinkObserver interface {
	// Settled is for the peer's deliveries, and Answered for its outcomes of ours. The state is our answer.
	Settled(state codec.Composite, deliveries []Delivery)
	Answered(state codec.Composite, outcomes []Outcome)
	// Sent is for messages that are written for the peer.
	Sent(messages []Message)
	// Failed is for a fault that a handler has told the peer in a message.
	Failed(*codec.Error)
	// Detached is called last, with the fault that the peer is told, or nil.
	Detached(*codec.Error)
}

type observerKey struct{}

// WithObserver returns a context in which [Conn.Serve] reports to an observer, as net/http/httptrace does for requests.
func WithObserver(ctx context.Context, o Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, o)
}

// arrival is the time to note on a delivery or an outcome. Without an observer it spares the look at the clock.
func (c *Conn) arrival() time.Time {
	if c.observer == nil {
		return time.Time{}
	}
	return time.Now()
}

// unobserved is the LinkObserver of a connection that has no Observer.
type unobserved struct{}

func (unobserved) Settled(codec.Composite, []Delivery) {}
func (unobserved) Answered(codec.Composite, []Outcome) {}
func (unobserved) Sent([]Message)                      {}
func (unobserved) Failed(*codec.Error)                 {}
func (unobserved) Detached(*codec.Error)               {}
