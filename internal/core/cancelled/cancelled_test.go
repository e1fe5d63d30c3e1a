package cancelled

import (
	"encoding/json"
	"testing"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Brokers hold records like this. It must open for ever, so never edit it.
const cancelledV1 = `{"v":1,"at":5,"sequences":[7]}`

func TestVersionOneRecord(t *testing.T) {
	if got, err := json.Marshal(record{Version: journal.Version, At: 5, Sequences: []int64{7}}); err != nil || string(got) != cancelledV1 {
		t.Errorf("wrote %s, %v\nwant  %s", got, err, cancelledV1)
	}
}

func TestACancellationOfTheFirstReleaseHoldsForAnyEntity(t *testing.T) {
	tr := transport.New(transport.Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	defer tr.Close()
	list := NewList(tr)
	list.apply([]byte(cancelledV1))
	list.apply([]byte(`{"v":1,"at":5,"sequences":[8],"entity":"a"}`))
	delayedFor := func(entity string) routing.Table {
		return routing.Table{"x-death": []any{routing.Table{"queue": "relbus.schedule-5." + entity, "reason": "expired"}}}
	}
	for _, c := range []struct {
		sequence int64
		headers  routing.Table
		want     bool
	}{
		{7, routing.Table{"relbus-scheduled-on": "b"}, true},
		{8, routing.Table{"relbus-scheduled-on": "a"}, true},
		{8, routing.Table{"relbus-scheduled-on": "b"}, false},
		{8, delayedFor("a"), true}, // The first release wrote no such header.
		{8, delayedFor("b"), false},
	} {
		c.headers["relbus-scheduled"] = int64(6)
		if got, err := list.Covers(t.Context(), &broker.Message{Sequence: c.sequence, Headers: c.headers}, 0); got != c.want || err != nil {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}
