package move

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Broker is a [Source] on RabbitMQ, or offline.
//
// Outside sessions it browses the queues, and does not receive. So it has no lock that
// could expire, and what it passes over keeps its place and its delivery count.
type Broker struct {
	conn ops.Conn
	bus  *core.Bus
	gate *admission.Gate
}

// NewBroker does no I/O.
func NewBroker(conn ops.Conn) (*Broker, error) {
	bus, err := conn.Bus()
	if err != nil {
		return nil, err
	}
	return &Broker{conn, bus, admission.NewGate(bus.Transport, bus.Entities.Catalog, bus.Entities.Cancelled)}, nil
}

// String implements [Source].
func (b *Broker) String() string { return b.bus.Transport.Endpoint.String() }

// isAt reports whether another connection leads to the same virtual host. Addresses
// cannot tell, so it takes a lock with a new name there, and looks for that here.
func (b *Broker) isAt(ctx context.Context, conn ops.Conn) (isSame bool, err error) {
	other, err := conn.Bus()
	if err != nil || other.Transport.Endpoint.Identity() == b.bus.Transport.Endpoint.Identity() {
		return true, err
	}
	ctx, cancel := conn.Step(ctx)
	defer cancel()
	name := names.QueueLock(rand.Text())
	err = other.Transport.Locks.With(ctx, name, func(ctx context.Context) error {
		isSame, _ = b.bus.Transport.Publisher.Probe(ctx, name)
		return nil
	})
	return isSame, other.Transport.Explain(other.Transport.Endpoint, err)
}

// Match implements [Source].
func (b *Broker) Match(ctx context.Context, pattern string) ([]Entity, error) {
	matched, misses, err := b.conn.Match(ctx, []string{pattern})
	if len(misses) > 0 {
		return nil, ops.NotFoundf("%s", misses[0])
	}
	entities := make([]Entity, len(matched))
	for i, e := range matched {
		if entities[i].Ref = e.Ref; e.Settings.RequiresSession {
			entities[i].BySession = []State{Active}
		}
	}
	return entities, err
}

