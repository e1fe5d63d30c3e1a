package cancelled

import (
	"encoding/json"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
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
	long := strings.Repeat("q", 250)
	list.apply(1, []byte(cancelledV1))
	list.apply(2, []byte(`{"v":1,"at":5,"sequences":[8],"entity":"a"}`))
	list.apply(3, []byte(`{"v":1,"at":5,"sequences":[9],"entity":"`+long+`"}`))
	list.apply(4, []byte(`{"v":1,"at":7,"sequences":[7,10]}`)) // Too late.
	delayedFor := func(entity string) routing.Table {
		return routing.Table{"x-death": []any{routing.Table{"queue": naming.Helper{Role: naming.RoleSchedule, Detail: "5", Owner: entity}.String(), "reason": "expired"}}}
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
		{9, delayedFor(long), true},
		{9, delayedFor(long + "b"), false},
		{10, delayedFor("a"), false},
	} {
		c.headers["relbus-scheduled"] = int64(6)
		if got, err := list.Covers(t.Context(), &broker.Message{Sequence: c.sequence, Headers: c.headers}, 0); got != c.want || err != nil {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}
