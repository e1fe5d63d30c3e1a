package receive

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

func redelivered(sequence, returns int64) *unackedMessage {
	m := &broker.Message{Sequence: sequence}
	if returns > 0 {
		m.Headers = routing.Table{"x-delivery-count": returns}
	}
	return &unackedMessage{msg: m}
}

func TestWhichRedeliveriesAreLookedInto(t *testing.T) {
	const ours, theirs = 1, 2
	for name, c := range map[string]struct {
		sequence, returns int64
		isOrdered, want   bool
		attempts          uint32
	}{
		"one from a queue that does not count": {theirs, 0, false, true, 0},
		"not a first return":                   {theirs, 1, false, false, 0},
		"a second":                             {theirs, 2, false, true, 0},
		"not one that we gave back":            {ours, 2, false, false, 3},
		"any ordered one":                      {ours, 1, true, true, 3},
	} {
		d, m := newCrashDetector(), redelivered(c.sequence, c.returns)
		d.remember(wire.LifeOf(redelivered(ours, 0).msg), 3)
		if d.assess(m, c.isOrdered); m.maybeCrashed != c.want || m.attempts != c.attempts {
			t.Errorf("%s: maybeCrashed is %v, with %d attempts", name, m.maybeCrashed, m.attempts)
		}
	}
}

func TestTheOldestReturnsAreForgottenFirst(t *testing.T) {
	d := newCrashDetector()
	for sequence := range int64(maxRemembered + 1) {
		d.remember(wire.LifeOf(redelivered(sequence+1, 0).msg), 5)
	}
	oldest, next := redelivered(1, 2), redelivered(2, 2)
	d.assess(oldest, false)
	d.assess(next, false)
	if oldest.attempts != 0 || next.attempts != 5 {
		t.Errorf("the oldest has %d attempts and the next %d", oldest.attempts, next.attempts)
	}
}

func TestFalseAlarmsAreBoundedButNeverEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, now, looks := newCrashDetector(), epoch, 0
		for _, pause := range rapid.SliceOfN(rapid.IntRange(0, 200), 40, 200).Draw(t, "pauses") {
			if now = now.Add(time.Duration(pause) * time.Millisecond); d.mayLook(now) {
				looks++
				d.falseAlarm(now)
			}
		}
		most := falseAlarmBurst + int(now.Sub(epoch).Seconds())*falseAlarmsPerSecond
		if looks < falseAlarmBurst || looks > most || !d.mayLook(now.Add(1001*time.Millisecond)) {
			t.Fatalf("%d looks in %v", looks, now.Sub(epoch))
		}
	})
}
