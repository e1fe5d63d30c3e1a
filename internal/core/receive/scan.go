package receive

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// Part is where in an entity messages lie.
type Part int

// The parts. A topic has only the messages that are Scheduled on it, and as Dead those that it has captured.
const (
	Active Part = iota
	Dead
	Deferred
	Scheduled
)

// ErrScanTooDeep ends a scan that has shown as many active messages of a queue as can be given back in order.
var ErrScanTooDeep = buserr.ResourceLimitExceeded.Mark(fmt.Errorf(
	"only the first %d messages of a queue can be looked at without upsetting their order: receive or move some first", browse.MaxScanDepth))

// ScanOptions configure [Service.Scan]. The zero value will do.
type ScanOptions struct {
	// StepTimeout limits each wait for the broker, unless it is 0.
	StepTimeout time.Duration
	// Expected is how many messages the caller is likely to look at, or 0 for all. A scan takes no more until it has to.
	Expected int
	// Progress is told how many messages have been gone through, and of how many. A total of 0 is unknown.
	Progress func(done, total int)
}

// scan goes through one part of an entity once. Unlike a peek it keeps nothing, and so has no pages.
type scan struct {
	origin  *origin
	part    Part
	options ScanOptions
	visit   func(Received) error

	entry *catalog.Entry
	began admission.Arrival
	done  int
}

// run is no use of the entity, so it keeps no idle one alive, and a disabled one can be looked into.
func (s *scan) run(ctx context.Context) error {
	o := s.origin
	if err := s.step(ctx, func(ctx context.Context) error { return o.Catalog.Refresh(ctx, catalog.ReceiverMaxAge) }); err != nil {
		return err
	}
	s.entry, s.began = o.entry(), o.Gate.Now()
	switch {
	case s.part == Scheduled:
		return s.throughSchedules(ctx)
	case s.part == Deferred:
		return s.throughHelper(ctx, names.DeferredQueue(o.queue))
	case s.part == Active && s.entry.Settings.RequiresSession:
		return s.throughSessions(ctx)
	}
	for _, queue := range o.queues(s.entry) {
		if err := s.through(ctx, queue); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) throughSchedules(ctx context.Context) error {
	var queues []string
	err := s.step(ctx, func(ctx context.Context) (err error) {
		queues, err = s.origin.Delays.Schedules(s.origin.ref.Name).Previews(ctx)
		return err
	})
	for i := 0; i < len(queues) && err == nil; i++ {
		err = s.throughHelper(ctx, queues[i])
	}
	return err
}

func (s *scan) throughSessions(ctx context.Context) error {
	o := s.origin
	look := Look{StepTimeout: s.options.StepTimeout, Missing: s.batchSize, Consider: func(m *broker.Message) error {
		defer s.report(0)
		return s.consider(ctx, m)
	}}
	return o.Sessions.Browse(ctx, o.ref, look, func() error { return s.through(ctx, o.queue) })
}

// throughHelper is for a queue that is made at its first use.
func (s *scan) throughHelper(ctx context.Context, queue string) error {
	var exists bool
	err := s.step(ctx, func(ctx context.Context) (err error) {
		exists, err = s.origin.Transport.Objects.QueueExists(ctx, queue)
		return err
	})
	if !exists {
		return err
	}
	return s.through(ctx, queue)
}

func (s *scan) through(ctx context.Context, queue string) error {
	var browser *browse.Browser
	err := s.step(ctx, func(ctx context.Context) (err error) {
		browser, err = s.origin.Queues.Browse(ctx, queue, true)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { // Also after an interrupt, since closing the client would cut the giving back short.
		ctx, cancel := syncx.Within(context.WithoutCancel(ctx), s.options.StepTimeout)
		defer cancel()
		browser.Close(ctx)
	}()
	if s.part == Active && queue == s.origin.queue {
		if err := s.step(ctx, browser.KeepConsumersOrder); err != nil {
			return err
		}
	}
	for before := s.done; ; s.report(before + browser.Depth()) {
		n := s.batchSize()
		if s.part == Active {
			if n = min(n, before+browse.MaxScanDepth-s.done); n <= 0 && browser.Depth() > s.done-before {
				return s.origin.explain(ErrScanTooDeep)
			}
		}
		var batch []broker.Delivery
		err := s.step(ctx, func(ctx context.Context) (err error) {
			batch, err = browser.Next(ctx, n)
			return err
		})
		for i := 0; i < len(batch) && err == nil; i++ {
			err = s.consider(ctx, batch[i].Message)
		}
		if err != nil || len(batch) == 0 {
			return err
		}
	}
}

// batchSize is no more than is expected, until it turns out that there is a way to go.
func (s *scan) batchSize() int {
	if s.options.Expected == 0 {
		return max(browse.BatchSize, s.done)
	}
	return max(s.options.Expected-s.done, s.done/2, 1)
}

func (s *scan) consider(ctx context.Context, m *broker.Message) error {
	s.done++
	// A schedule's copy outlasts it a little, and the message itself can leave its delay early.
	if isDue := time.Until(wire.Scheduled(m)) <= 0; s.part == Scheduled && isDue || s.part == Active && !isDue {
		return nil
	}
	if s.part == Scheduled {
		m = new(*m)
		m.Expiration = "" // That is the copy's, and no time to live.
	}
	var shown *broker.Message
	err := s.step(ctx, func(ctx context.Context) (err error) {
		shown, err = s.origin.asDelivered(ctx, s.entry, m, s.began)
		return err
	})
	if shown == nil || err != nil {
		return err
	}
	r := newReceived(s.entry, shown, wire.Attempts(shown), s.part == Deferred)
	r.Scheduled = s.part == Scheduled
	return s.visit(r)
}

func (s *scan) report(total int) {
	if s.options.Progress != nil {
		s.options.Progress(s.done, total)
	}
}

// step makes one exchange with the broker.
func (s *scan) step(ctx context.Context, do func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := syncx.Within(ctx, s.options.StepTimeout)
	defer cancel()
	return s.origin.explain(do(ctx))
}
