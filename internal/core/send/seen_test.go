package send

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// Brokers hold records like this. It must open for ever, so never edit it.
const seenV1 = `{"v":1,"state":"sent","token":3,"at":5,"until":9,"ids":["ab"]}`

func TestVersionOneRecord(t *testing.T) {
	if got, err := json.Marshal(seenRecord{journal.Version, stateSent, 3, 5, 9, []string{"ab"}, false}); err != nil || string(got) != seenV1 {
		t.Errorf("wrote %s, %v\nwant  %s", got, err, seenV1)
	}
}

func TestWhoMaySendAnID(t *testing.T) {
	const ours, theirs, now = 1, 2, 100
	record := func(state string, token, at, until int64) seenRecord {
		return seenRecord{Version: journal.Version, State: state, Token: token, At: at, Until: until, IDs: []string{naming.Digest("id")}}
	}
	ourClaim := record(stateClaimed, ours, now, now+10)
	for name, c := range map[string]struct {
		before         []seenRecord
		won, contested int
	}{
		"the first claim wins":           {nil, 1, 0},
		"a later claim waits":            {[]seenRecord{record(stateClaimed, theirs, now-1, now+9)}, 0, 1},
		"a claim lapses":                 {[]seenRecord{record(stateClaimed, theirs, now-10, now)}, 1, 0},
		"a failed send frees its id":     {[]seenRecord{record(stateClaimed, theirs, now-1, now+9), record(stateFailed, theirs, now, now)}, 1, 0},
		"a loser's failure frees none":   {[]seenRecord{record(stateClaimed, theirs, now-1, now+9), record(stateFailed, 3, now, now)}, 0, 1},
		"a sent id is a duplicate":       {[]seenRecord{record(stateSent, theirs, now-1, now+1)}, 0, 0},
		"until its window ends":          {[]seenRecord{record(stateSent, theirs, now-1, now)}, 1, 0},
		"or its entity is made again":    {[]seenRecord{record(stateSent, theirs, now-1, now+1), {Version: journal.Version, State: stateReset}}, 1, 0},
		"a later format decides nothing": {[]seenRecord{{Version: 2, State: stateSent, Until: now + 1, IDs: ourClaim.IDs}}, 1, 0},
	} {
		seen := &seenIDs{ids: map[string]sighting{}}
		for _, r := range append(c.before, ourClaim) {
			body, err := json.Marshal(r)
			if err != nil {
				t.Fatal(err)
			}
			seen.apply(body)
		}
		m, err := wire.Encode(&wire.Message{MessageID: new("id")})
		if err != nil {
			t.Fatal(err)
		}
		// The second is a duplicate within the batch.
		if won, contested := seen.sort([]broker.Message{m, m}, ours, time.UnixMilli(now)); len(won) != c.won || len(contested) != c.contested {
			t.Errorf("%s: %d won and %d contested, want %d and %d", name, len(won), len(contested), c.won, c.contested)
		}
	}
}
