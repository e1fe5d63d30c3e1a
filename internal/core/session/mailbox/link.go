package mailbox

import "context"

// Link is one end of the frames between a client and its keeper. One goroutine sends, and one receives.
type Link struct {
	Mailbox *Mailbox
	// Peer is the address of the other end, and Number the link's among those of the client.
	Peer   string
	Number uint64

	sent, received uint64
}

// Send numbers a frame, and sends it.
func (l *Link) Send(ctx context.Context, f Frame) error {
	l.sent++
	f.Link, f.Number = l.Number, l.sent
	return l.Mailbox.Send(ctx, l.Peer, f)
}

// Receive reports whether a frame of this link is the next one. If it is neither that nor a repeat, one is lost and the link is broken.
func (l *Link) Receive(f *Frame) (isNext, isBroken bool) {
	if f.Number == l.received+1 {
		l.received++
		return true, false
	}
	return false, f.Number > l.received
}
