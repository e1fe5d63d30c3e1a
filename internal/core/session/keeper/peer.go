package keeper

import (
	"context"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/wire"
)

// Peer is a client that is attached to a Keeper, and carries out its requests.
type Peer struct {
	keeper *Keeper
	name   string
	peer   *peer
}

// Attach enters a client under a name, in place of any of that name. Its first requests begin
// with all that it reclaims. Reply may be called concurrently, and under the Keeper's mutex, so it must not block or call back.
func (k *Keeper) Attach(name string, reply func(protocol.Reply), first []protocol.Request) *Peer {
	p := &Peer{keeper: k, name: name}
	reclaims := slices.IndexFunc(first, func(r protocol.Request) bool { return r.Op != protocol.Reclaim })
	if reclaims < 0 {
		reclaims = len(first)
	}
	k.update(func(t *table) { p.peer = t.attach(name, reply, first[:reclaims]) })
	p.Handle(first[reclaims:])
	return p
}

// Introduce says what the client calls itself, which operators see as the owner of its sessions.
func (p *Peer) Introduce(client protocol.Text) {
	p.keeper.update(func(*table) {
		if p.isAttached() {
			p.peer.client = client
		}
	})
}

// Drop frees the sessions of a client that is gone.
func (p *Peer) Drop() {
	p.keeper.update(func(t *table) {
		if p.isAttached() {
			t.drop(p.name)
		}
	})
}

// Handle begins on requests, in order. It does no I/O. A keeper that is ending answers none, and the next one is asked again.
func (p *Peer) Handle(requests []protocol.Request) {
	p.keeper.update(func(t *table) { p.handleAll(t, requests) })
}

// Source has requests that wait to be handled. Take is called under the Keeper's mutex, which keeps them in order.
type Source interface{ Take() []protocol.Request }

// Fetch is Handle for the requests of a source.
func (p *Peer) Fetch(from Source) {
	p.keeper.update(func(t *table) { p.handleAll(t, from.Take()) })
}

// TryFetch is Fetch, unless it would have to wait. Then it reports false.
func (p *Peer) TryFetch(from Source) bool {
	if !p.keeper.mu.TryLock() {
		return false
	}
	defer p.keeper.mu.Unlock()
	p.keeper.updateLocked(func(t *table) { p.handleAll(t, from.Take()) })
	return true
}

func (p *Peer) handleAll(t *table, requests []protocol.Request) {
	k := p.keeper
	for _, r := range requests {
		switch {
		case k.isStopping:
		case t.isOpen, r.Op == protocol.Renew: // A take-over may last longer than a lock.
			p.handle(t, r)
		default:
			early := r // Were r captured, every request would go to the heap.
			k.early = append(k.early, func() { p.handle(t, early) })
		}
	}
}

func (p *Peer) isAttached() bool { return p.peer != nil && p.keeper.table.peers[p.name] == p.peer }

func (p *Peer) handle(t *table, r protocol.Request) {
	if !p.isAttached() {
		return
	}
	k, o := p.keeper, p.peer.owners[r.Lock]
	switch {
	case r.Op == protocol.Release:
		if o != nil {
			p.amend(t, o, r.Messages)
			t.release(o)
		}
		p.peer.reply(protocol.Reply{Number: r.Number})
	case r.Lock != 0 && (o == nil || !o.holds()):
		p.peer.reply(protocol.Reply{Number: r.Number, Err: buserr.ErrSessionLost})
	case r.Op == protocol.Peek && o != nil:
		p.answerLater(r, survey{k, o.session}.peek)
	case o != nil:
		p.handleOwner(t, o, r)
	default:
		p.handleOther(t, r)
	}
}

