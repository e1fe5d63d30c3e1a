package deferral

import (
	"testing"
	"time"

	"github.com/relbus/relbus/internal/core/browse"
)

func TestWhenATenureIsOver(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		load, asked, now time.Duration
		isWanted, isOver bool
	}{
		"not while it is asked":            {load: s, asked: 30 * s, now: 31 * s},
		"but before any consumer timeout":  {load: s, asked: browse.MaxClaim, now: browse.MaxClaim, isOver: true},
		"soon after the last request":      {now: minLinger, isOver: true},
		"later if loading was slow":        {load: s, asked: s, now: s + minLinger},
		"though not much later":            {load: 20 * s, asked: 20 * s, now: 20*s + maxLinger, isOver: true},
		"when another wants the queue":     {load: s, asked: 2 * s, now: 2 * s, isWanted: true, isOver: true},
		"once its loading has been of use": {load: s, asked: s, now: s + s/2, isWanted: true},
	} {
		held := tenure{began: time.Unix(0, 0)}
		held.answered(held.began.Add(c.load))
		held.answered(held.began.Add(c.asked))
		if got := held.isOver(held.began.Add(c.now), c.isWanted); got != c.isOver {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
