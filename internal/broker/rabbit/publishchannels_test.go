package rabbit

import (
	"slices"
	"testing"
)

func TestChooseAChannel(t *testing.T) {
	allFull := slices.Repeat([]int{2 * fullChannel}, maxChannelsPerExchange)
	allFull[5] = fullChannel
	for _, test := range []struct {
		name, exchange string
		loads          []int
		limit, want    int
	}{
		{"the first call", "x", nil, 99, 0},
		{"a channel with room", "x", []int{fullChannel - 1, 0}, 99, 0},
		{"a full channel", "x", []int{fullChannel}, 99, 1},
		{"an idle channel before a new one", "x", []int{fullChannel, 0, fullChannel}, 99, 1},
		{"all that an exchange may have", "x", allFull, 99, 5},
		{"all that the connection may have", "x", []int{2 * fullChannel, fullChannel}, 2, 1},
		{"the default exchange", "", []int{2 * fullChannel}, 99, 0},
	} {
		pool := channelPool{limit: test.limit, open: map[channelID]*publishChannel{}}
		for number, load := range test.loads {
			id := channelID{test.exchange, number}
			pool.open[id] = &publishChannel{channelID: id, load: load}
		}
		if got, want := pool.choose(test.exchange), (channelID{test.exchange, test.want}); got != want {
			t.Errorf("%s: got %v, want %v", test.name, got, want)
		}
	}
}
