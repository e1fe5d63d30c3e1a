package send

import (
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// seenRecord is a stored format: see docs/formats.md.
type seenRecord struct {
	Version int    `json:"v"`
	State   string `json:"state"`
	// Token identifies one send.
	Token int64 `json:"token"`
	// At and Until are Unix milliseconds.
	At    int64 `json:"at"`
	Until int64 `json:"until"`
	// IDs are digests of message ids.
	IDs []string `json:"ids"`
	// Witnessed says that the entity had a witness when the messages were sent.
	Witnessed bool `json:"witnessed,omitempty"`
}

// A record in stateReset says that the entity was deleted and made again, and has seen no id.
const stateClaimed, stateSent, stateFailed, stateReset = "claimed", "sent", "failed", "reset"

// seenIDs is what an entity's records say of each message id. It does no I/O.
type seenIDs struct {
	mu      sync.Mutex
	ids     map[string]sighting
	pruneAt int
	// witnessed says that some of ids were sent while the entity had a witness.
	witnessed bool
}

type sighting struct {
	token, until int64
	sent         bool
}

func (s *seenIDs) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.ids)
	s.witnessed = false
}

func (s *seenIDs) apply(body []byte) {
	var r seenRecord
	if json.Unmarshal(body, &r) != nil || r.Version != journal.Version {
		return
	}
	if r.State == stateReset {
		s.reset()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.witnessed = s.witnessed || r.Witnessed
	for _, id := range r.IDs {
		switch before := s.ids[id]; {
		case r.State == stateSent, r.State == stateClaimed && before.until <= r.At:
			s.ids[id] = sighting{r.Token, r.Until, r.State == stateSent}
		case r.State == stateFailed && before.token == r.Token && !before.sent:
			delete(s.ids, id)
		}
	}
	if len(s.ids) > s.pruneAt {
		maps.DeleteFunc(s.ids, func(_ string, seen sighting) bool { return seen.until < r.At-time.Minute.Milliseconds() })
		s.pruneAt = 2*len(s.ids) + 1024
	}
}

func (s *seenIDs) hadWitness() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.witnessed
}

// sort returns the messages that are for the send with this token to send, and those whose twin
// another is sending. It leaves out those that are known duplicates.
func (s *seenIDs) sort(messages []broker.Message, token int64, now time.Time) (won, contested []broker.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	inBatch := map[string]bool{}
	for _, m := range messages {
		if !wire.HasChosenID(&m) {
			won = append(won, m)
			continue
		}
		id := naming.Digest(m.MessageID)
		switch seen, known := s.ids[id]; {
		case inBatch[id], seen.sent && seen.until > now.UnixMilli():
		case !known, seen.token == token:
			won = append(won, m)
		default:
			contested = append(contested, m)
		}
		inBatch[id] = true
	}
	return won, contested
}

// chosenIDs lists the digests of the ids that the user set. A generated one cannot repeat.
func chosenIDs(messages []broker.Message) []string {
	var ids []string
	for i := range messages {
		if wire.HasChosenID(&messages[i]) {
			ids = append(ids, naming.Digest(messages[i].MessageID))
		}
	}
	return ids
}
