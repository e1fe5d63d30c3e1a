// Package policies finds out what the broker's policies do to relbus's queues.
//
// A [Reader] never fails and never keeps a caller for more than half its time:
// without the management API, a queue's [Limits] are unknown.
//
// Reader.asking is held for a whole look-up, I/O included. Reader.mu guards the
// fields below it, and is taken after asking.
package policies

import (
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/buserr"
)

// Limits are a queue's, as far as the management API has shown them. Unless they are Known, they are [policy.Unlimited].
type Limits struct {
	policy.Limits
	Known bool
}

// Unknown stands for limits that could not be read.
var Unknown = Limits{Limits: policy.Unlimited}

// Refusal is the error for work that the limit called key would harm. The effect says how.
func (l Limits) Refusal(key, effect string) error {
	if key == policy.MaxLength || key == policy.MaxBytes {
		return buserr.ResourceLimitExceeded.Mark(l.Limits.Refusal(key, effect))
	}
	return buserr.NotAllowed.Mark(l.Limits.Refusal(key, effect))
}

// Outlasts reports whether a queue that has just been used will still be there after d.
// The margin covers the time until the publish, and a broker that is late with a delay.
func (l Limits) Outlasts(d time.Duration) bool {
	return l.Expires == policy.None || d+max(500*time.Millisecond, l.Expires/10) <= l.Expires
}

// CheckRoom refuses messages that would not fit behind those that are ready. AMQP
// does not show a queue's bytes, so it takes the ready ones to be as large as these.
func (l Limits) CheckRoom(ready int, messages []broker.Message, effect string) error {
	var bytes int64
	for i := range messages {
		bytes += int64(len(messages[i].Body))
	}
	switch length := int64(ready + len(messages)); {
	case length > l.MaxLength:
		return l.Refusal(policy.MaxLength, effect)
	case bytes*length/int64(len(messages)) > l.MaxBytes:
		return l.Refusal(policy.MaxBytes, effect)
	default:
		return nil
	}
}
