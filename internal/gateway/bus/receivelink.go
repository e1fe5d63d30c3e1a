package bus

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

const (
	// drainWait is how long a drain waits for a message that is on its way. JavaScript's SDK gives it 200 ms in all.
	drainWait = 25 * time.Millisecond
	// maxSettling is how many of a link's settlements wait for the broker at once.
	maxSettling = 256
	// A link takes at most maxTake messages at a time, and about maxTakeSize bytes. They are
	// locked while they wait for a client that reads slowly, so the rest is left to others.
	maxTake     = 256
	maxTakeSize = 1 << 20
	firstTake   = 32
	// minForgetAt is how many unsettled deliveries a link has before it first looks for those whose lock is gone.
	minForgetAt = 1024
)

// receiveLink is a link on which a client receives from a queue, a subscription, their dead letters or one session.
type receiveLink struct {
	*client
	address  address
	link     *server.Outgoing
	receiver *receive.Receiver
	// session is nil unless the link has one.
	session *session.Session
}

func serveReceiver(c *client, link *server.Link, a address) error {
	if err := c.authorize(link, auth.Listen, a); err != nil {
		return err
	}
	d, err := c.find(link.Context(), a)
	if err := cmp.Or(err, a.checkReceivable(d.Kind)); err != nil {
		return err
	}
	l := &receiveLink{client: c, address: a}
	options := receive.Options{DeadLetters: a.isDeadLetters, Deletes: link.Request.SenderSettleMode == codec.SendSettled, Isolated: true}
	var filter, properties codec.Map
	switch wanted, bySession := link.Request.Source.Filter.Lookup(sessionFilter); {
	case bySession:
		if l.session, err = acceptSession(c, link, a, wanted, options); err != nil {
			return err
		}
		defer closeSession(c, l.session)
		l.receiver = l.session.Receiver
		filter, properties = describeSession(l.session, wanted)
	case d.Settings.RequiresSession && !a.isDeadLetters:
		return codec.Errorf(codec.NotAllowed, "%v requires sessions: accept one, or use a session processor", a.entity)
	default:
		if l.receiver, err = c.bus.Receivers.NewReceiver(a.entity, options); err != nil {
			return err
		}
		defer c.withBroker(c.ctx, l.receiver.Close) //nolint:errcheck // It never fails.
	}

	// Register before the client hears of the link, since its next request may name it.
	l.link = link.Outgoing()
	defer c.receivers.add(l)()
	l.link.Accept(filter, properties)
	var settling sync.WaitGroup
	defer settling.Wait()
	settling.Go(l.settle)
	if err = l.deliver(); err != nil {
		link.Close(faultOf(err))
	}
	return err
}

// deliver hands out messages for as long as the link lasts.
func (l *receiveLink) deliver() error {
	take, forgetAt := firstTake, minForgetAt
	for demand, ok := l.link.AwaitDemand(); ok; demand, ok = l.link.AwaitDemand() {
		count, size, err := l.handOut(demand, min(demand.Credit, take))
		switch {
		case err != nil:
			return err
		case count > 0:
			take = min(max(maxTakeSize/(size/count), 1), maxTake)
		case demand.Drain:
			l.link.Drained()
		default:
			<-demand.Context.Done() // It has ended already, unless the gateway is shutting down.
		}
		// A delivery stays unsettled if its lock expires, or if it is settled through $management.
		if l.link.Unsettled() >= forgetAt {
			l.forgetLostLocks()
			forgetAt = max(2*l.link.Unsettled(), minForgetAt)
		}
	}
	return nil
}

