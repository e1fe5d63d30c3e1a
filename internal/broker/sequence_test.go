package broker_test

import (
	"math"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func TestIDCarriesItsSequence(t *testing.T) {
	for shift := range 63 {
		sequence := int64(math.MaxInt64) >> shift &^ (0x5a5a5a5a << 1)
		m := broker.Message{Sequence: sequence, MessageID: string(broker.AppendID(nil, sequence))}
		id, err := uuid.Parse(m.MessageID)
		if got, _ := broker.ReadSequence(nil, m.MessageID); got != sequence || m.SequenceHeaderValue() != "" ||
			err != nil || id.Version() != 8 || id.Variant() != uuid.RFC4122 {
			t.Errorf("%x became %s, and read as %x", sequence, m.MessageID, got)
		}
	}
}

// Brokers hold messages like these, so they must read the same for ever.
func TestStoredSequences(t *testing.T) {
	const ours = "01234567-89ab-8cde-8f72-6c62deadbeef"
	if got := string(broker.AppendID(nil, 0x0123456789abcdef)); !strings.HasPrefix(got, ours[:28]) {
		t.Errorf("got the id %s", got)
	}
	for _, c := range []struct {
		id, header string
		want       int64
	}{
		{ours, "", 0x0123456789abcdef},
		{ours, "7", 7},
		{"chosen", "7", 7},
		{"chosen", "theirs", 0},
		{"01234567-89ab-8cde-8f00-0000deadbeef", "", 0},
		{"01234567-89ab-4cde-8f72-6c62deadbeef", "", 0},
	} {
		if got, _ := broker.ReadSequence(routing.Table{"relbus-sequence": c.header}, c.id); got != c.want {
			t.Errorf("%+v read as %x", c, got)
		}
	}
	if got := (&broker.Message{MessageID: ours, Sequence: 7}).SequenceHeaderValue(); got != "7" {
		t.Errorf("a message that is sent again has the header %q", got)
	}
}
