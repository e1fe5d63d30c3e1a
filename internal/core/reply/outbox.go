package reply

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// newQueueWait is how long a node of a cluster gets to hear of a reply queue that another node has just made.
const newQueueWait = 200 * time.Millisecond

// IsQueue reports whether an address is that of some client's [Inbox].
func IsQueue(address string) bool {
	h, _ := naming.ParseHelper(address)
	return h.Role == Role
}

// Outbox sends replies to the inboxes of other clients.
type Outbox struct {
	tr *transport.Transport
	// gone has the queues that were waited for in vain, so that a dead caller's other requests cost no wait.
	gone syncx.Cache[struct{}]
}

// NewOutbox returns an Outbox.
func NewOutbox(tr *transport.Transport) *Outbox { return &Outbox{tr, syncx.NewCache[struct{}]()} }

// Send returns once the broker has confirmed a reply from wire.Encode. It reports false if the queue has gone with its client.
func (o *Outbox) Send(ctx context.Context, queue string, reply broker.Message) (arrived bool, err error) {
	messages := []broker.Message{reply}
	o.tr.Process.Sequencer.Stamp(messages)
	messages[0] = wire.Reopen(&messages[0]).ForQueue(queue)

	unrouted, err := o.tr.Publisher.Publish(ctx, "", messages, true)
	if err == nil && len(unrouted) > 0 && !o.tr.IsOffline() && !o.gone.Contains(queue) {
		if err = o.tr.Tasks.Sleep(ctx, newQueueWait); err == nil {
			unrouted, err = o.tr.Publisher.Publish(ctx, "", messages, true)
		}
		if err == nil && len(unrouted) > 0 {
			o.gone.Add(queue, struct{}{})
		}
	}
	return err == nil && len(unrouted) == 0, o.tr.Explain(names.Subject(queue), err)
}