// handOut waits for up to n messages while there is demand, and sends them. It returns their count and size.
func (l *receiveLink) handOut(demand server.Demand, n int) (count, size int, err error) {
	l.handingOut.Add(1)
	defer l.handingOut.Add(-1)
	if l.untilDrain.Err() != nil {
		return 0, 0, nil
	}
	ctx, cancel := context.WithCancel(demand.Context)
	defer cancel()
	defer context.AfterFunc(l.untilDrain, cancel)()
	if demand.Drain {
		defer time.AfterFunc(drainWait, cancel).Stop()
	}
	received, err := l.address.source(l.receiver).Receive(ctx, n, 0)
	if err != nil && ctx.Err() == nil {
		return 0, 0, err
	}

	buffer := encodingBuffers.Get().(*[]byte)
	defer encodingBuffers.Put(buffer)
	*buffer = (*buffer)[:0]
	messages := make([]server.Message, len(received))
	for i := range received {
		start, m := len(*buffer), fromStored(&received[i])
		*buffer = codec.AppendMessage(*buffer, &m)
		messages[i] = server.Message{Tag: swapGUID(received[i].Token), Payload: (*buffer)[start:]}
	}
	for _, unsent := range received[l.link.Send(messages, l.receiver.Deletes()):] {
		_ = l.receiver.Release(l.ctx, unsent.Token) // If the lock is gone, the message is back already.
	}
	return len(received), len(*buffer), nil
}

var encodingBuffers = sync.Pool{New: func() any { return new([]byte) }}

// settle acts on the client's outcomes, also on those that came just before the link's end.
func (l *receiveLink) settle() {
	var waiting errgroup.Group
	waiting.SetLimit(maxSettling)
	defer waiting.Wait() //nolint:errcheck // The client is told each error.
	for outcomes := l.link.Outcomes(); len(outcomes) > 0; outcomes = l.link.Outcomes() {
		var completed []server.Outcome
		for _, o := range outcomes {
			switch state := o.State.(type) {
			case *codec.Accepted:
				completed = append(completed, o)
			case *codec.TransactionalState:
				l.enlist(state, o)
			default:
				waiting.Go(func() error {
					l.link.Answer(l.apply(state, swapGUID(o.Tag)), o)
					return nil
				})
			}
		}
		if len(completed) > 0 {
			receipt := l.receiver.Ack(l.ctx, convertAll(completed, func(o server.Outcome) receive.Token { return swapGUID(o.Tag) }))
			waiting.Go(func() error {
				return l.withBroker(l.ctx, func(ctx context.Context) error { return l.confirm(ctx, receipt, completed) })
			})
		}
	}
}

// confirm answers completions once the broker has their acks.
func (l *receiveLink) confirm(ctx context.Context, receipt receive.Receipt, completed []server.Outcome) error {
	errs := receipt.Wait(ctx)
	if errs == nil {
		l.link.Answer(&codec.Accepted{}, completed...)
	}
	for i, err := range errs {
		if err != nil {
			l.link.Answer(rejection(err), completed[i])
		} else {
			l.link.Answer(&codec.Accepted{}, completed[i])
		}
	}
	return nil
}

// apply settles a message, and returns the state to answer with.
func (l *receiveLink) apply(state codec.Composite, token receive.Token) codec.Composite {
	s, err := settlementOf(state)
	if err == nil {
		err = l.withBroker(l.ctx, func(ctx context.Context) error { return s.apply(ctx, l.receiver, token) })
	}
	if err != nil {
		return rejection(err)
	}
	return s.outcome()
}

// enlist leaves the delivery unsettled until the commit. After a rollback, .NET can settle a session's message in no other way.
func (l *receiveLink) enlist(state *codec.TransactionalState, o server.Outcome) {
	s, err := settlementOf(state.Outcome)
	var later step
	if err == nil {
		later, err = s.step(l.ctx, l.address, l.receiver, swapGUID(o.Tag))
	}
	if err == nil {
		later.done = func() { l.link.Conclude(s.outcome(), o) }
		err = l.transactions.enlist(state.ID, later)
	}
	if err != nil {
		l.link.Answer(rejection(err), o)
	} else {
		l.link.Hold(inTransaction(state, s.outcome(), nil), o)
	}
}

func (l *receiveLink) forgetLostLocks() {
	l.link.Forget(func(tag server.Tag) bool { return l.receiver.CheckLock(l.ctx, swapGUID(tag)) != nil })
}

// holdsLocks reports whether the client may still settle a message on this link.
func (l *receiveLink) holdsLocks() bool {
	l.forgetLostLocks()
	return l.link.Unsettled() > 0
}

// swapGUID turns a lock token into its delivery tag, and back. A tag is in the order in which .NET keeps a GUID.
func swapGUID(id [16]byte) [16]byte {
	slices.Reverse(id[0:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id
}
