package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// handOvers drives three clients through random steps, one at a time, and holds what they get to a model.
// Clients close and crash often, so the keeper changes while sessions are locked, parked and half done.
type handOvers struct {
	*fixture
	random   *rand.Rand
	clients  [3]*fixture
	sessions [4]modelSession
}

type modelSession struct {
	id string
	// Its messages are numbered from 0. Those from done to handed are locked.
	done, handed, sent int
	state              string
	owner              *servicebus.SessionReceiver
	client             *fixture
	locked             []*servicebus.ReceivedMessage
}

func TestSessionsThroughRandomHandOvers(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		on, steps := offlineBackends, 400
		if seed == 0 {
			on, steps = backends, 150
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			runOn(t, on, true, func(t *testing.T, f *fixture) {
				f.ctx = t.Context()
				f.queue(servicebus.Settings{RequiresSession: true, LockDuration: 5 * time.Minute, MaxDeliveryCount: 1000})
				h := &handOvers{fixture: f, random: rand.New(rand.NewPCG(seed, 0))}
				for i := range h.clients {
					h.replace(i)
				}
				for i := range h.sessions {
					h.sessions[i].id = strconv.Itoa(i)
				}
				for range steps {
					h.step(&h.sessions[h.random.IntN(len(h.sessions))])
				}
				for i := range h.sessions {
					h.finish(&h.sessions[i])
				}
			})
		})
	}
}

func (h *handOvers) replace(i int) {
	h.clients[i] = h.elsewhere()
	h.clients[i].ctx = h.ctx
}

func (h *handOvers) step(s *modelSession) {
	switch choice := h.random.IntN(20); {
	case choice < 3:
		h.sendTo(s, 1+h.random.IntN(3)*h.random.IntN(2)*h.random.IntN(120))
	case choice < 5:
		h.endClient(h.random.IntN(len(h.clients)), choice == 3)
	case s.owner == nil:
		h.take(s)
	case choice < 6:
		_, err := h.clients[h.random.IntN(len(h.clients))].AcceptSessionForQueue(h.ctx, "q", s.id, nil)
		h.fails(err, "locked by another receiver")
	case choice < 8:
		h.ok(s.owner.Close(h.ctx))
		s.free()
	case choice < 10:
		h.equal(h.stateOf(s.owner), s.state)
		var state []byte
		if s.state = ""; choice == 9 {
			s.state = fmt.Sprint(h.random.Int())
			state = []byte(s.state)
		}
		h.ok(s.owner.SetSessionState(h.ctx, state, nil))
	case choice < 11 && len(s.locked) > 0:
		last := len(s.locked) - 1
		h.ok(s.owner.AbandonMessage(h.ctx, s.locked[last], &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"again": true}}))
		s.locked, s.handed = s.locked[:last], s.handed-1
	case choice < 16:
		h.receiveFrom(s, min(s.sent-s.handed, 1+h.random.IntN(40)))
	default:
		h.complete(s, h.random.IntN(len(s.locked)+1))
	}
}

func (s *modelSession) free() { s.owner, s.client, s.locked, s.handed = nil, nil, nil, s.done }

func (h *handOvers) sendTo(s *modelSession, n int) {
	h.send("q", inSession(s.id, numbersFrom(s.sent, n)...)...)
	s.sent += n
}

func numbersFrom(first, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, strconv.Itoa(first+i))
	}
	return bodies
}

func (h *handOvers) endClient(i int, crashes bool) {
	if crashes {
		h.clients[i].crash()
	} else {
		h.clients[i].close()
	}
	for j := range h.sessions {
		if s := &h.sessions[j]; s.client == h.clients[i] {
			s.free()
		}
	}
	h.replace(i)
	h.keepLocks()
	if crashes && h.offline { // There a client that says nothing is looked for only once a minute.
		time.Sleep(2*time.Minute + time.Second)
		h.keepLocks()
	}
}

// keepLocks shows that no other client's lock has gone with the one that ended.
func (h *handOvers) keepLocks() {
	for i := range h.sessions {
		if owner := h.sessions[i].owner; owner != nil {
			h.ok(owner.RenewSessionLock(h.ctx, nil))
		}
	}
}

func (h *handOvers) take(s *modelSession) {
	s.client = h.clients[h.random.IntN(len(h.clients))]
	h.until("the session is free", func() bool {
		var err error
		if s.owner, err = s.client.AcceptSessionForQueue(h.ctx, "q", s.id, nil); err != nil {
			h.fails(err, "locked by another receiver")
		}
		return err == nil
	})
}

func (h *handOvers) receiveFrom(s *modelSession, n int) {
	want := numbersFrom(s.handed, n)
	for len(want) > 0 {
		m := h.receiveOne(s.owner)
		// A keeper that crashes while it parks a message which is then completed leaves the copy.
		if number, _ := strconv.Atoi(string(m.Body)); number < s.done && !h.offline {
			h.ok(s.owner.CompleteMessage(h.ctx, m, nil))
			continue
		}
		h.equal(string(m.Body), want[0])
		want, s.locked, s.handed = want[1:], append(s.locked, m), s.handed+1
	}
}

func (h *handOvers) complete(s *modelSession, n int) {
	if n > 0 {
		h.ok(s.owner.CompleteMessages(h.ctx, s.locked[:n], nil))
		s.locked, s.done = slices.Delete(s.locked, 0, n), s.done+n
	}
}

func (h *handOvers) finish(s *modelSession) {
	if s.owner == nil {
		h.take(s)
	}
	h.sendTo(s, 1)
	h.receiveFrom(s, s.sent-s.handed)
	h.complete(s, len(s.locked))
	h.equal(h.stateOf(s.owner), s.state)
	_, err := s.owner.ReceiveMessages(h.within(silence), 1, nil)
	h.equal(errors.Is(err, context.DeadlineExceeded), true)
}
