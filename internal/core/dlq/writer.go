// Package dlq puts messages into dead-letter queues.
//
// A nil error means that a queue has them, and that no policy in sight will
// delete them within an hour or drop older ones for them. It has no state and no lock.
package dlq

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// minRetention is the shortest life that a policy may give dead letters. A DLQ is
// part of the documented layout, and Relativity's own policies limit it to an
// hour or a day on purpose. With less, nobody could act on a dead letter.
const minRetention = time.Hour

// Writer writes dead letters.
type Writer struct {
	tr       *transport.Transport
	policies *policies.Reader
	store    *storage.Store
	catalog  *catalog.Catalog
	queues   *browse.Queues
}

// NewWriter returns a Writer.
func NewWriter(tr *transport.Transport, policies *policies.Reader, store *storage.Store, catalog *catalog.Catalog, queues *browse.Queues) *Writer {
	return &Writer{tr, policies, store, catalog, queues}
}

// Publish dead-letters an entity's messages, whose drafts say why they died. A reject would do it in one
// step, but carries no reason, and drops the message if the queue has no dead-letter exchange.
func (w *Writer) Publish(ctx context.Context, ref mapping.Ref, drafts []*wire.Draft) error {
	if len(drafts) == 0 {
		return nil
	}
	messages := make([]broker.Message, len(drafts))
	for i, draft := range drafts {
		messages[i] = draft.ForExchange()
	}
	send := func() error { return w.sendByExchange(ctx, ref.Queue(), messages) }
	var err error
	if e := w.catalog.Stored(ref); e != nil && e.Settings.ForwardDeadLettersTo != "" {
		err = send()
	} else if err = w.ifKept(ctx, names.DeadQueue(ref), messages, send); buserr.IsMissing(err) && w.restoreExpired(ctx, ref) {
		err = w.ifKept(ctx, names.DeadQueue(ref), messages, send)
	}
	if err != nil {
		return fmt.Errorf("dead-lettering: %w", err)
	}
	return nil
}

// Capture keeps the messages that no subscription of a topic has selected.
func (w *Writer) Capture(ctx context.Context, topic string, untaken []broker.Message) error {
	death := wire.Death{Reason: wire.ReasonUnrouted, Description: "No subscription selected the message.", Source: topic, At: time.Now()}
	captured := make([]broker.Message, len(untaken))
	for i := range untaken {
		d := wire.Reopen(&untaken[i])
		d.Kill(death)
		captured[i] = d.ForQueue(names.DeadQueue(mapping.TopicRef(topic)))
	}
	return w.deliver(ctx, captured)
}

// Restore puts dead messages into an entity's dead-letter queue as they are.
func (w *Writer) Restore(ctx context.Context, ref mapping.Ref, dead []broker.Message) error {
	messages := make([]broker.Message, len(dead))
	for i := range dead {
		d := wire.Redraft(&dead[i])
		d.Expiration = ""
		messages[i] = d.ForQueue(names.DeadQueue(ref))
	}
	return w.tr.Explain(ref, w.deliver(ctx, messages))
}

func (w *Writer) sendByExchange(ctx context.Context, queue string, messages []broker.Message) error {
	unrouted, err := w.tr.Publisher.Publish(ctx, naming.DeadLetterExchange(queue), messages, true)
	if buserr.IsMissing(err) {
		unrouted, err = messages, nil
	}
	if err != nil {
		return err
	}
	// Somebody else's exchange may be missing, or bound with a key that we do not know.
	direct := make([]broker.Message, len(unrouted))
	for i := range unrouted {
		direct[i] = wire.Reopen(&unrouted[i]).ForQueue(naming.DeadLetterQueue(queue))
	}
	return w.tr.Publisher.Deliver(ctx, direct...)
}

// deliver publishes messages that are addressed to one queue of dead letters.
func (w *Writer) deliver(ctx context.Context, messages []broker.Message) error {
	if len(messages) == 0 {
		return nil
	}
	return w.ifKept(ctx, messages[0].Key, messages, func() error { return w.tr.Publisher.Deliver(ctx, messages...) })
}

// ifKept calls publish unless a policy would soon drop the messages, or others for them.
func (w *Writer) ifKept(ctx context.Context, queue string, messages []broker.Message, publish func() error) error {
	l := w.policies.Of(ctx, queue, policies.MaxAge)
	switch {
	case l.Expires < minRetention:
		return l.Refusal(policy.Expires, "would soon delete the dead letter")
	case l.MessageTTL < minRetention:
		return l.Refusal(policy.MessageTTL, "would soon delete the dead letter")
	case l.Expires != policy.None:
		if err := w.queues.KeepAlive(ctx, queue, l, l.Expires*4/5); err != nil && !buserr.IsDenied(err) {
			return err
		}
	}
	return w.policies.Blame(ctx, queue, w.store.WithRoom(ctx, queue, l, messages, publish))
}

// restoreExpired declares a missing DLQ again if a policy expires the entity's
// queues. A DLQ has no consumer as a rule, so it goes while the entity is in use.
func (w *Writer) restoreExpired(ctx context.Context, ref mapping.Ref) bool {
	name := names.DeadQueue(ref)
	if w.policies.Of(ctx, ref.Queue(), policies.MaxAge).Expires == policy.None && w.policies.Of(ctx, name, policies.MaxAge).Expires == policy.None {
		return false
	}
	own, err := w.tr.Inspector.QueuePolicy(ctx, ref.Queue())
	if err != nil {
		return false
	}
	queueType, _ := own.Arguments["x-queue-type"].(string)
	w.store.Forget(name)
	if w.store.Ensure(ctx, routing.Queue{Name: name, Arguments: queueargs.Keeping(queueType)}) != nil {
		return false
	}
	key, _ := own.Arguments["x-dead-letter-routing-key"].(string)
	// The binding is for the broker's own dead letters. Ours arrive without it.
	_ = w.tr.Objects.Bind(ctx, routing.Binding{Source: naming.DeadLetterExchange(ref.Queue()), Destination: name, Key: key})
	return true
}
