package send

import (
	"context"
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

// messageID is the digest of an id that the user has set, as a record has it and as a table does.
type messageID struct {
	digest string
	key    journal.Key
}

// idOf reports false for a generated id, which cannot repeat.
func idOf(m *broker.Message) (id messageID, isChosen bool) {
	if !wire.HasChosenID(m) {
		return id, false
	}
	id.digest = naming.Digest(m.MessageID)
	id.key, _ = journal.KeyOf(id.digest)
	return id, true
}

// seenIDs is what an entity's records say of each message id.
type seenIDs struct {
	// sent has, for each id whose message was confirmed, the end of its window.
	sent *journal.Table

	mu sync.Mutex
	// claims has the ids that are being sent, by digest.
	claims  map[string]claim
	pruneAt int
	// witnessed says that some ids were sent while the entity had a witness.
	witnessed bool
}

// claim is a sender's right to send an id. It is stored in checkpoints: see docs/formats.md.
type claim struct {
	Token int64 `json:"token"`
	Until int64 `json:"until"`
}

// savedSeen is a stored format: see docs/formats.md.
type savedSeen struct {
	Claims    []savedClaim `json:"claims,omitempty"`
	Witnessed bool         `json:"witnessed,omitempty"`
}

type savedClaim struct {
	claim
	IDs []string `json:"ids"`
}

func newSeenIDs(pages journal.PageCache) *seenIDs {
	return &seenIDs{claims: map[string]claim{}, sent: journal.NewTable(journal.TableConfig{
		Cache: pages, Combine: func(a, b int64) int64 { return max(a, b) }, Expiry: func(until int64) int64 { return until },
	})}
}

func decodeSeen(body []byte) (r seenRecord, ok bool) {
	return r, json.Unmarshal(body, &r) == nil && r.Version == journal.Version
}

// seenExpiry goes by the records of sent ids, which have the window.
func seenExpiry(body []byte) time.Time {
	if r, ok := decodeSeen(body); ok && r.State == stateSent {
		return time.UnixMilli(r.Until)
	}
	return time.Time{}
}

func (s *seenIDs) apply(offset int64, body []byte) {
	r, ok := decodeSeen(body)
	if !ok {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.witnessed = s.witnessed || r.Witnessed; r.State == stateReset {
		s.claims, s.witnessed = map[string]claim{}, false
		s.sent.Clear(offset)
	}
	for _, id := range r.IDs {
		switch key, ok := journal.KeyOf(id); {
		case !ok:
		case r.State == stateSent:
			s.sent.Put(offset, key, r.Until)
			delete(s.claims, id)
		case r.State == stateClaimed && s.claims[id].Until <= r.At && s.sent.Recent(key) <= r.At:
			s.claims[id] = claim{r.Token, r.Until}
		case r.State == stateFailed && s.claims[id].Token == r.Token:
			delete(s.claims, id)
		}
	}
	if len(s.claims) > s.pruneAt {
		s.prune(r.At)
	}
}

// prune forgets the claims that had lapsed well before a time. The caller holds mu.
func (s *seenIDs) prune(at int64) {
	maps.DeleteFunc(s.claims, func(_ string, c claim) bool { return c.Until < at-time.Minute.Milliseconds() })
	s.pruneAt = 2*len(s.claims) + 1024
}

func (s *seenIDs) save() (json.RawMessage, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune(time.Now().UnixMilli())
	ids := map[claim][]string{}
	for id, c := range s.claims {
		ids[c] = append(ids[c], id)
	}
	saved := savedSeen{Witnessed: s.witnessed}
	for c := range ids {
		saved.Claims = append(saved.Claims, savedClaim{c, ids[c]})
	}
	return json.Marshal(saved)
}

func (s *seenIDs) restore(state json.RawMessage) error {
	var saved savedSeen
	if state != nil {
		if err := json.Unmarshal(state, &saved); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims, s.witnessed = map[string]claim{}, saved.Witnessed
	for _, c := range saved.Claims {
		for _, id := range c.IDs {
			s.claims[id] = c.claim
		}
	}
	return nil
}

func (s *seenIDs) hadWitness() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.witnessed
}

// verdict is what a sender that has claimed an id does with its message.
type verdict uint8

const (
	// verdictWait is for an id that another is sending.
	verdictWait verdict = iota
	verdictSend
	verdictDrop
)

// judge gives the verdict on each of the ids of a claim that has been applied. It also lists the
// duplicates that the claim holds, as it does if they were sent before the last checkpoint.
func (s *seenIDs) judge(ctx context.Context, r seenRecord, ids []messageID) (verdicts []verdict, heldInVain []string, err error) {
	// The claims are looked at first: an id leaves them only once the table has it.
	keys, held := make([]journal.Key, len(ids)), make([]bool, len(ids))
	s.mu.Lock()
	for i, id := range ids {
		keys[i], held[i] = id.key, s.claims[id.digest].Token == r.Token
	}
	s.mu.Unlock()
	sent, err := s.sent.Find(ctx, keys...)
	if err != nil {
		return nil, nil, err
	}
	verdicts = make([]verdict, len(ids))
	for i, id := range ids {
		switch isDuplicate := sent[id.key] > r.At; {
		case isDuplicate && held[i]:
			verdicts[i], heldInVain = verdictDrop, append(heldInVain, id.digest)
		case isDuplicate:
			verdicts[i] = verdictDrop
		case held[i]:
			verdicts[i] = verdictSend
		}
	}
	return verdicts, heldInVain, nil
}
