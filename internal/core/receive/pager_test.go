package receive

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker"
)

// nextPage pages through a queue of these messages as a peek does, and reports whether that took a look.
func nextPage(p *pager, queue []*broker.Message, n int) (page []int64, hasLooked bool) {
	ahead := p.current(0)
	if hasLooked = ahead == nil || len(ahead.messages) < n; hasLooked {
		l := p.newLook(n, 0)
		for _, m := range queue {
			if l.missing() > 0 && l.isNew(m.Sequence) {
				l.add(Received{Message: m})
			}
		}
		ahead = &readAhead{}
		p.keep(l, ahead, readAheadLife*3600)
	}
	for _, m := range p.take(ahead, n) {
		page = append(page, m.Message.Sequence)
	}
	return page, hasLooked
}

func TestPagesShowEachMessageOnce(t *testing.T) {
	large := make([]byte, maxReadAheadBytes/3)
	rapid.Check(t, func(t *rapid.T) {
		// Numbers may repeat, as those of equal foreign messages do.
		want := rapid.SliceOfN(rapid.Int64Range(1, 30), 0, 40).Draw(t, "sequences")
		var queue []*broker.Message
		for _, sequence := range want {
			queue = append(queue, &broker.Message{Sequence: sequence, Body: large[:len(large)*rapid.IntRange(0, 1).Draw(t, "is large")]})
		}
		p := &pager{bySequence: rapid.Bool().Draw(t, "by sequence")}
		var got []int64
		for {
			page, _ := nextPage(p, queue, rapid.IntRange(1, 5).Draw(t, "n"))
			if got = append(got, page...); len(page) == 0 {
				break
			}
			if rapid.Bool().Draw(t, "expires") {
				p.ahead.Store(nil)
			}
		}
		if p.bySequence {
			slices.Sort(want)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestASmallMessageDoesNotPassLargeOnesThatWereNotReadAhead(t *testing.T) {
	large := make([]byte, maxReadAheadBytes/3)
	var queue []*broker.Message
	for sequence := range int64(5) {
		queue = append(queue, &broker.Message{Sequence: sequence + 1, Body: large})
	}
	queue = append(queue, &broker.Message{Sequence: 6})
	p := &pager{bySequence: true}
	for _, m := range queue {
		if page, _ := nextPage(p, queue, 1); !slices.Equal(page, []int64{m.Sequence}) {
			t.Fatalf("got %v, want %d", page, m.Sequence)
		}
	}
}

func TestLooksGrowWithTheLogarithmOfTheDepth(t *testing.T) {
	queue := make([]*broker.Message, 50_000)
	for i := range queue {
		queue[i] = &broker.Message{Sequence: int64(i + 1)}
	}
	p, looks := &pager{}, 0
	for range len(queue) / 100 {
		if _, hasLooked := nextPage(p, queue, 100); hasLooked {
			looks++
		}
	}
	if looks != 4 {
		t.Errorf("500 pages took %d looks, want 4", looks)
	}
}
