package send

import (
	"encoding/json"
	"testing"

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
		before []seenRecord
		want   verdict
	}{
		"the first claim wins":           {nil, verdictSend},
		"a later claim waits":            {[]seenRecord{record(stateClaimed, theirs, now-1, now+9)}, verdictWait},
		"a claim lapses":                 {[]seenRecord{record(stateClaimed, theirs, now-10, now)}, verdictSend},
		"a failed send frees its id":     {[]seenRecord{record(stateClaimed, theirs, now-1, now+9), record(stateFailed, theirs, now, now)}, verdictSend},
		"a loser's failure frees none":   {[]seenRecord{record(stateClaimed, theirs, now-1, now+9), record(stateFailed, 3, now, now)}, verdictWait},
		"a sent id is a duplicate":       {[]seenRecord{record(stateSent, theirs, now-1, now+1)}, verdictDrop},
		"until its window ends":          {[]seenRecord{record(stateSent, theirs, now-1, now)}, verdictSend},
		"or its entity is made again":    {[]seenRecord{record(stateSent, theirs, now-1, now+1), {Version: journal.Version, State: stateReset}}, verdictSend},
		"a later format decides nothing": {[]seenRecord{{Version: 2, State: stateSent, Until: now + 1, IDs: ourClaim.IDs}}, verdictSend},
	} {
		m, err := wire.Encode(&wire.Message{MessageID: new("id")})
		if err != nil {
			t.Fatal(err)
		}
		id, _ := idOf(&m)
		seen := newSeenIDs(journal.NewPageCache(0))
		for offset, r := range append(c.before, ourClaim) {
			body, err := json.Marshal(r)
			if err != nil {
				t.Fatal(err)
			}
			seen.apply(int64(offset), body)
		}
		if got, _, err := seen.judge(t.Context(), ourClaim, []messageID{id}); err != nil || got[0] != c.want {
			t.Errorf("%s: got verdict %v and error %v, want %v", name, got, err, c.want)
		}
	}
}

// Brokers hold checkpoints with a state like this. It must open for ever, so never edit it.
const savedSeenV2 = `{"claims":[{"token":3,"until":99999999999999,"ids":["ab"]}],"witnessed":true}`

func TestSavedState(t *testing.T) {
	seen := newSeenIDs(journal.NewPageCache(0))
	if err := seen.restore([]byte(savedSeenV2)); err != nil || !seen.hadWitness() || seen.claims["ab"].Token != 3 {
		t.Errorf("read %+v, %v", seen.claims, err)
	}
	if got, err := seen.save(); err != nil || string(got) != savedSeenV2 {
		t.Errorf("wrote %s, %v\nwant  %s", got, err, savedSeenV2)
	}
}
