package azure

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

func TestTimeToLiveBeyondTheHeader(t *testing.T) {
	const full, year = math.MaxUint32 * time.Millisecond, 365 * 24 * time.Hour
	enqueued := time.Unix(1_700_000_000, 0)
	for name, c := range map[string]struct {
		header time.Duration
		expiry *time.Time
		want   time.Duration
	}{
		"none":                   {0, nil, 0},
		"within the header":      {time.Hour, new(enqueued.Add(year)), time.Hour},
		"a full header alone":    {full, nil, 0},
		"a year":                 {full, new(enqueued.Add(year)), year},
		"until the end of 9999":  {full, new(time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)), 0},
		"an expiry that is over": {full, &enqueued, full},
	} {
		m := message{Message: &amqp.Message{
			Header: &amqp.MessageHeader{TTL: c.header}, Properties: &amqp.MessageProperties{AbsoluteExpiryTime: c.expiry},
			Annotations: amqp.Annotations{wire.AnnotationEnqueued: enqueued},
		}}
		stored, err := m.stored(mapping.QueueRef("q"), move.Active)
		if err != nil {
			t.Fatal(err)
		}
		if got := wire.TimeToLive(stored); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

// The gateway's numbers have the enqueue time in them, so only a made message shows that Azure's need not.
func TestStoredKeepsASmallNumberAndDotNetTypes(t *testing.T) {
	enqueued := time.UnixMilli(1_700_000_000_000).UTC()
	uri := codec.Described{Descriptor: codec.Symbol("com.microsoft:uri"), Value: "https://example.com/"}
	m := message{Message: new(amqp.Message)}
	if err := m.UnmarshalBinary(codec.AppendMessage(nil, &codec.Message{
		MessageAnnotations:    codec.Map{{Key: codec.Symbol(wire.AnnotationSequence), Value: int64(42)}, {Key: codec.Symbol(wire.AnnotationEnqueued), Value: enqueued}},
		ApplicationProperties: codec.Map{{Key: "uri", Value: uri}},
	})); err != nil {
		t.Fatal(err)
	}
	stored, err := m.stored(mapping.QueueRef("q"), move.Active)
	if err != nil {
		t.Fatal(err)
	}
	exact, _ := codec.DecodeMessage(wire.SectionsOf(stored).Exact)
	if got := exact.ApplicationProperties.Get("uri"); stored.Sequence != 42 || !wire.Enqueued(stored).Equal(enqueued) || got != uri {
		t.Errorf("got number %d, time %v and %#v", stored.Sequence, wire.Enqueued(stored), got)
	}

	m.Data = [][]byte{make([]byte, wire.MaxBodySize+1)}
	if _, err := m.stored(mapping.QueueRef("q"), move.Active); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("a body over the limit gave %v", err)
	}
}
