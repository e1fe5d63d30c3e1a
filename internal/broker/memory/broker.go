// Package memory is a small RabbitMQ 4 in the process, behind the broker interface.
//
// One lock guards a whole broker, and all work happens inside the call that
// causes it. There is no goroutine, and a timer runs only while something can
// expire, so a broker works in a testing/synctest bubble. docs/offline.md lists
// what it does not model.
package memory

import (
	"context"
	"fmt"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// Broker is one virtual host.
type Broker struct {
	mu      sync.Mutex
	router  *routing.Router
	queues  map[string]*queue
	conns   map[*conn]struct{}
	dropped bool

	mode        Mode
	is43        bool         // the mode's version is 4.3 or later, which every delivery asks
	permissions *Permissions // for the next connection

	// witnesses names the auto-delete exchanges.
	witnesses map[string]struct{}
	// policies has both kinds, sorted by name.
	policies []*policy
	// routesOnSequence is set for good once an exchange may look at
	// broker.SequenceHeader, which costs a table for each message.
	routesOnSequence bool

	dying []deadLetter // waiting for forwardDead
	names []string     // a buffer for routes
}

var (
	_ broker.Dialer    = (*Broker)(nil)
	_ broker.Inspector = (*Broker)(nil)
)

var registry = struct {
	sync.Mutex
	brokers map[string]*Broker
}{brokers: map[string]*Broker{}}

// Open returns the process's broker of that name, which it makes at first use.
func Open(name string) *Broker {
	registry.Lock()
	defer registry.Unlock()
	if registry.brokers[name] == nil {
		registry.brokers[name] = newBroker()
	}
	return registry.brokers[name]
}

func newBroker() *Broker {
	router, err := routing.FromLayout(routing.Layout{Exchanges: []routing.Exchange{
		{Name: "amq.direct", Type: routing.Direct},
		{Name: "amq.fanout", Type: routing.Fanout},
		{Name: "amq.headers", Type: routing.Headers},
		{Name: "amq.match", Type: routing.Headers},
		{Name: "amq.topic", Type: routing.Topic},
	}})
	if err != nil {
		panic(err) // The layout is a constant.
	}
	return &Broker{router: router, mode: Mode{Version: defaultVersion}, queues: map[string]*queue{}, conns: map[*conn]struct{}{}}
}

// Drop ends the broker of that name, if there is one, with its connections,
// timers and messages. It cannot be dialled again; Open makes a new one.
func Drop(name string) {
	registry.Lock()
	b := registry.brokers[name]
	delete(registry.brokers, name)
	registry.Unlock()
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.unlock()
	b.dropped = true
	b.closeConnections()
	for _, q := range b.queues {
		b.deleteQueue(q)
	}
}

// DropConnections closes every connection, as a network fault would.
func (b *Broker) DropConnections() {
	b.mu.Lock()
	defer b.unlock()
	b.closeConnections()
}

func (b *Broker) closeConnections() {
	// Consumers go first, or one connection's messages would be delivered to,
	// and counted against, another that is about to close.
	for c := range b.conns {
		c.cancelConsumers()
	}
	for c := range b.conns {
		c.close()
	}
}

// Dial implements broker.Dialer.
func (b *Broker) Dial(ctx context.Context, name string) (broker.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.unlock()
	if b.dropped {
		return nil, fmt.Errorf("%w: the offline broker was dropped", broker.ErrClosed)
	}
	c := &conn{
		broker: b, name: name, may: b.permissions, done: make(chan struct{}),
		readers: map[*reader]struct{}{}, exclusive: map[*queue]struct{}{},
	}
	b.conns[c] = struct{}{}
	return c, nil
}

// unlock ends every operation, so that no caller sees a message between queues.
func (b *Broker) unlock() {
	b.forwardDead()
	b.mu.Unlock()
}

func (b *Broker) deleteQueue(q *queue) {
	delete(b.queues, q.name)
	b.router.RemoveQueue(q.name)
	if q.owner != nil {
		delete(q.owner.exclusive, q)
	}
	b.dropWitnesses()
	q.destroy()
}
