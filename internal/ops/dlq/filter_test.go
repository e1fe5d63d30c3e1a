package dlq

import (
	"reflect"
	"testing"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/view"
)

func TestSelection(t *testing.T) {
	now := time.Now()
	for _, test := range []struct {
		filter Filter
		want   deadletter.Selection
	}{
		{Filter{}, deadletter.Selection{}},
		{Filter{Reasons: []string{view.NoReason}}, deadletter.Selection{Reasons: []string{view.NoReason, ""}}},
		{Filter{OlderThan: time.Hour, Limit: 2}, deadletter.Selection{DiedBefore: now.Add(-time.Hour), Limit: 2}},
		{Filter{NewerThan: time.Hour}, deadletter.Selection{DiedAfter: now.Add(-time.Hour)}},
	} {
		if got := test.filter.Selection(now); !reflect.DeepEqual(*got, test.want) {
			t.Errorf("%+v: got %+v", test.filter, got)
		}
	}
	match := Filter{Sequences: []int64{7}}.Selection(now).Match
	if !match(&deadletter.Letter{SequenceNumber: 7}) || match(&deadletter.Letter{SequenceNumber: 8}) {
		t.Error("the sequence number 7 should match, and no other")
	}
}
