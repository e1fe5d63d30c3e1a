package send

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// RelayLinger is how long a client goes on relaying after it last had cause to.
const RelayLinger = time.Second

// Relays forwards messages that no binding can.
//
// Forwarding is a binding, unless the subscription has rules that the broker cannot run, or forwards to its own topic.
// Then its messages wait in its queue, and are relayed by any client that sends to it or receives from where they are going.
type Relays struct {
	deps     *Deps
	byEntity syncx.Cache[*relay]
}

// RunInto keeps the relays running that lead to an exchange, and reports whether there are any.
func (rs *Relays) RunInto(exchange string) bool { return rs.run(exchange, true) }

func (rs *Relays) runFrom(exchange string) { rs.run(exchange, false) }

// ForwardWaiting sends on, in order, what waits in a forwarding entity's own queue.
func (rs *Relays) ForwardWaiting(ctx context.Context, d mapping.Definition) error {
	return rs.forward(ctx, d, false)
}

// ForwardDeadLetters sends what waits in an entity's DLQ through its dead-letter exchange, which now
// leads elsewhere. A dead letter that no queue takes there stays where it is.
func (rs *Relays) ForwardDeadLetters(ctx context.Context, ref mapping.Ref) error {
	tr, queue := rs.deps.Transport, names.DeadQueue(ref)
	if ready, err := tr.Objects.Ready(ctx, queue); ready == 0 {
		return err
	}
	browser, err := rs.deps.Queues.Browse(ctx, queue, true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	for {
		batch, err := browser.Next(ctx, browse.BatchSize)
		if len(batch) == 0 {
			return cmp.Or(err, browser.Flush(ctx))
		}
		messages := make([]broker.Message, len(batch))
		for i := range batch {
			d := wire.Redraft(batch[i].Message)
			if death, ok := wire.DeathOf(batch[i].Message); ok {
				death.At = time.Now() // The target counts its time to live from this.
				d.Kill(death)
			}
			messages[i] = d.ForExchange()
		}
		untaken, err := tr.Publisher.Publish(ctx, naming.DeadLetterExchange(ref.Queue()), messages, true)
		if err != nil {
			return fmt.Errorf("forwarding the dead letters of %v: %w", ref, err)
		}
		for i, m := range messages {
			if !slices.ContainsFunc(untaken, func(left broker.Message) bool { return left.Sequence == m.Sequence }) {
				browser.Remove(i)
			}
		}
	}
}

// run follows forwarding from an exchange, against its direction if upstream.
func (rs *Relays) run(exchange string, upstream bool) (found bool) {
	forwarders := rs.deps.Catalog.Forwarders()
	if !slices.ContainsFunc(forwarders, func(e *catalog.Entry) bool { return e.Relayed }) {
		return false
	}
	for reached, i := []string{exchange}, 0; i < len(reached); i++ {
		for _, e := range forwarders {
			near, far := e.Exchange(), e.Settings.ForwardTo
			if upstream {
				near, far = far, near
			}
			if near != reached[i] {
				continue
			}
			if !slices.Contains(reached, far) {
				reached = append(reached, far)
			}
			if e.Relayed {
				found = true
				rs.byEntity.GetOrAdd(e.String(), func() *relay { return &relay{relays: rs, tr: rs.deps.Transport, ref: e.Ref} }).keepRunning()
			}
		}
	}
	return found
}

func (rs *Relays) forward(ctx context.Context, d mapping.Definition, avoidGets bool) error {
	browser, err := rs.deps.Queues.Browse(ctx, d.Queue(), true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	if avoidGets {
		browser.AvoidGets()
	}
	for {
		batch, err := browser.Next(ctx, browse.BatchSize)
		if len(batch) == 0 {
			return err
		}
		if err := rs.forwardBatch(ctx, d, batch); err != nil {
			return err
		}
		for i := range batch {
			browser.Remove(i)
		}
	}
}

func (rs *Relays) forwardBatch(ctx context.Context, d mapping.Definition, batch []broker.Delivery) error {
	selected, dead, err := rs.deps.Gate.AdmitAll(ctx, d.Ref, batch)
	if err != nil {
		return err
	}
	messages, spent := rs.onward(d, selected)
	to := &target{Deps: rs.deps, name: d.Settings.ForwardTo}
	e, err := to.entry(ctx)
	if err == nil {
		err = to.publish(ctx, e, messages)
	}
	if err != nil {
		return err
	}
	// These stay in the subscription's own DLQ, since forwarding them as dead letters could close another circle.
	if len(spent) > 0 {
		if err := rs.deps.DeadLetters.Restore(ctx, d.Ref, spent); err != nil {
			return err
		}
	}
	return rs.deps.DeadLetters.Publish(ctx, d.Ref, dead)
}

// onward drafts the messages for d's target, and dead letters of those that have gone round a circle too often.
func (rs *Relays) onward(d mapping.Definition, selected []*broker.Message) (messages, spent []broker.Message) {
	var forwarders []mapping.Definition
	for _, e := range rs.deps.Catalog.Forwarders() {
		forwarders = append(forwarders, e.Definition)
	}
	isOnCircle := admission.IsOnCircle(d, forwarders)
	for _, m := range selected {
		if !isOnCircle {
			messages = append(messages, admission.LiveCopy(m).ForExchange())
		} else if next := admission.Hop(m, rs.deps.Transport.Process.Sequencer.Next()); next != nil {
			messages = append(messages, next.ForExchange())
		} else {
			description := fmt.Sprintf("The message was forwarded %d times along a circle, which is the limit.", admission.MaxHops)
			spent = append(spent, admission.DeadCopy(m, d.Queue(), wire.ReasonMaxHops, description).Message)
		}
	}
	return messages, spent
}

// relay polls one subscription's queue for as long as it is wanted.
type relay struct {
	relays *Relays
	tr     *transport.Transport
	ref    mapping.Ref

	mu      sync.Mutex
	until   time.Time
	running bool
}

func (r *relay) keepRunning() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until = time.Now().Add(RelayLinger)
	if !r.running {
		r.running = r.tr.Tasks.Go(r.run)
	}
}

func (r *relay) isWanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = time.Now().Before(r.until) && !r.tr.Tasks.IsClosing()
	return r.running
}

func (r *relay) run() {
	ctx := r.tr.Tasks.UntilClosing()
	for pause := syncx.MinPoll; r.isWanted(); pause = min(2*pause, syncx.MaxPoll) {
		if e := r.relays.deps.Catalog.Stored(r.ref); e != nil && e.Relayed {
			ready, err := r.tr.Objects.Ready(ctx, e.Queue())
			if ready > 0 {
				// The broker can take most of a minute to close a connection after a node's
				// death, and would keep the queue's lock that long. So the relay risks no get.
				err = r.relays.forward(ctx, e.Definition, true)
			}
			if err != nil && ctx.Err() == nil {
				r.tr.Log.Warn("cannot forward messages", "entity", r.ref.String(), "error", err)
			} else if ready > 0 {
				pause = syncx.MinPoll
				r.keepRunning()
			}
		}
		_ = r.tr.Tasks.Sleep(ctx, pause) // It fails only when the client closes, which isWanted sees.
	}
}
