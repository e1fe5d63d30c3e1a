package receive

import "context"

// SessionReceiver is a session's Receiver, with the calls by which the [Session] runs it.
type SessionReceiver struct{ Receiver *Receiver }

// StartConsumer shows others that the session's queue has an owner, even before the first receive.
func (s SessionReceiver) StartConsumer(ctx context.Context) {
	c := s.Receiver.consumer
	_ = c.prefetcher.startConsumer(ctx, c.origin.session.Queue(), 1) // If the channel has failed, the session hears of it.
}

// Check fails if the receiver is closed or has ended.
func (s SessionReceiver) Check(ctx context.Context) error { return s.Receiver.check(ctx) }

// HasChannel reports whether the session's messages are still held here.
func (s SessionReceiver) HasChannel() bool {
	c := s.Receiver.consumer
	return c.inventory.liveChannel(c.origin.session.Queue()) != nil
}

// Stop ends the receiver's calls. It gives nothing back: End does.
func (s SessionReceiver) Stop() { s.Receiver.stop() }

// Stopped is closed by Stop.
func (s SessionReceiver) Stopped() <-chan struct{} { return s.Receiver.closed }

// End gives back the session's messages, in order, and makes later calls fail with
// cause. With failed, the locked messages count a failed delivery. Call it once.
func (s SessionReceiver) End(ctx context.Context, cause error, failed bool) {
	c := s.Receiver.consumer
	c.end(ctx, cause, failed)
	c.service.leave(c)
	c.service.forgetIfUnused(c)
}
