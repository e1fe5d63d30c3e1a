package receive

import "sync"

// maxSettlements is how many settlements a receiver remembers: those of the largest receive.
const maxSettlements = MaxReceive

// outcome is what a settlement did with its message.
type outcome uint8

const (
	// unrepeatable is for a settlement that the familiar API does not have, and so need not be remembered.
	unrepeatable outcome = iota
	wasCompleted
	wasAbandoned
	wasDeferred
	wasDeadLettered
)

// settlement is a lock that the user has ended.
type settlement struct {
	token   Token
	outcome outcome
	// channel and ackNumber are those of the ack that completed the message.
	channel   *queueChannel
	ackNumber uint64
}

// settlements has a receiver's latest settlements, so that to repeat one is no error, as on the
// service bus. Adding is cheap and finding is not, since only a lock that was not found is looked for. It does no I/O.
type settlements struct {
	// mu is held from an ack until its settlement is added, so that a concurrent repeat finds the lock or the settlement.
	mu   sync.Mutex
	ring []settlement
	next int
}

func (s *settlements) add(latest settlement) {
	if len(s.ring) < maxSettlements {
		s.ring = append(s.ring, latest)
		return
	}
	s.ring[s.next], s.next = latest, (s.next+1)%maxSettlements
}

// find returns the settlement of a token, and reports whether one with the outcome how may follow it.
// An abandon may follow any, since programs use it to clean up, and all that it promises is that the lock has ended.
func (s *settlements) find(token Token, how outcome) (settlement, bool) {
	for i := range s.ring {
		if s.ring[i].token == token {
			return s.ring[i], s.ring[i].outcome == how || how == wasAbandoned
		}
	}
	return settlement{}, false
}
