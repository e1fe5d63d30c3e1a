package session

import (
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/session/mailbox"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
)

// host runs a keeper, and connects it to its own client and to the others.
type host struct {
	keeper  *keeper.Keeper
	mailbox *mailbox.Mailbox
	tr      *transport.Transport
	tasks   sync.WaitGroup

	mu sync.Mutex
	// term ends with the keeper's.
	term   context.Context //nolint:containedctx // Frames come from outside the call that it belongs to.
	guests map[string]*guest
}

// guest is another client that has attached.
type guest struct {
	mailbox.Link
	peer *keeper.Peer
	stop context.CancelFunc
}

func newHost(k *keeper.Keeper, box *mailbox.Mailbox, tr *transport.Transport) *host {
	return &host{keeper: k, mailbox: box, tr: tr, guests: map[string]*guest{}}
}

// run lasts until the keeper fails, or has drained after leaving is closed. It calls began once it can handle frames.
func (h *host) run(ctx context.Context, own *calls, client protocol.Text, leaving <-chan struct{}, began func()) error {
	term, end := context.WithCancelCause(ctx)
	defer end(nil)
	h.term = term
	wait := h.keeper.Start(term)
	began()

	local := newRoute(true)
	peer := h.keeper.Attach(h.mailbox.Address, func(reply protocol.Reply) { own.deliver(local, reply) }, own.attach(local))
	peer.Introduce(client)
	h.tasks.Go(func() { local.serveLocally(term, peer) })
	h.tasks.Go(func() {
		h.mailbox.Broadcast(term, mailbox.Keeper)
	})
	h.tasks.Go(func() {
		select {
		case <-leaving:
			draining, cancel := context.WithTimeout(term, drainTimeout)
			defer cancel()
			h.keeper.Drain(draining)
			end(errLeft)
		case <-term.Done():
		}
	})

	err := wait()
	h.mu.Lock()
	end(err)
	h.mu.Unlock()
	own.end(context.Cause(term)) // Before the messages go back, so that nobody here is still given them.
	h.tasks.Wait()
	closing, cancel := context.WithTimeout(h.tr.Tasks.UntilStopped(), syncx.TaskTimeout)
	defer cancel()
	h.keeper.Close(closing)
	return context.Cause(term)
}

// handle takes in another client's frame. It never blocks.
func (h *host) handle(f *mailbox.Frame) {
	h.mu.Lock()
	defer h.mu.Unlock()
	g := h.guests[f.From]
	switch {
	case h.term.Err() != nil:
	case f.Kind == mailbox.Seek:
		h.tellLocked(f.From, mailbox.Frame{Kind: mailbox.Keeper})
	case f.Kind != mailbox.Requests:
	case f.Number == 1 && (g == nil || f.Link > g.Number):
		h.welcomeLocked(f)
	case g == nil || f.Link != g.Number:
		h.tellLocked(f.From, mailbox.Frame{Kind: mailbox.Gone, Link: f.Link})
	default:
		if isNext, isBroken := g.Receive(f); isNext {
			g.peer.Handle(f.Requests)
		} else if isBroken {
			h.tellLocked(f.From, mailbox.Frame{Kind: mailbox.Gone, Link: f.Link})
		}
	}
}

func (h *host) tellLocked(to string, f mailbox.Frame) {
	if !h.tr.Publisher.IsBlocked() {
		h.tasks.Go(func() { _ = h.mailbox.Send(h.term, to, f) }) // If this fails, the other asks again.
	}
}

// welcomeLocked opens a link. The guest keeps its sessions until a frame cannot reach it, which shows that its connection is gone.
func (h *host) welcomeLocked(f *mailbox.Frame) {
	ctx, stop := context.WithCancel(h.term)
	replies := mailbox.NewOutbox[protocol.Reply]()
	peer := h.keeper.Attach(f.From, func(reply protocol.Reply) {
		replies.Add(reply)
		replies.Wake()
	}, f.Requests)
	g := &guest{mailbox.Link{Mailbox: h.mailbox, Peer: f.From, Number: f.Link}, peer, stop}
	g.peer.Introduce(f.Client)
	g.Receive(f)
	if earlier := h.guests[f.From]; earlier != nil {
		earlier.stop()
	}
	h.guests[f.From] = g
	h.tasks.Go(func() {
		defer stop()
		ticker := time.NewTicker(beat(h.tr))
		defer ticker.Stop()
		err := replies.Run(ctx, ticker.C, func(batch []protocol.Reply) error {
			return g.Send(ctx, mailbox.Frame{Kind: mailbox.Replies, Replies: batch})
		})
		h.mu.Lock()
		defer h.mu.Unlock()
		if ctx.Err() == nil {
			h.tr.Log.Debug("a client has left the sessions", "mailbox", g.Peer, "error", err)
			delete(h.guests, g.Peer)
			g.peer.Drop()
		}
	})
}
