package policies

import (
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/buserr"
)

func TestOutlastsLeavesAMargin(t *testing.T) {
	for _, c := range []struct {
		expires, wait time.Duration
		want          bool
	}{
		{policy.None, 365 * 24 * time.Hour, true},
		{time.Second, 500 * time.Millisecond, true},
		{time.Second, 501 * time.Millisecond, false},
		{time.Hour, 54 * time.Minute, true},
		{time.Hour, 55 * time.Minute, false},
	} {
		l := Unknown
		if l.Expires = c.expires; l.Outlasts(c.wait) != c.want {
			t.Errorf("%+v: got %v", c, !c.want)
		}
	}
}

func TestCheckRoom(t *testing.T) {
	two := []broker.Message{{Body: make([]byte, 5)}, {Body: make([]byte, 15)}}
	for _, c := range []struct {
		length, bytes int64
		ready         int
		refusedBy     string
	}{
		{policy.None, policy.None, 1 << 20, ""},
		{10, policy.None, 8, ""},
		{10, policy.None, 9, policy.MaxLength},
		{policy.None, 100, 8, ""},
		{policy.None, 100, 9, policy.MaxBytes},
	} {
		l := Unknown
		l.MaxLength, l.MaxBytes = c.length, c.bytes
		err := l.CheckRoom(c.ready, two, "is full")
		if (err == nil) != (c.refusedBy == "") || err != nil && (!strings.Contains(err.Error(), c.refusedBy) || buserr.ConditionOf(err) != buserr.ResourceLimitExceeded) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
