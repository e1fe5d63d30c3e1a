package core

import (
	"sync/atomic"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/wire"
)

// local is what the clients of one virtual host share within a process.
type local struct {
	sequencer *wire.Sequencer
	// generation rises with each change to the entities, so that the other
	// clients here see it at once.
	generation  atomic.Uint64
	interceptor atomic.Pointer[func(broker.Conn) broker.Conn]
}

var locals registry[*local]

func localTo(e endpoint.Endpoint) *local {
	return locals.get(e.Identity(), func() *local { return &local{sequencer: wire.NewSequencer()} })
}

// Intercept passes each later connection to e through wrap, so that a test can inject faults.
func Intercept(e endpoint.Endpoint, wrap func(broker.Conn) broker.Conn) {
	localTo(e).interceptor.Store(&wrap)
}

// Forget frees what the process keeps for a virtual host that is gone.
func Forget(e endpoint.Endpoint) { locals.forget(e.Identity()) }

// Handle is embedded in the public clients, so that relbus's other packages can
// reach their Bus and users cannot.
type Handle struct{ bus *Bus }

// NewHandle wraps a Bus.
func NewHandle(b *Bus) Handle { return Handle{b} }

func (h Handle) unwrap() *Bus { return h.bus }

// BusOf returns the Bus of a client that embeds a Handle.
func BusOf(client interface{ unwrap() *Bus }) *Bus { return client.unwrap() }
