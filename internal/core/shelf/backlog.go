package shelf

import (
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
)

// Backlog is what the broker said of a queue once its last holder had let go. It is a hint:
// messages can expire afterwards, and a quorum queue that is between leaders can report too few.
type Backlog struct {
	Queue  string
	Exists bool
	Ready  int
	// CountsDead says that the queue goes on counting the consumers of a node that is down, although it has their messages back.
	CountsDead bool
}

// IsSent reports whether the queue has no message left, and the broker has written those that it had to the readers.
// An empty queue alone does not show that, since a busy broker can take seconds to read them from its disk.
// It fails if an earlier holder turns out to be there still. Readers is called once the queue has answered.
func (b Backlog) IsSent(ctx context.Context, tr *transport.Transport, readers func() []broker.Reader) (bool, error) {
	stats, err := tr.Objects.Stat(ctx, b.Queue)
	if err != nil {
		return false, err
	}
	ours := readers()
	switch {
	case stats.Consumers > len(ours) && !b.CountsDead:
		return false, fmt.Errorf("%w: queue %q has another consumer", ErrOutOfStep, b.Queue)
	case stats.Ready > 0, stats.Consumers < max(len(ours), 1): // A queue that does not answer seems to have no consumer.
		return false, nil
	}
	err = syncx.Parallel(ctx, ours, func(ctx context.Context, r broker.Reader) error { return r.Flush(ctx) })
	return err == nil, err
}
