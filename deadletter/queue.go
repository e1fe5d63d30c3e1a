package deadletter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// grace is how long the work under way may outlast its context, so that an interrupt makes no duplicates.
const grace = time.Second

// Queue is the dead letters of one entity. It is safe for concurrent use, and needs no closing.
type Queue struct {
	sieve
	bus     *core.Bus
	ref     mapping.Ref
	options Options
}

type sieve = core.Sieve

// Options configures a [Queue].
type Options struct {
	// StepTimeout limits each wait for the broker, where a deadline would limit
	// a whole call of unknown length. The default is no limit.
	StepTimeout time.Duration
	// Progress is told how many letters a call has gone through, and of how many. An import's total is 0 if it is unknown.
	Progress func(done, total int)
}

// New returns the dead letters of an entity, of which only the names count. It
// does no I/O: a missing entity shows at the first call, as [servicebus.CodeNotFound].
func New(client *servicebus.Client, entity mapping.Entity, options *Options) (*Queue, error) {
	if client == nil || entity == nil {
		return nil, errors.New("deadletter.New needs a client and an entity, and one is nil")
	}
	q := &Queue{sieve: sieve{}, bus: core.BusOf(client), ref: entity.Definition().Ref, options: orZero(options)}
	if err := q.ref.Check(); err != nil {
		return nil, err
	}
	if path := q.bus.Transport.Endpoint.EntityPath; path != "" && path != q.ref.Exchange() {
		return nil, fmt.Errorf("the connection string is for %q, not %q: remove its EntityPath", path, q.ref.Exchange())
	}
	if q.options.StepTimeout < 0 {
		return nil, fmt.Errorf("StepTimeout is %v: make it positive, or 0 for no limit", q.options.StepTimeout)
	}
	if q.options.Progress == nil {
		q.options.Progress = func(int, int) {}
	}
	return q, nil
}

// picksAll reports whether only its limit keeps a selection from picking every letter.
func (q *Queue) picksAll(s *Selection) bool { return !s.hasConditions() && *core.SieveOf(q) == nil }

func (q *Queue) picks(s *Selection, m *broker.Message) bool {
	passes := *core.SieveOf(q)
	return s.picks(m) && (passes == nil || passes(m))
}

// step makes one exchange with the broker.
func (q *Queue) step(ctx context.Context, do func(context.Context) error) error {
	if q.options.StepTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, q.options.StepTimeout)
		defer cancel()
	}
	err := do(ctx)
	if q.ref.Kind == mapping.KindTopic && buserr.HasCode(err, buserr.CodeNotFound) {
		return buserr.Errorf(buserr.CodeNotFound, "%v has no captured messages: it does not exist, or lacks the setting CaptureUnrouted; "+
			"dead letters belong to its subscriptions", q.ref)
	}
	return err
}

// finisher is step for an exchange that should not be cut in half.
type finisher func(do func(context.Context) error) error

// newFinisher returns the finisher of one call, whose exchanges share one grace. Call stop when the call ends.
func (q *Queue) newFinisher(ctx context.Context) (finish finisher, stop func()) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(grace):
			cancel()
		case <-lasting.Done():
		}
	})
	finish = func(do func(context.Context) error) error {
		err := q.step(lasting, do)
		if errors.Is(err, context.Canceled) && !errors.Is(err, ctx.Err()) {
			return errors.Join(ctx.Err(), err)
		}
		return err
	}
	return finish, func() { forget(); cancel() }
}

func orZero[T any](options *T) (value T) {
	if options != nil {
		value = *options
	}
	return value
}