func (p *Peer) handleOwner(t *table, o *owner, r protocol.Request) {
	k, s := p.keeper, o.session
	switch r.Op {
	case protocol.More:
		o.want = new(r)
		t.feed(o)
	case protocol.Complete:
		p.answerOnceFlushed(protocol.Reply{Number: r.Number, Err: p.complete(t, o, r)})
	case protocol.Renew:
		t.renew(o)
		p.peer.reply(protocol.Reply{Number: r.Number})
	case protocol.Amend:
		amended := p.amend(t, o, r.Messages)
		p.answerLater(r, func(ctx context.Context, _ protocol.Request) (protocol.Reply, error) {
			if err := k.awaitParking(ctx, amended, func(e *entry) bool { return e.mustPark }); err != nil {
				return protocol.Reply{}, err
			}
			return protocol.Reply{}, k.flushAcks(ctx) // If the originals came again, the next keeper would drop the changed copies for them.
		})
	case protocol.Gather:
		p.answerLater(r, survey{k, s}.gatherOne)
	case protocol.GetState:
		p.answerLater(r, func(ctx context.Context, _ protocol.Request) (reply protocol.Reply, err error) {
			m, err := k.states.get(ctx, s.id)
			if m != nil {
				reply.Messages = []*broker.Message{m}
			}
			return reply, err
		})
	case protocol.SetState:
		s.writes++
		p.answerLater(r, func(ctx context.Context, r protocol.Request) (protocol.Reply, error) {
			defer k.update(func(t *table) {
				s.writes--
				t.review(s)
			})
			var body []byte
			if len(r.Messages) > 0 {
				body = slices.Grow(r.Messages[0].Body, 1) // An empty state is not a missing one.
			}
			return protocol.Reply{}, k.states.set(ctx, s.id, body, 0)
		})
	default:
		p.refuse(r)
	}
}

func (p *Peer) handleOther(t *table, r protocol.Request) {
	switch r.Op {
	case protocol.Accept, protocol.AcceptNext:
		t.accept(p.peer, r)
	case protocol.Ping:
		p.answerOnceFlushed(protocol.Reply{Number: r.Number})
	case protocol.Peek:
		p.answerLater(r, survey{keeper: p.keeper}.peek)
	case protocol.List:
		p.answerLater(r, survey{keeper: p.keeper}.list)
	case protocol.ReadOn:
		p.answerLater(r, overview{p.keeper}.readOn)
	case protocol.Describe:
		p.answerLater(r, overview{p.keeper}.describe)
	case protocol.Census:
		p.answerLater(r, survey{keeper: p.keeper}.census)
	case protocol.Purge:
		p.answerLater(r, survey{keeper: p.keeper}.purge)
	default:
		p.refuse(r)
	}
}

func (p *Peer) refuse(r protocol.Request) {
	p.peer.reply(protocol.Reply{Number: r.Number, Err: buserr.NotImplemented.Mark(
		fmt.Errorf("the client that keeps the sessions of %v does not know the request %q: upgrade it", p.keeper.ref, r.Op))})
}

// complete takes a message that the owner does not have for one that an earlier keeper has acked.
func (p *Peer) complete(t *table, o *owner, r protocol.Request) (err error) {
	for _, sequence := range r.Sequences {
		switch e := t.lent(o, sequence); {
		case e == nil:
		case r.IsRepeat && !e.isUnique: // This may be the twin of one that was acked.
			err = buserr.ErrSessionLost
		default:
			t.remove(e)
		}
	}
	return err
}

func (p *Peer) amend(t *table, o *owner, messages []*broker.Message) (amended []*entry) {
	for _, m := range messages {
		if !o.holds() {
			break
		}
		if e := t.lent(o, wire.Sequence(m)); e != nil {
			t.amend(e, m)
			amended = append(amended, e)
		}
	}
	return amended
}

func (p *Peer) answerOnceFlushed(reply protocol.Reply) {
	p.keeper.unflushed = append(p.keeper.unflushed, pendingReply{p.peer.reply, reply})
}

// answerLater is for a request that takes I/O.
func (p *Peer) answerLater(r protocol.Request, do func(context.Context, protocol.Request) (protocol.Reply, error)) {
	k := p.keeper
	k.spawn(func(ctx context.Context) error {
		reply, err := do(ctx, r)
		if isFatal(ctx, err) {
			return err
		}
		reply.Number, reply.Err = r.Number, k.tr.Explain(k.ref, err)
		k.update(func(*table) { p.peer.reply(reply) })
		return nil
	})
}
