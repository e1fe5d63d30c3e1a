// Package core is the service bus, written once above the broker interface. This
// package only wires its parts together and closes them; docs/architecture.md follows a message through them.
//
// One rule holds throughout: a message that moves is published and confirmed before it is acked.
package core

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/cancelled"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/dlq"
	"github.com/relbus/relbus/internal/core/entities"
	"github.com/relbus/relbus/internal/core/health"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/reply"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

const (
	// closeTimeout bounds the giving back of messages at Close. What is left
	// then returns to its queue with the connection.
	closeTimeout = 3 * time.Second
	// closeGrace is how long Close works on although its context has ended,
	// as it often has when a program shuts down.
	closeGrace = 250 * time.Millisecond
)

// Bus is one client's view of a virtual host. It connects at first use. Its fields never change.
type Bus struct {
	Transport   *transport.Transport
	Queues      *browse.Queues
	DeadLetters *dlq.Writer
	Senders     *send.Service
	Receivers   *receive.Service
	Sessions    *session.Service
	Counter     *count.Counter
	Entities    *entities.Service
	Health      health.Checker
	Inbox       *reply.Inbox
	Outbox      *reply.Outbox

	catalog *catalog.Catalog
	closing sync.Once
	closed  chan struct{}
}

// New returns a Bus. It does no I/O.
func New(config transport.Config) *Bus {
	tr := transport.New(config)
	b := &Bus{Transport: tr, catalog: catalog.New(tr), closed: make(chan struct{})}
	var (
		limits        = policies.NewReader(tr)
		creator       = storage.NewCreator(tr)
		store         = storage.NewStore(tr, limits, creator)
		cancellations = cancelled.NewList(tr)
		finder        = catalog.NewFinder(tr, b.catalog)
		usage         = catalog.NewUsage(tr, b.catalog, reaper{b})
		gate          = admission.NewGate(tr, b.catalog, cancellations)
	)
	b.Queues = browse.NewQueues(tr, limits, creator, gate)
	delays := delay.NewChains(delay.Deps{Transport: tr, Policies: limits, Creator: creator, Store: store, Finder: finder, Queues: b.Queues})
	b.DeadLetters = dlq.NewWriter(tr, limits, store, b.catalog, b.Queues)
	b.Senders = send.NewService(send.Deps{
		Transport: tr, Policies: limits, Catalog: b.catalog, Finder: finder, Usage: usage, Cancelled: cancellations,
		Gate: gate, Queues: b.Queues, Delays: delays, DeadLetters: b.DeadLetters,
	})
	b.Receivers = receive.NewService(receive.Deps{
		Transport: tr, Policies: limits, Store: store, Catalog: b.catalog, Usage: usage,
		Gate: gate, Queues: b.Queues, Delays: delays, DeadLetters: b.DeadLetters, Relays: b.Senders.Relays, Sessions: sessions{b},
	})
	b.Sessions = session.NewService(session.Deps{Client: clientName(config.Name), Usage: usage, Receivers: b.Receivers, Deps: keeper.Deps{
		Deps:     shelf.Deps{Transport: tr, Store: store, Queues: b.Queues, Budget: shelf.NewBudget(session.BodyMemory)},
		Policies: limits, Catalog: b.catalog, Gate: gate, DeadLetters: b.DeadLetters,
	}})
	b.Counter = count.NewCounter(tr, b.catalog, b.Queues, b.Sessions)
	b.Entities = entities.NewService(entities.Deps{
		Transport: tr, Policies: limits, Creator: creator, Store: store, Cancelled: cancellations, Catalog: b.catalog,
		Finder: finder, Usage: usage, Queues: b.Queues, Delays: delays, Senders: b.Senders, Counter: b.Counter,
	})
	b.Health, b.Inbox, b.Outbox = health.NewChecker(tr, b.catalog), reply.NewInbox(tr), reply.NewOutbox(tr)
	return b
}

// clientName tells an operator where to find a client.
func clientName(application string) string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s (%s, pid %d)", cmp.Or(application, filepath.Base(os.Args[0])), cmp.Or(host, "unknown host"), os.Getpid())
}

// Ping checks that the broker answers, and lets the user into the virtual host.
func (b *Bus) Ping(ctx context.Context) error {
	return b.Transport.Explain(b.Transport.Endpoint, b.catalog.SyncReadable(ctx))
}

// Close gives back the messages that the bus holds, and ends its connections and goroutines.
func (b *Bus) Close(ctx context.Context) error {
	b.closing.Do(func() {
		b.Transport.Tasks.BeginClose()
		go b.shutDown()
	})
	select {
	case <-b.closed:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-b.closed:
		return nil
	case <-time.After(closeGrace):
		b.Transport.Tasks.Stop()
		return ctx.Err()
	}
}

func (b *Bus) shutDown() {
	defer close(b.closed)
	ctx, cancel := context.WithTimeout(b.Transport.Tasks.UntilStopped(), closeTimeout)
	defer cancel()
	b.Receivers.Close(ctx)
	b.Sessions.Close(ctx)
	b.Inbox.Close(ctx)
	b.Transport.Tasks.Drain(ctx)
	b.Transport.Close()
}

// sessions leads from Receivers to Sessions, which stands on them and so is made later.
type sessions struct{ bus *Bus }

func (s sessions) Browse(ctx context.Context, ref mapping.Ref, look receive.Look, lookIntoQueue func() error) error {
	return s.bus.Sessions.Browse(ctx, ref, look, lookIntoQueue)
}

// reaper leads from the catalog to Entities, which stands on the catalog and so is made later.
type reaper struct{ bus *Bus }

func (r reaper) Reap(ctx context.Context, ref mapping.Ref) error {
	return r.bus.Entities.Reap(ctx, ref)
}
