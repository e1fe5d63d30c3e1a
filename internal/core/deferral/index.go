package deferral

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// An ack takes the broker longer the more messages its channel has unacked, so a channel
	// takes only so many, by only so many consumers. The last that an index may have takes the rest.
	channelMessages, channelConsumers, maxChannels = 2000, 32, 64
	// messageOverhead is about what a decoded message takes beyond its size on the wire.
	messageOverhead = 512
)

// index has the messages that a client holds of one queue. Its turn guards it.
type index struct {
	tr     *transport.Transport
	queues *browse.Queues
	bodies *budget
	queue  string
	lock   *transport.Lock
	// isDeep says that the queue had more than a few messages, and isKept that the index outlasts a request.
	isDeep, isKept bool
	tenure         tenure

	channels []*channel
	entries  map[int64][]*entry
	taken    int
	// hasReachedEnd says that it has found the queue empty once.
	hasReachedEnd bool
}

// entry is a message that is held.
type entry struct {
	// Its Message is nil if there was no room for it.
	broker.Delivery
	channel *channel
	session string
	// size is what it takes of the budget.
	size int64
}

// wanted is a Request, with how often it has each number.
type wanted struct {
	counts  map[int64]int
	session *string
}

// isSound reports whether the queue still exists, and its messages are still held.
func (x *index) isSound(ctx context.Context) bool {
	// The round trip comes first: it may be what finds the connection dead, and then succeeds on a new one.
	_, err := x.tr.Objects.Stat(ctx, x.queue)
	return err == nil && !x.lock.IsLost() && !slices.ContainsFunc(x.channels, func(c *channel) bool { return c.failure() != nil })
}

func (x *index) lend(ctx context.Context, r Request) ([]Loan, error) {
	w := wanted{counts: map[int64]int{}, session: r.Session}
	for _, sequence := range r.Sequences {
		w.counts[sequence]++
	}
	if x.tenure.loaded.IsZero() || x.lacks(w) > 0 {
		if err := x.search(ctx, w); err != nil {
			return nil, err
		}
	}
	x.tenure.answered(time.Now())

	sequences := slices.Sorted(maps.Keys(w.counts))
	if i := slices.IndexFunc(sequences, func(sequence int64) bool { return len(x.matching(w, sequence)) == 0 }); i >= 0 {
		return nil, &MissingError{sequences[i]}
	}
	byChannel := map[*channel][]broker.Delivery{}
	for _, sequence := range sequences {
		for _, e := range x.matching(w, sequence) {
			byChannel[e.channel] = append(byChannel[e.channel], e.Delivery)
			x.remove(sequence, e)
		}
	}
	var loans []Loan
	for c, deliveries := range byChannel {
		loans = append(loans, Loan{c.lend(deliveries), deliveries})
	}
	return loans, nil
}

// matching returns the entries that answer for one of the wanted numbers.
func (x *index) matching(w wanted, sequence int64) (found []*entry) {
	for _, e := range x.entries[sequence] {
		if len(found) < w.counts[sequence] && (w.session == nil || *w.session == e.session) {
			found = append(found, e)
		}
	}
	return found
}

// lacks counts the wanted messages that are not here whole.
func (x *index) lacks(w wanted) (n int) {
	for sequence, count := range w.counts {
		n += count - len(slices.DeleteFunc(x.matching(w, sequence), func(e *entry) bool { return e.Message == nil }))
	}
	return n
}

// search takes messages until it has the wanted ones, or the queue is empty. The first search goes on while that is cheap.
func (x *index) search(ctx context.Context, w wanted) error {
	if err := errors.Join(x.stopChannels(ctx, w), x.returnBodiless(ctx, w)); err != nil {
		return err
	}
	aheadUntil := x.loadsAheadUntil(ctx)
	loadsAhead := func() bool {
		return time.Now().Before(aheadUntil) && !x.bodies.isSpent() && x.taken < browse.MaxPeekDepth
	}
	for n := x.lacks(w); x.lacks(w) > 0 || loadsAhead(); n *= 2 {
		if n = min(n, channelMessages); !aheadUntil.IsZero() {
			n = channelMessages
		}
		c, err := x.channelWithRoom(ctx)
		if err != nil {
			return err
		}
		// What a get holds goes back behind the rest, so a deep queue is loaded without.
		batch, err := c.take(ctx, n, x.isDeep && !x.hasReachedEnd)
		if x.add(ctx, c, w, batch); err != nil {
			return err
		}
		if len(batch) == 0 {
			x.hasReachedEnd = true
			break
		}
	}
	for _, c := range x.channels {
		if x.isKept {
			_ = c.Park(ctx) // A failure shows at the next request, and in the loans.
		}
	}
	return nil
}

