package core

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Senders detect duplicates through a journal. Each claims its message ids, and
// the first claim wins. The winner sends, then records that it has. A loser
// waits for that record, or for the claim to lapse: a message is dropped only
// once its twin is confirmed.

const (
	claimLife = 10 * time.Second
	claimPoll = 10 * time.Millisecond
	// seenMaxAge outlasts the longest window.
	seenMaxAge = "8D"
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

type seenIDs struct {
	journal *journal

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

func (b *Bus) seenBy(exchange string, window time.Duration) *seenIDs {
	return b.seen.get(exchange, func() *seenIDs {
		s := &seenIDs{ids: map[string]sighting{}}
		s.journal = &journal{
			bus: b, stream: b.newStream(helper(naming.RoleSeen, "", exchange), seenMaxAge, "the ids for duplicate detection"),
			apply: s.apply, reset: s.reset,
			turn: newTurn(), position: broker.Position{Since: time.Now().Add(-window - time.Minute)},
		}
		return s
	})
}

func (s *seenIDs) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.ids)
	s.witnessed = false
}

func (s *seenIDs) apply(body []byte) {
	var r seenRecord
	if json.Unmarshal(body, &r) != nil || r.Version != formatVersion {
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

func seenWitness(ref mapping.Ref) routing.Binding {
	return routing.Binding{Source: helper(naming.RoleSeen, witnessDetail, ref.Name), Destination: ref.Name, ToExchange: ref.Kind == mapping.KindTopic}
}

// watch gives the entity a witness, if it has none and the user may. If it has had
// one, another tool has deleted it since: the ids went with it, and isStale says so.
func (s *seenIDs) watch(ctx context.Context, ref mapping.Ref) (witnessed, isStale bool, err error) {
	b, witness := s.journal.bus, seenWitness(ref)
	// Read this first. Afterwards it could be set on the strength of a witness that was made after our look.
	s.mu.Lock()
	hadWitness := s.witnessed
	s.mu.Unlock()
	if witnessed, err = b.exchangeExists(ctx, witness.Source); witnessed || err != nil {
		return witnessed, false, withoutCode(err, broker.CodeAccessRefused)
	}
	if hadWitness {
		now := time.Now().UnixMilli()
		return false, true, s.journal.append(ctx, seenRecord{Version: formatVersion, State: stateReset, Token: b.local.sequencer.Next(), At: now, Until: now})
	}
	err = b.declareWitness(ctx, witness)
	return err == nil, false, withoutCode(err, broker.CodeAccessRefused)
}

// sendOnce calls send with those of the messages whose id is new.
func (s *seenIDs) sendOnce(ctx context.Context, e *entity, messages []broker.Message, send func([]broker.Message) error) error {
	b, window := s.journal.bus, e.Settings.DuplicateWindow
	for {
		token, witnessed := b.local.sequencer.Next(), false
		record := func(state string, life time.Duration, ids []string) seenRecord {
			now := time.Now()
			return seenRecord{formatVersion, state, token, now.UnixMilli(), now.Add(life).UnixMilli(), ids, witnessed}
		}
		ids := chosenIDs(messages)
		if len(ids) == 0 {
			return send(messages)
		}
		if err := s.journal.append(ctx, record(stateClaimed, claimLife, ids)); err != nil {
			return err
		}
		if err := s.journal.sync(ctx); err != nil {
			return err
		}

		witnessed, isStale, err := s.watch(ctx, e.Ref)
		if isStale && err == nil {
			continue
		}
		won, contested := s.sort(messages, token)
		if err == nil {
			err = send(won)
		}
		if err != nil {
			_ = b.finish(ctx, func(ctx context.Context) error { // Else the claim lapses by itself.
				return s.journal.append(ctx, record(stateFailed, 0, ids))
			})
			return err
		}
		if sent := chosenIDs(won); len(sent) > 0 {
			if err := b.finish(ctx, func(ctx context.Context) error {
				return s.journal.append(ctx, record(stateSent, window, sent))
			}); err != nil {
				b.log.Warn("a sent message's id was not recorded, so a duplicate may pass", "error", err)
			}
		}
		if messages = contested; len(messages) == 0 {
			return nil
		}
		if err := b.pause(ctx, jitter(claimPoll)); err != nil {
			return err
		}
	}
}

// sort returns the messages that are this send's to send, and those whose twin
// another is sending. It leaves out those that are known duplicates.
func (s *seenIDs) sort(messages []broker.Message, token int64) (won, contested []broker.Message) {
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
		case inBatch[id], seen.sent && seen.until > time.Now().UnixMilli():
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
