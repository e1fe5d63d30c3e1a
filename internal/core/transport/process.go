package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// Process is what the clients of one virtual host share within this process.
type Process struct {
	Sequencer *wire.Sequencer
	// Generation rises with each change to the entities, so that the other clients here see it at once.
	Generation atomic.Uint64

	interceptor atomic.Pointer[func(broker.Conn) broker.Conn]
	activity    syncx.Cache[*syncx.Broadcast]
	identity    string
	// holders has a [Holder] for each client as its keys.
	holders sync.Map
	// clients is guarded by the registry's mutex.
	clients int
}

// Holder is a client that holds unacked messages.
type Holder interface {
	// Held adds how many it has of each queue.
	Held(byQueue map[string]int)
}

// AddHolder has Held count a client's messages, until RemoveHolder.
func (p *Process) AddHolder(h Holder) { p.holders.Store(h, nil) }

// RemoveHolder undoes AddHolder.
func (p *Process) RemoveHolder(h Holder) { p.holders.Delete(h) }

// Held counts the unacked messages that the clients here have of each queue. A quorum queue tells that only some seconds later.
func (p *Process) Held() map[string]int {
	byQueue := map[string]int{}
	for h := range p.holders.Range {
		h.(Holder).Held(byQueue) //nolint:forcetypeassert // AddHolder stores nothing else.
	}
	return byQueue
}

// Moment is a time by the clock and by this process's count of changes to entities.
type Moment struct {
	At         time.Time
	Generation uint64
}

// Now returns the present Moment.
func (p *Process) Now() Moment { return Moment{time.Now(), p.Generation.Load()} }

// Activity returns a channel that is closed at the next Announce of name. It is a
// hint that spares a poll's delay: other processes announce nothing here.
func (p *Process) Activity(name string) <-chan struct{} {
	return p.activity.GetOrAdd(name, func() *syncx.Broadcast { return &syncx.Broadcast{} }).Next()
}

// Announce wakes those who wait for news of an exchange or queue.
func (p *Process) Announce(name string) {
	if waiters, found := p.activity.Peek(name); found {
		waiters.Notify()
	}
}

// processRegistry has the Process of each virtual host. One without a client is
// kept for as long as there is room, so that sequence numbers go on rising if a client follows.
type processRegistry struct {
	mu     sync.Mutex
	inUse  map[string]*Process
	unused syncx.Cache[*Process]
}

var processes = processRegistry{inUse: map[string]*Process{}, unused: syncx.NewCache[*Process]()}

func (r *processRegistry) join(e endpoint.Endpoint) *Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	identity := e.Identity()
	p := r.inUse[identity]
	if p == nil {
		p = r.unused.GetOrAdd(identity, func() *Process {
			return &Process{Sequencer: wire.NewSequencer(), activity: syncx.NewCache[*syncx.Broadcast](), identity: identity}
		})
		r.unused.Remove(identity)
		r.inUse[identity] = p
	}
	p.clients++
	return p
}

func (r *processRegistry) leave(p *Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.clients--; p.clients == 0 && r.inUse[p.identity] == p {
		p.activity.Purge()
		delete(r.inUse, p.identity)
		r.unused.Add(p.identity, p)
	}
}

// Intercept passes each later connection to e through wrap, so that a test can inject faults.
func Intercept(e endpoint.Endpoint, wrap func(broker.Conn) broker.Conn) {
	p := processes.join(e)
	defer processes.leave(p)
	p.interceptor.Store(&wrap)
}

// Forget frees what the process keeps for a virtual host that is gone.
func Forget(e endpoint.Endpoint) {
	processes.mu.Lock()
	defer processes.mu.Unlock()
	delete(processes.inUse, e.Identity())
	processes.unused.Remove(e.Identity())
}
