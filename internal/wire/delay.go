package wire

import (
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// ScheduleOn records the queue or topic that the message was scheduled on.
func (d *Draft) ScheduleOn(entity string) { d.set(scheduledOnHeader, entity) }

// ScheduledOn returns the [naming.Digest] of the queue or topic that m was scheduled on. It returns
// none if m does not say, and a second one for a name that may have been cut to end in its digest.
func ScheduledOn(m *broker.Message) (digests []string) {
	if name, ok := m.Headers[scheduledOnHeader].(string); ok {
		return []string{naming.Digest(name)}
	}
	// The first release did not say, but the broker has noted the delay queues.
	deaths, _ := m.Headers[deathHeader].([]any)
	for _, death := range deaths {
		record, _ := death.(routing.Table)
		queue, _ := record["queue"].(string)
		if helper, _ := naming.ParseHelper(queue); helper.Role == naming.RoleSchedule {
			digests = append(digests, naming.Digest(helper.Owner))
			if i := strings.LastIndexByte(helper.Owner, '~'); i >= 0 {
				digests = append(digests, helper.Owner[i+1:])
			}
			break
		}
	}
	return digests
}

// Postpone records that the message is not to be delivered again before a time.
func (d *Draft) Postpone(until time.Time) {
	d.set(notBeforeHeader, until.Add(time.Millisecond-1).UnixMilli()) // Rounded down, it could come early.
}

// Due is when m's schedule or retry delay ends, or zero if it has neither.
func Due(m *broker.Message) time.Time {
	scheduled, postponed := Scheduled(m), instant(m.Headers[notBeforeHeader])
	if postponed.After(scheduled) {
		return postponed
	}
	return scheduled
}
