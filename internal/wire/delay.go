package wire

import (
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// ScheduleOn records the queue or topic that the message was scheduled on.
func (d *Draft) ScheduleOn(entity string) { d.set(scheduledOnHeader, entity) }

// MayBeScheduledOn reports false if m is known to have been scheduled on another queue or topic.
func MayBeScheduledOn(m *broker.Message, entity string) bool {
	if name, ok := m.Headers[scheduledOnHeader].(string); ok {
		return name == entity
	}
	// The first release did not say, but the broker has noted the delay queues.
	deaths, _ := m.Headers[deathHeader].([]any)
	for _, death := range deaths {
		record, _ := death.(routing.Table)
		queue, _ := record["queue"].(string)
		if helper, _ := naming.ParseHelper(queue); helper.Role == naming.RoleSchedule {
			return helper.Serves(entity)
		}
	}
	return true
}

// Postpone records that the message is not to be delivered again before a time.
func (d *Draft) Postpone(until time.Time) { d.set(notBeforeHeader, until.UnixMilli()) }

// Due is when m's schedule or retry delay ends, or zero if it has neither.
func Due(m *broker.Message) time.Time {
	scheduled, postponed := Scheduled(m), instant(m.Headers[notBeforeHeader])
	if postponed.After(scheduled) {
		return postponed
	}
	return scheduled
}
