package move

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/wire"
)

// brokerSession is a [Session] of a [Broker].
type brokerSession struct {
	*session.Session
	conn ops.Conn
	read func(*broker.Message) *broker.Message
	// depth is how many messages it had when it was listed, and held how many have been passed over.
	depth, held int
}

// Take implements [Session].
func (s *brokerSession) Take(ctx context.Context, f *Flow) error {
	c := Carrier[receive.Received]{Flow: f, Read: func(r receive.Received) *broker.Message { return s.read(r.Message) }, Remove: s.complete}
	return c.Drain(ctx, s.depth, s.next, func(passed []receive.Received) { s.held += len(passed) })
}

// next returns nothing if the session has no more. Some that were counted may have expired, or gone to an earlier owner.
func (s *brokerSession) next(ctx context.Context, n int) ([]receive.Received, error) {
	const patience, gather = 250 * time.Millisecond, 20 * time.Millisecond
	ctx, cancel := s.conn.Step(ctx)
	defer cancel()
	for {
		waiting, cancel := context.WithTimeout(ctx, patience)
		batch, err := s.Receive(waiting, n, gather)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) || buserr.HasCode(err, buserr.CodeConnectionLost) {
			return batch, err
		}
		if hasMore, err := s.hasMore(ctx); !hasMore {
			return nil, err
		}
	}
}

func (s *brokerSession) hasMore(ctx context.Context) (bool, error) {
	active := 0
	for from := int64(0); active <= s.held; {
		page, err := s.Peek(ctx, maxBatch, &from)
		if len(page) == 0 {
			return false, err
		}
		for _, m := range page {
			if !m.Deferred {
				active++
			}
		}
		from = wire.Sequence(page[len(page)-1].Message) + 1
	}
	return true, nil
}

func (s *brokerSession) complete(ctx context.Context, moved []receive.Received) error {
	tokens := make([]receive.Token, len(moved))
	for i, m := range moved {
		tokens[i] = m.Token
	}
	return cmp.Or(s.Ack(ctx, tokens).Wait(ctx)...)
}

func isSessionLocked(err error) bool {
	return buserr.HasCode(buserr.Coded(err), buserr.CodeSessionLocked)
}
