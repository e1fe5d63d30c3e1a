package core

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
)

// Forwarding is a binding, unless the subscription has rules that the broker
// cannot run. Then its messages wait in its queue, and are relayed by any client
// that sends to it or receives from where they are going.

// relayLinger is how long a client goes on relaying after it last had cause to.
const relayLinger = time.Second

type relay struct {
	bus *Bus
	ref mapping.Ref

	mu      sync.Mutex
	until   time.Time
	running bool
}

func isRelayed(d mapping.Definition) bool {
	return d.Settings.ForwardTo != "" && d.EvaluatesOnReceipt()
}

// relayAround keeps the relays running that lead from an exchange, or with into, to it. It reports whether there are any.
func (b *Bus) relayAround(exchange string, into bool) (found bool) {
	forwarders := b.catalog.forwarders()
	if !slices.ContainsFunc(forwarders, func(e *entity) bool { return e.relayed }) {
		return false
	}
	for reached, i := []string{exchange}, 0; i < len(reached); i++ {
		for _, e := range forwarders {
			near, far := e.Exchange(), e.Settings.ForwardTo
			if into {
				near, far = far, near
			}
			if near != reached[i] {
				continue
			}
			if !slices.Contains(reached, far) {
				reached = append(reached, far)
			}
			if e.relayed {
				found = true
				b.relays.get(e.String(), func() *relay { return &relay{bus: b, ref: e.Ref} }).keepRunning()
			}
		}
	}
	return found
}

func (r *relay) keepRunning() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until = time.Now().Add(relayLinger)
	if !r.running {
		r.running = r.bus.spawn(r.run)
	}
}

func (r *relay) isWanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = time.Now().Before(r.until) && r.bus.open.Err() == nil
	return r.running
}

func (r *relay) run() {
	b := r.bus
	for delay := minPoll; r.isWanted(); delay = min(2*delay, maxPoll) {
		if e := b.catalog.stored(r.ref); e != nil && e.relayed {
			ready, err := b.ready(b.open, e.Queue())
			if ready > 0 {
				// The broker can take most of a minute to close a connection after a node's
				// death, and would keep the lock that long. So the relay risks no get.
				err = b.forward(b.open, e.Definition, true)
			}
			if err != nil && b.open.Err() == nil {
				b.log.Warn("cannot forward messages", "entity", r.ref.String(), "error", err)
			} else if ready > 0 {
				delay = minPoll
				r.keepRunning()
			}
		}
		_ = b.pause(b.open, delay) // isWanted sees a close.
	}
}

// forwardWaiting sends on, in order, what waits in a forwarding entity's own queue.
func (b *Bus) forwardWaiting(ctx context.Context, d mapping.Definition) error {
	return b.forward(ctx, d, false)
}

func (b *Bus) forward(ctx context.Context, d mapping.Definition, neverGets bool) error {
	browser, err := b.Browse(ctx, d.Queue(), true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	browser.cursor.neverGets = neverGets
	for {
		batch, err := browser.Next(ctx, batchSize)
		if len(batch) == 0 {
			return err
		}
		selected, dead, err := b.admitAll(ctx, d.Ref, batch)
		if err != nil {
			return err
		}
		messages := make([]broker.Message, len(selected))
		for i, m := range selected {
			messages[i] = redraftLive(m).ForExchange()
		}
		if err := b.sendOn(ctx, d.Settings.ForwardTo, messages); err != nil {
			return err
		}
		if err := b.deadLetters.publish(ctx, d.Ref, dead); err != nil {
			return err
		}
		for i := range batch {
			browser.Remove(i)
		}
	}
}

// sendOn publishes as a sender would: a topic may drop a message, and a queue may not.
func (b *Bus) sendOn(ctx context.Context, target string, messages []broker.Message) error {
	s := &Sender{bus: b, name: target}
	e, err := s.settings(ctx)
	if err != nil {
		return err
	}
	return s.publish(ctx, e, messages)
}
