package watch

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/chart"
	"github.com/relbus/relbus/mapping"
)

func known(n int) view.Figure { return view.Figure{N: n, Known: true} }

func queue(name string, active, dead, consumers int) view.EntityOverview {
	ref := mapping.QueueRef(name)
	return view.EntityOverview{Entity: view.EntityOf(ref), Ref: ref, Health: view.Healthy, Counts: view.Counts{Active: known(active), Dead: known(dead), Consumers: known(consumers)}}
}

func surveyOf(entities ...view.EntityOverview) *Survey {
	return newSurvey(view.Overview{Entities: entities}, 100)
}

func TestFind(t *testing.T) {
	lost, forwards, unsure := queue("lost", 0, 0, 0), queue("forwards", 5, 0, 0), queue("unsure", 5, 0, 0)
	lost.Health, forwards.ForwardTo, unsure.Consumers = view.HalfPresent, "busy", view.Figure{}
	busy := queue("busy", 100, 0, 0)
	busy.Locked = known(1)
	s := surveyOf(busy, queue("EU/failing", 99, 1, 1), forwards, queue("idle", 0, 0, 0), lost, queue("eu/stuck", 1, 0, 0), unsure)
	for q, want := range map[Query]string{
		{Concern: AnyConcern}:       "lost eu/stuck EU/failing busy",
		{Concern: Unattended}:       "eu/stuck",
		{Text: "ING eu"}:            "EU/failing",
		{Text: "eu/*"}:              "EU/failing eu/stuck",
		{Text: "s", Sort: "active"}: "busy forwards unsure eu/stuck lost",
		{Kind: mapping.KindTopic}:   "",
	} {
		rows, err := s.Find(q)
		var paths []string
		for _, row := range rows {
			paths = append(paths, row.Path)
		}
		if got := strings.Join(paths, " "); got != want || err != nil {
			t.Errorf("%+v: got %q, %v, want %q", q, got, err, want)
		}
	}
	if s.Totals.Active != known(210) || s.Totals.Consumers != (view.Figure{N: 1}) {
		t.Errorf("the totals are %+v", s.Totals)
	}
}

func TestHistoryIsBoundedAndInStep(t *testing.T) {
	var h history
	start, second := time.Now(), 0
	for ; second < 2*60*60; second += 3 {
		s := surveyOf(queue("growing", second, 0, 1), queue("empty", 0, 0, 1), queue("drained", max(60-second, 0), 0, 1))
		if second/60 == 110 {
			s = nil
		}
		h.add(start.Add(time.Duration(second)*time.Second), s)
	}
	active, _ := h.of(mapping.QueueRef("growing"))
	for _, sample := range active {
		want := int(sample.Time.Sub(start).Seconds())
		if want/60 == 110 {
			want = chart.Unknown
		}
		if sample.Value != want {
			t.Errorf("the sample at %v is %d, want %d", sample.Time.Sub(start), sample.Value, want)
		}
	}
	if c := chart.New(active); len(active) > int(span/step)+2 || c.Peak != second-3 || c.Span < span-2*step || strings.Count(c.Line, "M") != 2 {
		t.Errorf("%d samples give a peak of %d in %v, and the line %s", len(active), c.Peak, c.Span, c.Line)
	}
	if len(h.series) != 2 {
		t.Errorf("there are %d series, and should be the totals and one queue's", len(h.series))
	}
}

func TestReadersShareOnePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pollTime = 800 * time.Millisecond
		var polls atomic.Int32
		var isDown atomic.Bool
		w := New(func(context.Context) (view.Overview, error) {
			polls.Add(1)
			if time.Sleep(pollTime); isDown.Load() {
				return view.Overview{}, errors.New("down")
			}
			return view.Overview{Time: time.Now()}, nil
		}, 1)
		ctx, cancel := context.WithCancel(t.Context())
		var running, readers sync.WaitGroup
		running.Go(func() { w.Run(ctx) })
		defer running.Wait()
		defer cancel()

		for range 50 {
			readers.Go(func() {
				for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
					w.Read(ctx, time.Time{})
				}
			})
		}
		readers.Wait()
		if n, most := int(polls.Load()), int(time.Minute/(pollTime*(1+restFactor)))+2; n > most || n < most-2 {
			t.Errorf("50 readers made %d polls in a minute, want about %d", n, most)
		}

		changed := time.Now()
		if state := w.Read(ctx, changed); state.Time.Before(changed) {
			t.Error("the figures are from before the change")
		}
		isDown.Store(true)
		if state := w.Read(ctx, time.Now()); state.Err == nil || state.Survey == nil {
			t.Errorf("a failed poll leaves %+v, and not its error with the old figures", state)
		}
	})
}
