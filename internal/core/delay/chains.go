// Package delay holds messages back, for schedules and delayed retries, with no plugin and no live client.
//
// A TTL expires only at a queue's head, so each delay queue has one TTL: level n holds messages for
// 2^n ms, and a message waits at the levels that are the bits of its delay. Each level is a headers
// exchange and a queue, and both pass messages on to the level below. The levels that lead
// to one exchange or queue are its [Chain].
//
// A nil error from [Chain.Publish] means that the broker has the messages, that their whole way
// was seen to exist after the call began, and that no policy in sight will drop them or end their delay early.
//
// builder.mu is held while a chain is checked or declared. The chain's creation lock in the broker is taken after it.
package delay

import (
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
)

// Deps are the parts that delays stand on.
type Deps struct {
	Transport *transport.Transport
	Policies  *policies.Reader
	Creator   *storage.Creator
	Store     *storage.Store
	Finder    catalog.Finder
	Queues    *browse.Queues
}

// Chains has what a client knows of the chains that it has used lately.
type Chains struct {
	deps   Deps
	byExit syncx.Cache[*Chain]
}

// NewChains returns a Chains.
func NewChains(deps Deps) *Chains { return &Chains{deps, syncx.NewCache[*Chain]()} }

// Schedules returns the chain that leads to the exchange of a queue or topic. It does no I/O.
func (cs *Chains) Schedules(exchange string) *Chain { return cs.get(naming.RoleSchedule, exchange) }

// Retries returns the chain that leads to one RabbitMQ queue. It does no I/O.
func (cs *Chains) Retries(queue string) *Chain { return cs.get(naming.RoleRetry, queue) }

func (cs *Chains) get(role naming.Role, owner string) *Chain {
	layout := Layout{Role: role, Owner: owner, queueType: cs.deps.Transport.Endpoint.QueueType}
	return cs.byExit.GetOrAdd(layout.exitName(), func() *Chain {
		tr := cs.deps.Transport
		return &Chain{
			layout: layout, tr: tr, policies: cs.deps.Policies, store: cs.deps.Store, queues: cs.deps.Queues,
			builder: &builder{layout: layout, tr: tr, creator: cs.deps.Creator, finder: cs.deps.Finder},
		}
	})
}
