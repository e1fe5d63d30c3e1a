package servicebustest

import (
	"context"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

type spiedConn struct {
	broker.Conn
	spy *spy
}

func (c *spiedConn) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) (errs []error) {
	s := c.spy
	to, role := ownerOf(exchange)
	if isSend := exchange != "" && (to == exchange || role == naming.RoleSchedule); !isSend {
		s.sawMoves(exchange, messages)
		return c.Conn.Publish(ctx, exchange, messages, mandatory)
	}

	// A story begins before the publish, as a receiver may have the message before its sender has the confirm.
	stories, fault := s.sawSend(to, messages)
	if fault == nil {
		errs = c.Conn.Publish(ctx, exchange, messages, mandatory)
	} else {
		errs = slices.Repeat([]error{fmt.Errorf("%w (injected by servicebustest)", broker.ErrNacked)}, len(messages))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, err := range errs[max(0, len(errs)-len(stories)):] {
		stories[i].err = err
	}
	s.announce()
	return errs
}

func (s *spy) sawSend(to string, messages []broker.Message) (stories []*story, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages[max(0, len(messages)-maxListed):] {
		stories = append(stories, &story{message: m, to: to})
	}
	s.sent += len(messages)
	s.stories = append(s.stories, stories...)
	s.stories = s.stories[max(0, len(s.stories)-maxListed):]
	return stories, s.spring(true, to)
}

// sawMoves notes the messages that relbus is copying elsewhere, whose acks are no completions.
func (s *spy) sawMoves(exchange string, messages []broker.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range messages {
		m := &messages[i]
		if m.Sequence == 0 {
			continue // A record or a probe.
		}
		destination := exchange
		if exchange == "" {
			destination = m.Key
		}
		owner, role := ownerOf(destination)
		for r := range s.readers {
			for _, d := range r.unsettled {
				d.moved = d.moved || r.owner == owner && d.sequence == m.Sequence
			}
		}
		switch death, isDead := wire.DeathOf(m); {
		case role == naming.RoleRetry:
			s.note(m, owner, "set to be retried")
		case role == naming.RoleDeferred:
			s.note(m, owner, "deferred")
		case role == "" && isDead && owner != destination:
			s.note(m, owner, fmt.Sprintf("dead-lettered for %s: %s", quote(death.Reason), quote(death.Description)))
		}
		s.announce()
	}
}

func (c *spiedConn) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	inner, err := c.Conn.OpenReader(ctx, queue, wake)
	if err != nil {
		return nil, err
	}
	r := &spiedReader{Reader: inner, spy: c.spy, queue: queue, wake: wake, unsettled: map[uint64]*delivery{}}
	r.owner, _ = ownerOf(queue)
	r.isDeadLetters = queue == naming.DeadLetterQueue(r.owner)
	c.spy.mu.Lock()
	defer c.spy.mu.Unlock()
	c.spy.readers[r] = struct{}{}
	return r, nil
}
