package rabbit

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

// electionTime is how long a verdict waits for a leader to cancel its parked consumer.
const electionTime = 500 * time.Millisecond

// strandsCancelled reports whether the broker's quorum queues keep what a dead node's cancelled consumers held.
func (c *conn) strandsCancelled() bool { return !c.version.AtLeast(broker.Version{4, 3}) }

// parker does on a reader's channel what the reader's parking decides.
type parker struct {
	reader *reader
	probe  probe
	// changed tells run that what is due may have changed.
	changed chan struct{}
	// isRunning says that run has been started. The reader's turn guards it.
	isRunning bool
}

func newParker(r *reader) *parker {
	return &parker{reader: r, probe: probe{r.conn, r.queue}, changed: make(chan struct{}, 1)}
}

// isNeeded reports whether the reader holds messages that the broker could strand.
func (p *parker) isNeeded() bool {
	r := p.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conn.strandsCancelled() && !r.parking.off && len(r.acks.unsettled) > 0
}

// adoptIfFull takes a running consumer that has no room for a parked one, which spares
// it the cancel and the consume. It reports whether it did. The caller has the turn.
func (p *parker) adoptIfFull() bool {
	r, c := p.reader, p.reader.consumer
	r.mu.Lock()
	isFull := c != nil && r.acks.heldBy(c.source) == c.prefetch && !r.parking.off
	r.mu.Unlock()
	if isFull {
		r.consumer = nil
		r.consuming.Store(false)
		r.Bound(0)
		p.watch(c, c)
	}
	return isFull
}

// beginStandby parks every holder now, and again straight after each verdict. The caller has the turn.
func (p *parker) beginStandby() {
	r := p.reader
	r.mu.Lock()
	r.parking.onStandby = true
	r.mu.Unlock()
	p.parkAtOnce()
}

// endStandby cancels the holders that acks have given room, so that they take no more. The caller has the turn.
func (p *parker) endStandby() {
	r := p.reader
	r.mu.Lock()
	withRoom := r.parking.endStandby()
	r.mu.Unlock()
	for _, h := range withRoom {
		p.unpark(h)
	}
}

// parkAtOnce follows a cancel, which has shown that the queue has a leader. The caller has the turn.
func (p *parker) parkAtOnce() {
	r := p.reader
	r.mu.Lock()
	due := r.parking.hurry(time.Now())
	r.mu.Unlock()
	for _, h := range due {
		p.park(h)
	}
}

// watch has a consumer that was just stopped parked, if it holds messages for long
// and is not parked already. The caller has the turn.
func (p *parker) watch(c, parked *consumer) {
	r := p.reader
	if !r.conn.strandsCancelled() {
		return
	}
	r.mu.Lock()
	r.parking.add(&holder{tag: c.tag, source: c.source, first: c.first, held: r.acks.heldBy(c.source), parked: parked}, time.Now())
	needed := len(r.parking.holders) > 0 && r.err == nil
	r.mu.Unlock()
	if needed && !p.isRunning {
		p.isRunning = r.conn.spawn(p.run)
	}
	notify(p.changed)
}

// run parks holders as they fall due, until the channel closes.
func (p *parker) run() {
	r := p.reader
	for {
		var due <-chan time.Time
		r.mu.Lock()
		h := r.parking.next()
		if h != nil && r.err == nil {
			due = time.After(time.Until(h.due))
		}
		r.mu.Unlock()
		select {
		case <-due:
			p.parkOrUnpark(h)
		case <-p.changed:
		case <-r.ended:
			return
		}
	}
}

func (p *parker) parkOrUnpark(h *holder) {
	r := p.reader
	r.mu.Lock()
	isDue, hasRoom := r.parking.holders[h.source] == h && !time.Now().Before(h.due), h.hasRoom
	r.mu.Unlock()
	if !isDue {
		return
	}

	state := queueFit
	if !hasRoom {
		state = p.probe.kind(context.Background(), false)
	}
	if state == queueFit {
		state = p.probe.health()
	}
	if state != queueFit {
		p.putOff(state)
		return
	}

	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	if hasRoom {
		p.unpark(h)
		p.parkAtOnce()
	} else {
		p.park(h)
	}
}