// Count implements [Source]. It leaves out locked messages, which the broker counts seconds late. A delayed retry counts as scheduled.
func (b *Broker) Count(ctx context.Context, entities []Entity) ([]view.MessageCounts, error) {
	described := make([]catalog.Entity, len(entities))
	for i, e := range entities {
		described[i] = b.entry(e).Entity
	}
	counts, err := b.conn.ExactCounts(ctx, described)
	if err != nil {
		return nil, err
	}
	all := make([]view.MessageCounts, len(entities))
	for i, c := range counts {
		if all[i] = (view.MessageCounts{Active: c.Ready, Deferred: c.Deferred, Dead: c.Dead}); c.Scheduled > 0 {
			if all[i].Scheduled, err = b.countDelayed(ctx, entities[i]); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

// countDelayed leaves out cancelled schedules, which the queues hold until they are due.
func (b *Broker) countDelayed(ctx context.Context, e Entity) (n int, err error) {
	if e.Kind != mapping.KindTopic {
		step, cancel := b.conn.Step(ctx)
		defer cancel()
		if n, err = b.bus.Entities.Delays.Retries(e.Queue()).Waiting(step); err != nil {
			return 0, err
		}
	}
	if e.Kind == mapping.KindSubscription {
		return n, nil
	}
	unseen, err := b.countUnseen(ctx, e)
	if err == nil {
		err = scan(ctx, b.conn, e.Ref, Scheduled, func(*broker.Message) error { n++; return nil })
	}
	return n + unseen, err
}

// countUnseen counts the schedules that have no copy to read, as those of the first release do not.
func (b *Broker) countUnseen(ctx context.Context, e Entity) (int, error) {
	ctx, cancel := b.conn.Step(ctx)
	defer cancel()
	chain := b.bus.Entities.Delays.Schedules(e.Name)
	unseen, err := chain.Waiting(ctx)
	previews, listErr := chain.Previews(ctx)
	if err := cmp.Or(err, listErr); err != nil {
		return 0, err
	}
	for _, queue := range previews {
		browser, err := b.bus.Queues.Browse(ctx, queue, true) // A queue's own count lags behind the look that has just ended.
		if err == nil {
			_, err = browser.Next(ctx, 1)
			unseen -= browser.Depth()
			browser.Close(ctx)
		}
		if err != nil && !buserr.IsMissing(err) {
			return 0, err
		}
	}
	return max(unseen, 0), nil
}

// Look implements [Source].
func (b *Broker) Look(ctx context.Context, e Entity, f *Flow) error {
	if f.State == Active && e.BySession != nil {
		step, cancel := b.conn.Step(ctx)
		defer cancel()
		// A keeper would shut out the receivers of the first release, which a dry run must not do.
		hasFirstRelease, err := b.bus.Transport.Objects.QueueExists(step, names.TicketQueue(e.Queue()))
		if err == nil && !hasFirstRelease {
			err = b.ensureKeeper(ctx, e)
		}
		if err != nil {
			return err
		}
	}
	c := Carrier[*broker.Message]{Flow: f, Read: b.reader(e, f.State)}
	return c.Copy(ctx, func(visit func(*broker.Message) error) error {
		err := scan(ctx, b.conn, e.Ref, f.State, visit)
		if errors.Is(err, receive.ErrScanTooDeep) {
			return fmt.Errorf("a dry run cannot count so many: %w", err)
		}
		return err
	})
}

// Take implements [Source].
func (b *Broker) Take(ctx context.Context, e Entity, f *Flow) error {
	switch {
	case !canHold(b.entry(e).Definition, f.State):
		return nil
	case f.State == Scheduled:
		return b.takeScheduled(ctx, e, f)
	case f.State == Dead:
		return b.takeQueue(ctx, e, f, names.DeadQueue(e.Ref))
	case f.State == Deferred:
		step, cancel := b.conn.Step(ctx)
		defer cancel()
		if exists, err := b.bus.Transport.Objects.QueueExists(step, names.DeferredQueue(e.Queue())); !exists {
			return err
		}
		return b.takeQueue(ctx, e, f, names.DeferredQueue(e.Queue()))
	}
	for _, queue := range append(names.Partitions(b.entry(e).Definition), e.Queue()) {
		if err := b.takeQueue(ctx, e, f, queue); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) entry(e Entity) *catalog.Entry { return b.bus.Entities.Catalog.StoredOrDefault(e.Ref) }

// reader writes the entity's limit into a live message that has a longer time to live, or none.
func (b *Broker) reader(e Entity, state State) func(*broker.Message) *broker.Message {
	entry := b.entry(e)
	return func(m *broker.Message) *broker.Message {
		ttl := admission.TimeToLive(entry, m)
		if state == Dead || ttl == wire.TimeToLive(m) {
			return m
		}
		d := wire.Reopen(m)
		d.SetTimeToLive(ttl)
		return &d.Message
	}
}

// takeScheduled reads the copies that a peek sees, and cancels the originals.
func (b *Broker) takeScheduled(ctx context.Context, e Entity, f *Flow) error {
	sender, err := b.bus.Senders.NewSender(e.Name)
	if err != nil {
		return err
	}
	c := Carrier[*broker.Message]{Flow: f, Read: b.reader(e, Scheduled), Remove: func(ctx context.Context, moved []*broker.Message) error {
		sequences := make([]int64, len(moved))
		for i, m := range moved {
			sequences[i] = m.Sequence
		}
		return sender.Cancel(ctx, sequences)
	}}
	return c.Copy(ctx, func(visit func(*broker.Message) error) error { return scan(ctx, b.conn, e.Ref, Scheduled, visit) })
}

// browsed is a message as a receiver would get it, and the place in the browser's batch of the delivery that it comes from.
type browsed struct {
	*broker.Message
	place int
}

func (b *Broker) takeQueue(ctx context.Context, e Entity, f *Flow, queue string) error {
	step, cancel := b.conn.Step(ctx)
	defer cancel()
	browser, err := b.bus.Queues.Browse(step, queue, true)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := b.conn.LastStep(ctx)
		defer cancel()
		browser.Close(ctx)
	}()
	for isFirst := true; ; isFirst = false {
		n, err := f.Want(ctx)
		if n == 0 {
			return err
		}
		batch, copies, err := b.next(ctx, e, f, browser, n)
		if len(copies) == 0 || err != nil {
			return err
		}
		if isFirst {
			f.Expect(browser.Depth())
		}
		read := b.reader(e, f.State)
		c := Carrier[browsed]{Flow: f, Read: func(m browsed) *broker.Message { return read(m.Message) }}
		c.Remove = func(ctx context.Context, moved []browsed) error {
			for _, m := range moved { // Rules with actions make several messages of one, which stays until they have all gone.
				if copies[m.place]--; copies[m.place] == 0 {
					browser.Remove(m.place)
				}
			}
			return browser.Flush(ctx)
		}
		if _, err := c.Put(ctx, batch); err != nil {
			return err
		}
	}
}

// next takes up to n deliveries and runs the entity's rules. Copies says how many messages each has made.
// Like a receiver, it removes those that no rule selects and those whose schedule was cancelled.
func (b *Broker) next(ctx context.Context, e Entity, f *Flow, browser *browse.Browser, n int) (batch []browsed, copies []int, err error) {
	ctx, cancel := b.conn.LastStep(ctx)
	defer cancel()
	deliveries, err := browser.Next(ctx, n)
	if err == nil {
		err = b.bus.Entities.Catalog.Refresh(ctx, catalog.ReceiverMaxAge)
	}
	entry, arrived := b.entry(e), b.gate.Now()
	for i := 0; i < len(deliveries) && err == nil; i++ {
		verdict := admission.Verdict{Copies: []*broker.Message{deliveries[i].Message}}
		if f.State == Active && admission.IsNeeded(entry, deliveries[i].Message) {
			verdict, err = b.gate.Admit(ctx, e.Ref, deliveries[i].Message, arrived)
		}
		if verdict.RuleFailure != nil {
			f.Stay(1, "a rule of the source fails on it: a receiver there will dead-letter it")
		} else if len(verdict.Copies) == 0 && err == nil {
			browser.Remove(i)
		}
		for _, m := range verdict.Copies {
			batch = append(batch, browsed{m, i})
		}
		copies = append(copies, len(verdict.Copies))
	}
	return batch, copies, err
}

// ensureKeeper has a look at sessions go through their keeper. Without one it would take the queue's messages and
// give them back, and a quorum queue would then put what a later keeper holds at its death behind them, out of order.
func (b *Broker) ensureKeeper(ctx context.Context, e Entity) error {
	ctx, cancel := b.conn.Step(ctx)
	defer cancel()
	_, err := b.bus.Sessions.Census(ctx, e.Ref)
	return err
}

// Sessions implements [Source].
func (b *Broker) Sessions(ctx context.Context, e Entity) ([]Listed, error) {
	const page = 1000
	if err := b.ensureKeeper(ctx, e); err != nil {
		return nil, err
	}
	survey := b.bus.Sessions.Survey(e.Ref, session.SurveyOptions{StepTimeout: b.conn.Timeout})
	var listed []Listed
	for from := ""; ; from = listed[len(listed)-1].ID + "\x00" {
		overview, err := survey.Describe(ctx, from, page, 0)
		for _, s := range overview.Sessions {
			listed = append(listed, Listed{ID: string(s.ID), Messages: s.Messages})
		}
		if err != nil || overview.Left == 0 {
			return listed, err
		}
	}
}

// Accept implements [Source].
func (b *Broker) Accept(ctx context.Context, e Entity, s Listed) (Session, error) {
	ctx, cancel := b.conn.Step(ctx)
	defer cancel()
	accepted, err := b.bus.Sessions.Accept(ctx, e.Ref, s.ID, receive.Options{})
	if isSessionLocked(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &brokerSession{Session: accepted, conn: b.conn, depth: s.Messages, read: b.reader(e, Active)}, nil
}
