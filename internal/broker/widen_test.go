package broker_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func TestWiden(t *testing.T) {
	type libraryTable map[string]any // As amqp.Table is.
	got := broker.Widen([]any{int8(1), float32(0.5), "1", routing.Table{"n": []any{uint32(2)}}, libraryTable{"n": int32(3)}})
	want := []any{int64(1), 0.5, "1", routing.Table{"n": []any{int64(2)}}, libraryTable{"n": int32(3)}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