// putOff leaves a queue that is not fit alone, for a while or for good.
func (p *parker) putOff(state fitness) {
	r := p.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parking.postpone(time.Now().Add(parkRetry))
	switch state {
	case queueGone, queueForeign:
		r.parking.forgetIdle() // The broker cancels those that are parked, if it is gone.
	case queueUnfit:
		r.parking.stop()
	default:
	}
}

// park consumes again as h, unless a verdict has come meanwhile. The caller has the turn.
func (p *parker) park(h *holder) {
	r := p.reader
	if r.failure() != nil || r.setPrefetch(1) != nil {
		return
	}
	c := &consumer{tag: h.tag, source: h.source, drained: make(chan struct{})}
	limit := p.probe.consumerLimit()
	r.mu.Lock()
	now := time.Now()
	if r.burst.pending() > maxCommands { // A verdict that the broker has set aside would follow the consume.
		r.parking.postpone(now.Add(parkDelay))
	}
	parks := r.parking.park(h, c, r.acks.queued, limit, now)
	r.mu.Unlock()
	if !parks {
		return
	}
	deliveries, err := r.channel.Consume(r.queue, c.tag, false, false, false, false, nil)
	if err != nil || !r.conn.spawn(func() { p.pump(h, c, deliveries) }) {
		close(c.drained) // The channel has closed, which the reader reports.
	}
}

// pump expects nothing. Unlike a running consumer, a parked one does not
// fail the reader when the broker cancels it, as the user had done so already.
func (p *parker) pump(h *holder, c *consumer, deliveries <-chan amqp.Delivery) {
	r := p.reader
	defer close(c.drained)
	for d := range deliveries {
		r.accept(&d, c)
		r.mu.Lock()
		inDoubt := h.inDoubt
		r.mu.Unlock()
		if inDoubt {
			p.probe.forgetKind()
		}
	}
	if !c.cancelled.Load() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.parking.unparked(h, time.Now())
		r.parking.forgetIdle() // Their messages went with the queue or the channel.
	}
}

// unpark cancels h if it is parked. It waits for the reply, since the library
// would otherwise drop a delivery. The caller has the turn.
func (p *parker) unpark(h *holder) {
	r := p.reader
	r.mu.Lock()
	c := h.parked
	r.mu.Unlock()
	if c == nil {
		return
	}
	p.awaitDeliveries(h)
	c.cancelled.Store(true)
	if r.channel.Cancel(c.tag, false) == nil { // Else the channel has closed, which the reader reports.
		<-c.drained
	}
	r.mu.Lock()
	r.parking.unparked(h, time.Now())
	r.mu.Unlock()
	notify(p.changed)
}

// awaitDeliveries waits for what acks have let in. A quorum queue would put one that the cancel overtakes behind earlier returns.
func (p *parker) awaitDeliveries(h *holder) {
	r := p.reader
	mayGetMore := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return h.room > 0 && time.Since(h.lastNews) < applyTime
	}
	if !mayGetMore() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), applyTime)
	defer cancel()
	for stats, _ := r.conn.StatQueue(ctx, r.queue); stats.Ready > 0 && mayGetMore(); {
		r.pause(time.Millisecond)
	}
}

// sendPast sends the queued verdicts, after cancelling h and any other parked
// consumer that they concern. The caller has the turn.
func (p *parker) sendPast(h *holder) {
	r := p.reader
	if !p.awaitLeader() {
		r.sendUnlessParked(true) // An extra delivery does less harm than a lost connection.
		notify(p.changed)
		return
	}
	for ; h != nil; h = r.sendUnlessParked(false) {
		p.unpark(h)
	}
	p.parkAtOnce()
}

// awaitLeader reports whether a consumer can be cancelled safely.
func (p *parker) awaitLeader() bool {
	for start := time.Now(); !p.reader.channel.IsClosed(); p.reader.pause(parkDelay) {
		switch state := p.probe.health(); {
		case state == queueGone, state == queueUnsure && time.Since(start) > electionTime:
			return false
		case state != queueUnsure:
			return true
		}
	}
	return false
}
