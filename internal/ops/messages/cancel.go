package messages

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// cancelBatch is how many schedules are called off in one exchange with the broker.
const cancelBatch = 10_000

// Cancellation is the scheduled messages that are to be called off. Those that are scheduled after it was planned stay.
type Cancellation struct {
	conn ops.Conn
	ref  mapping.Ref
	// schedules has the soonest first, as their major is the due time and their minor the sequence number.
	schedules []place
}

// PlanCancel finds the selected messages among those that are scheduled on a queue or topic, and changes
// nothing. With a Limit it takes the soonest. It fails if they are asked for by id or sequence number and none is there.
func PlanCancel(ctx context.Context, conn ops.Conn, ref mapping.Ref, s *selector.Selector, progress ops.Progress) (*Cancellation, error) {
	c := &Cancellation{conn: conn, ref: ref}
	_, err := Search(ctx, conn, ref, Query{Scheduled, s.WithLimit(0), progress}, func(m Message) error {
		c.schedules = append(c.schedules, scheduleOf(m))
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(c.schedules) == 0 && s.NamesMessages() {
		return nil, ops.NotFoundf("%v has no such scheduled message: it may be due or cancelled already", ref)
	}
	slices.SortFunc(c.schedules, place.compare)
	c.schedules = slices.Compact(c.schedules) // A send that was repeated leaves two copies.
	c.schedules = c.schedules[:min(cmp.Or(s.Most(), len(c.schedules)), len(c.schedules))]
	return c, nil
}

// scheduleOf orders scheduled messages by their due times.
func scheduleOf(m Message) place {
	return place{wire.Scheduled(m.Raw()).UnixMilli(), wire.Sequence(m.Raw())}
}

// Count is how many messages it would call off.
func (c *Cancellation) Count() int { return len(c.schedules) }

// Span says when the first and the last of them are due. The times are zero if there is none.
func (c *Cancellation) Span() (first, last time.Time) {
	if len(c.schedules) == 0 {
		return first, last
	}
	return time.UnixMilli(c.schedules[0].major).UTC(), time.UnixMilli(c.schedules[len(c.schedules)-1].major).UTC()
}

// Apply calls the messages off. It says, also if it fails, for how many that is sure, and how many came due first and may be delivered.
func (c *Cancellation) Apply(ctx context.Context) (cancelled, tooLate int, err error) {
	bus, err := c.conn.Bus()
	if err != nil {
		return 0, 0, err
	}
	sender, err := bus.Senders.NewSender(c.ref.Name)
	if err != nil {
		return 0, 0, err
	}
	for batch := range slices.Chunk(c.schedules, cancelBatch) {
		sequences := make([]int64, len(batch))
		for i, schedule := range batch {
			sequences[i] = schedule.minor
		}
		step, cancel := c.conn.Step(ctx)
		err := sender.Cancel(step, sequences)
		if cancel(); err != nil {
			return cancelled, tooLate, err
		}
		late, _ := slices.BinarySearchFunc(batch, place{major: time.Now().UnixMilli() + 1}, place.compare)
		cancelled, tooLate = cancelled+len(batch)-late, tooLate+late
	}
	return cancelled, tooLate, nil
}
