package session

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/session/mailbox"
	"github.com/relbus/relbus/internal/core/session/protocol"
)

// route is one attachment to a keeper.
type route struct {
	outbox *mailbox.Outbox[protocol.Request]
	// isLocal says that the keeper is this client.
	isLocal bool
	// peer is set once a local keeper has had the first requests.
	peer atomic.Pointer[keeper.Peer]
}

func newRoute(isLocal bool) *route {
	return &route{outbox: mailbox.NewOutbox[protocol.Request](), isLocal: isLocal}
}

// stamp returns the time now if the answer to a request will show that the broker still knows the keeper, or else zero.
func (r *route) stamp(op protocol.Op) time.Time {
	if r.isLocal && op != protocol.Ping && op != protocol.Complete {
		return time.Time{}
	}
	return time.Now()
}

// push sees to it that the requests in the outbox go out, and never blocks. A local keeper that is
// idle answers them at once, which spares the caller a wait for another goroutine. The route may be nil.
func (r *route) push() {
	if r == nil {
		return
	}
	if peer := r.peer.Load(); peer == nil || !peer.TryFetch(r.outbox) {
		r.outbox.Wake()
	}
}

// serveLocally has a keeper in this client fetch what push could not give it, until ctx ends.
func (r *route) serveLocally(ctx context.Context, peer *keeper.Peer) {
	r.peer.Store(peer)
	for {
		select {
		case <-r.outbox.Woken():
			peer.Fetch(r.outbox)
		case <-ctx.Done():
			return
		}
	}
}
