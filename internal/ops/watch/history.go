package watch

import (
	"math"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/chart"
	"github.com/relbus/relbus/mapping"
)

const (
	// span is how far back the history goes, and step the least time between its samples, but for the last two.
	span, step = 30 * time.Minute, 10 * time.Second
)

type counts struct{ active, dead int32 }

type moment struct {
	time   time.Time
	failed bool
}

// history takes 8 bytes a sample for each entity that has held a message within the span, and nothing for the others.
type history struct {
	moments []moment
	// Each series ends at the last moment. Before its start its counts were zero. The zero Ref has the totals.
	series map[mapping.Ref][]counts
}

// add notes a poll. The survey is nil if that failed.
func (h *history) add(now time.Time, survey *Survey) {
	// The last sample is always the latest poll, but it stays only if it is a step after the one before.
	replaced := 0
	if n := len(h.moments); n >= 2 && h.moments[n-1].time.Sub(h.moments[n-2].time) < step {
		replaced = 1
	}
	h.moments = append(h.moments[:len(h.moments)-replaced], moment{now, survey == nil})
	h.moments = slices.DeleteFunc(h.moments, func(m moment) bool { return now.Sub(m.time) > span })

	next := make(map[mapping.Ref][]counts, len(h.series))
	extend := func(ref mapping.Ref, latest counts) {
		series := h.series[ref]
		series = series[:max(len(series)-replaced, 0)]
		series = slices.Delete(series, 0, max(len(series)+1-len(h.moments), 0))
		if latest != (counts{}) || slices.ContainsFunc(series, func(c counts) bool { return c.active > 0 || c.dead > 0 }) {
			next[ref] = append(series, latest)
		}
	}
	if survey == nil {
		for ref := range h.series {
			extend(ref, counts{})
		}
	} else {
		extend(mapping.Ref{}, counts{narrow(survey.Totals.Active.N), narrow(survey.Totals.Dead.N)})
		for _, row := range survey.Rows {
			extend(row.Ref, counts{sampleOf(row.Active), sampleOf(row.Dead)})
		}
	}
	h.series = next
}

func narrow(n int) int32 { return int32(min(n, math.MaxInt32)) }

func sampleOf(f view.Figure) int32 {
	if !f.Known {
		return chart.Unknown
	}
	return narrow(f.N)
}

func (h *history) of(ref mapping.Ref) (active, dead []chart.Sample) {
	series := h.series[ref]
	for i, m := range h.moments {
		var c counts
		if at := i - (len(h.moments) - len(series)); m.failed {
			c = counts{chart.Unknown, chart.Unknown}
		} else if at >= 0 {
			c = series[at]
		}
		active, dead = append(active, chart.Sample{Time: m.time, Value: int(c.active)}), append(dead, chart.Sample{Time: m.time, Value: int(c.dead)})
	}
	return active, dead
}
