package messages

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/receive"
)

func TestPagesHaveEachMessageOnceInOrderAndWithinBounds(t *testing.T) {
	body := make([]byte, maxPageBytes+1)
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfNDistinct(rapid.Int64Range(1, 99), 0, 30, rapid.ID).Draw(t, "numbers")
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, maxPageBytes / 3, len(body)}), len(numbers), len(numbers)).Draw(t, "sizes")
		limit := rapid.IntRange(1, 8).Draw(t, "limit")
		var got []int64
		for p := (&page{limit: limit}); ; p = (&page{limit: limit, after: p.kept[len(p.kept)-1].place}) {
			for i, n := range numbers {
				p.add(place{n / 4, n}, Message{received: receive.Received{Message: &broker.Message{Body: body[:sizes[i]]}}})
				if len(p.kept) > 2*limit || p.bytes > 2*maxPageBytes {
					t.Fatalf("it holds %d messages with %d bytes", len(p.kept), p.bytes)
				}
			}
			if p.trim(); len(p.kept) > limit || len(p.kept) > 1 && p.bytes > maxPageBytes {
				t.Fatalf("a page has %d messages with %d bytes", len(p.kept), p.bytes)
			}
			for _, kept := range p.kept {
				got = append(got, kept.minor)
			}
			if p.cut == nil {
				break
			}
		}
		if want := slices.Sorted(slices.Values(numbers)); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
