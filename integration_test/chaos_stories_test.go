package integration_test

import (
	"testing"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// A run that passes means something only if the audit can tell each wrong story from its right twin.
func TestChaosAuditJudgesEachStory(t *testing.T) {
	t.Parallel()
	of := func(kind chaosKind) chaosEvent { return chaosEvent{Kind: kind, Name: "q", N: 2, Count: 1, Sequence: 7} }
	confirmed, done, deferring, deferred := of(eventConfirmed), of(eventDone), of(eventDeferring), of(eventDeferred)
	excluded, repeat, calmRepeat, roughRepeat := done, done, of(eventRepeated), of(eventRepeated)
	excluded.N, repeat.IsRepeat = 3, true
	calmRepeat.At, roughRepeat.At = time.Now().Add(time.Hour), time.Now().Add(-time.Hour)

	type events = []chaosEvent
	for name, story := range map[string]struct {
		told, dead   events
		lost, strays int
	}{
		"done":                              {told: events{confirmed, done}},
		"in a DLQ":                          {told: events{confirmed}, dead: events{done}},
		"retried, and gone":                 {told: events{confirmed, of(eventRetrying)}, lost: 1},
		"deferred and fetched":              {told: events{confirmed, deferring, deferred, done, of(eventFetched)}},
		"deferred, and only its twin done":  {told: events{confirmed, deferring, deferred, done}, lost: 1},
		"perhaps deferred, and done":        {told: events{confirmed, deferring, done}},
		"perhaps deferred, and gone":        {told: events{confirmed, deferring}, lost: 1},
		"cancelled":                         {told: events{of(eventCancelled)}},
		"cancelled, and handed out":         {told: events{of(eventCancelled), of(eventAbandoning)}, strays: 1},
		"past its filter":                   {told: events{excluded}, strays: 1},
		"past its filter, in a DLQ":         {dead: events{excluded}, strays: 1},
		"delivered twice around a fault":    {told: events{confirmed, done, roughRepeat, repeat}},
		"delivered twice with no fault":     {told: events{confirmed, done, calmRepeat, repeat}, strays: 1},
		"sent twice, and delivered neither": {told: events{confirmed, calmRepeat}, lost: 1},
	} {
		l := newChaosLedger()
		l.open(chaosInbox{entity: servicebus.Queue{Name: "q"}, selects: func(n int64) bool { return n%2 == 0 }})
		for _, e := range story.told {
			l.enter(e)
		}
		if audit := l.audit(story.dead); audit.lost.count() != story.lost || audit.strays.count() != story.strays {
			t.Errorf("%s: want %d lost and %d strays, got:%v%v", name, story.lost, story.strays, audit.lost, audit.strays)
		}
	}
}