// loadsAheadUntil is the zero time for a search that is to stop at the wanted messages. It leaves a caller half of its time.
func (x *index) loadsAheadUntil(ctx context.Context) time.Time {
	if !x.isKept || !x.tenure.loaded.IsZero() || x.queues.IsWanted(ctx, x.queue) {
		return time.Time{}
	}
	limit := maxLinger
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	return time.Now().Add(limit)
}

// stopChannels has the channels take no more by themselves, as parked ones may, and adds what they have taken.
func (x *index) stopChannels(ctx context.Context, w wanted) (err error) {
	for _, c := range x.channels {
		cancelErr := c.Cancel(ctx)
		late, takeErr := c.Take(nil)
		x.add(ctx, c, w, late)
		err = errors.Join(err, cancelErr, takeErr)
	}
	return err
}

// returnBodiless gives back the wanted messages whose bodies were dropped, for the search to take again.
func (x *index) returnBodiless(ctx context.Context, w wanted) (err error) {
	used := map[*channel]bool{}
	for sequence := range w.counts {
		for _, e := range x.matching(w, sequence) {
			if e.Message == nil {
				x.remove(sequence, e)
				used[e.channel], err = true, errors.Join(err, e.channel.Settle(e.Tag, broker.Requeue))
			}
		}
	}
	for c := range used {
		err = errors.Join(err, c.Flush(ctx))
	}
	return err
}

func (x *index) channelWithRoom(ctx context.Context) (*channel, error) {
	if n := len(x.channels); n == maxChannels || n > 0 && x.channels[n-1].hasRoom() {
		return x.channels[n-1], nil
	}
	cursor, err := x.queues.OpenCursor(ctx, x.queue)
	if err != nil {
		return nil, err
	}
	c := newChannel(cursor)
	x.channels = append(x.channels, c)
	return c, nil
}

// add keeps a message whole if it is wanted, if there is room, or if only a copy could save it from a delivery limit.
func (x *index) add(ctx context.Context, c *channel, w wanted, deliveries []broker.Delivery) {
	x.taken += len(deliveries)
	for _, d := range deliveries {
		e, sequence, returns := &entry{Delivery: d, channel: c}, wire.Sequence(d.Message), wire.Returns(d.Message)
		e.session, _ = wire.Text(d.Message, filter.SessionID)
		switch isOverBudget := w.counts[sequence] == 0 && x.bodies.isSpent(); {
		case isOverBudget && !c.cursor.IsNearLimit(ctx, returns):
			e.Message = nil
		case isOverBudget && returns > 0 && c.cursor.Replace(ctx, d):
			continue // The search meets the copy, which is far from the limit.
		default:
			e.size = int64(wire.Size(d.Message) + messageOverhead)
			x.bodies.used.Add(e.size)
		}
		x.entries[sequence] = append(x.entries[sequence], e)
	}
}

func (x *index) remove(sequence int64, e *entry) {
	x.bodies.used.Add(-e.size)
	if x.entries[sequence] = slices.DeleteFunc(x.entries[sequence], func(other *entry) bool { return other == e }); len(x.entries[sequence]) == 0 {
		delete(x.entries, sequence)
	}
}

// close gives back all that is not lent, and then the lock.
func (x *index) close(ctx context.Context) {
	_ = x.stopChannels(ctx, wanted{}) // One that has failed holds nothing.
	for _, entries := range x.entries {
		for _, e := range entries {
			if x.bodies.used.Add(-e.size); e.Message == nil {
				e.channel.cursor.KeepReturned(ctx, e.Tag, nil, 0)
			} else {
				e.channel.cursor.Keep(ctx, e.Delivery)
			}
		}
	}
	x.entries = nil
	for _, c := range x.channels {
		c.giveBack(ctx, x.isDeep)
	}
	x.lock.Release(ctx)
}
