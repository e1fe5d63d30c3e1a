package rabbit

import (
	"slices"
	"testing"
)

func TestChooseALane(t *testing.T) {
	allFull := slices.Repeat([]int{2 * fullLane}, maxLanesPerExchange)
	allFull[5] = fullLane
	for _, test := range []struct {
		name, exchange string
		loads          []int
		limit, want    int
	}{
		{"the first call", "x", nil, 99, 0},
		{"a lane with room", "x", []int{fullLane - 1, 0}, 99, 0},
		{"a full lane", "x", []int{fullLane}, 99, 1},
		{"an idle lane before a new one", "x", []int{fullLane, 0, fullLane}, 99, 1},
		{"all that an exchange may have", "x", allFull, 99, 5},
		{"all that the connection may have", "x", []int{2 * fullLane, fullLane}, 2, 1},
		{"the default exchange", "", []int{2 * fullLane}, 99, 0},
	} {
		ls := lanes{limit: test.limit, open: map[laneID]*lane{}}
		for number, load := range test.loads {
			id := laneID{test.exchange, number}
			ls.open[id] = &lane{laneID: id, load: load}
		}
		if got, want := ls.choose(test.exchange), (laneID{test.exchange, test.want}); got != want {
			t.Errorf("%s: got %v, want %v", test.name, got, want)
		}
	}
}
