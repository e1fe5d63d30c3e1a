package rabbit

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWhenTheWatchdogGivesUp(t *testing.T) {
	const notAtAll = -1
	// In a story, b is a heartbeat, d other data, a the probe's answer, and a dot half a period.
	for name, c := range map[string]struct {
		story                             string
		isIdle, hasPublished, cannotProbe bool
		at                                int
	}{
		"the probe goes unanswered":      {story: "b.b.b.b", at: 4},
		"a round trip is only slow":      {story: "ba.b.ba.b.ba.b", at: notAtAll},
		"it is slow, and then the probe": {story: "ba.b.b.b", at: 7},
		"the answer is behind a backlog": {story: "b.bd.b.bd.b.b", at: notAtAll},
		"heartbeats come in a burst":     {story: "bbbbb.b.b", at: 8},
		"nothing is asked":               {story: "b.b.b.b", isIdle: true, at: notAtAll},
		"a publisher is held back":       {story: "b.b.b.b", hasPublished: true, at: notAtAll},
		"no channel is free for a probe": {story: "b.b.b.b", cannotProbe: true, at: notAtAll},
	} {
		synctest.Test(t, func(t *testing.T) {
			var answer func()
			w := &watchdog{patience: 1500 * time.Millisecond, probe: func(done func()) {
				if answer = done; c.cannotProbe {
					done()
				}
			}}
			if w.hasPublished.Store(c.hasPublished); !c.isIdle {
				w.roundTrips.Add(1)
			}
			at := notAtAll
			for i := 0; i < len(c.story) && at == notAtAll; i++ {
				data := "a frame"
				switch c.story[i] {
				case '.':
					time.Sleep(time.Second)
					continue
				case 'b':
					data = heartbeatFrame
				case 'a':
					answer()
				}
				if w.hear([]byte(data)) != nil {
					at = i
				}
			}
			if at != c.at {
				t.Errorf("%s: gave up at %d in %q, want %d", name, at, c.story, c.at)
			}
		})
	}
}
