package core

import (
	"encoding/json"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newOfflineBus(t *testing.T) *Bus {
	t.Helper()
	b := New(transport.Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	t.Cleanup(func() {
		if err := b.Close(t.Context()); err != nil {
			t.Error(err)
		}
	})
	return b
}

func TestLaterRecordStopsOnlyItsEntity(t *testing.T) {
	b := newOfflineBus(t)
	if err := b.Entities.Ensure(t.Context(), mapping.Topology{mapping.Queue{Name: "later"}, mapping.Queue{Name: "other"}}, false); err != nil {
		t.Fatal(err)
	}
	later := json.RawMessage(`{"v":2,"kind":"queue","name":"later","settings":{"lockDuration":"PT1M"}}`)
	settings := journal.New[json.RawMessage](b.Transport, journal.Config{Stream: "relbus.settings", Apply: func(int64, []byte) {}, Table: journal.NewTable(journal.TableConfig{})})
	if err := settings.Append(t.Context(), later, json.RawMessage(`"no record"`)); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Entities.Describe(t.Context(), mapping.QueueRef("later")); err == nil || !strings.Contains(err.Error(), "upgrade relbus") {
		t.Errorf("got %v, want advice to upgrade", err)
	}
	if _, err := b.Entities.Describe(t.Context(), mapping.QueueRef("other")); err != nil {
		t.Error(err)
	}
}
