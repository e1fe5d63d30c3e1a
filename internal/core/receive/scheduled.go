package receive

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// lookAtSchedules adds the messages that were scheduled on a queue, and had not arrived as the look began.
// It sees copies, and never touches the messages themselves. As on the service bus, a subscription shows none.
func (p *peek) lookAtSchedules(ctx context.Context, began time.Time) error {
	o := p.origin
	if o.isDeadLetters || o.ref.Kind != mapping.KindQueue || p.look.missing() == 0 {
		return nil
	}
	queues, err := o.Delays.Schedules(o.ref.Name).Previews(ctx)
	for i := 0; i < len(queues) && err == nil; i++ {
		err = p.browse(ctx, queues[i], false, func(m *broker.Message) error { return p.considerCopy(ctx, *m, began) })
		if buserr.IsMissing(err) { // A policy has expired it, or the delay queues are of the first release.
			err = nil
		}
	}
	if buserr.IsDenied(err) { // A user with no right to the schedules still sees all else.
		return nil
	}
	return err
}

// considerCopy adds a scheduled message, unless it is cancelled, or has been met already, as it may have if it came due during the look.
func (p *peek) considerCopy(ctx context.Context, m broker.Message, began time.Time) error {
	o := p.origin
	if p.look.missing() == 0 || !wire.Due(&m).After(began) || !o.owns(&m) || p.look.met[m.Sequence] > 0 || !p.look.isNew(m.Sequence) {
		return nil
	}
	m.Expiration = "" // That is the copy's, and no time to live.
	verdict, err := o.Gate.Admit(ctx, o.ref, &m, p.began)
	if len(verdict.Copies) > 0 {
		shown := newReceived(p.entry, &m, 0, false)
		shown.Scheduled = true
		p.look.add(shown)
	}
	return err
}
