package wire

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// The dead-letter reasons that relbus gives, under the service bus's names where it has them.
const (
	ReasonMaxDeliveryCount = "MaxDeliveryCountExceeded"
	ReasonExpired          = "TTLExpiredException"
	ReasonRuleFailed       = "FilterException"
	ReasonNoSession        = "SessionIdIsNull"
	ReasonRejected         = "Rejected"
	ReasonQueueFull        = "MaxQueueLengthExceeded"
	ReasonMaxHops          = "MaxTransferHopCountExceeded"
	ReasonUnrouted         = "NoMatchingSubscription"
)

// ExpiredDescription goes with ReasonExpired.
const ExpiredDescription = "The message outlived its time to live."

const (
	maxReason      = 4 << 10
	maxDescription = 16 << 10
)

// Death says why, where and when a message was dead-lettered.
type Death struct {
	Reason      string
	Description string
	// Source is the queue that the message died in, or the topic that had no taker for it.
	Source string
	At     time.Time
}

// DeathOf returns m's latest death, whether relbus or the broker caused it.
func DeathOf(m *broker.Message) (Death, bool) {
	if len(m.Headers) == 0 {
		return Death{}, false
	}
	// Each republish drops x-death, so if it is there it is the later one.
	if death, ok := brokerDeath(m); ok {
		return death, true
	}
	source, ok := m.Headers[deadSourceHeader].(string)
	if !ok {
		return Death{}, false
	}
	reason, _ := m.Headers[reasonProperty].(string)
	description, _ := m.Headers[descriptionProperty].(string)
	return Death{Reason: reason, Description: description, Source: source, At: instant(m.Headers[deadAtHeader])}, true
}

// ReasonAmong returns the reason and the description that application properties give, or nil for each that they lack.
func ReasonAmong(properties map[string]any) (reason, description *string) {
	text := func(name string) *string {
		if value, ok := typed.Indirect(properties[name]).(string); ok {
			return new(value)
		}
		return nil
	}
	return text(reasonProperty), text(descriptionProperty)
}

// WithoutReason returns application properties less those that ReasonAmong reads. It leaves its argument as it is.
func WithoutReason(properties map[string]any) map[string]any {
	properties = maps.Clone(properties)
	delete(properties, reasonProperty)
	delete(properties, descriptionProperty)
	return properties
}

func brokerDeath(m *broker.Message) (Death, bool) {
	deaths, _ := m.Headers[deathHeader].([]any)
	if len(deaths) == 0 {
		return Death{}, false
	}
	latest, _ := deaths[0].(routing.Table)
	queue, _ := latest["queue"].(string)
	if helper, ok := naming.ParseHelper(queue); ok {
		if helper.Role == naming.RoleSchedule || helper.Role == naming.RoleRetry {
			return Death{}, false // Expiry is how a delay ends.
		}
		queue = helper.Owner
	}
	at, _ := latest["time"].(time.Time)
	death := Death{Source: queue, At: at.UTC()}
	switch reason, _ := latest["reason"].(string); reason {
	case "expired":
		death.Reason, death.Description = ReasonExpired, ExpiredDescription
	case "delivery_limit":
		death.Reason, death.Description = ReasonMaxDeliveryCount, "The message passed the queue's own delivery limit."
	case "maxlen":
		death.Reason, death.Description = ReasonQueueFull, "The queue was over its length limit."
	default:
		death.Reason, death.Description = ReasonRejected, "A consumer rejected the message."
	}
	return death, true
}

// DiedUnseen returns m's death if the broker caused that by a limit, and so
// without any receiver's having judged the message. It also returns m as it was before.
func DiedUnseen(m *broker.Message) (death Death, alive *broker.Message, ok bool) {
	if death, ok = brokerDeath(m); !ok || death.Reason == ReasonRejected {
		return Death{}, nil, false
	}
	d := Reopen(m)
	// The records of delay queues stay: they say where it was scheduled.
	deaths, _ := d.Headers[deathHeader].([]any)
	d.Headers[deathHeader] = deaths[1:]
	return death, &d.Message, true
}

// Kill records a death. Text that would not fit in a frame is cut, visibly.
func (d *Draft) Kill(death Death) {
	d.Expiration = ""
	d.set(deadSourceHeader, death.Source)
	d.set(deadAtHeader, death.At.UnixMilli())
	delete(d.Headers, reasonProperty)
	delete(d.Headers, descriptionProperty)
	if death.Reason != "" {
		d.set(reasonProperty, cut(death.Reason, maxReason))
	}
	if death.Description != "" {
		d.set(descriptionProperty, cut(death.Description, maxDescription))
	}
}

// Revive erases a death: the message starts again, with its whole time to live and no attempts.
func (d *Draft) Revive(now time.Time) {
	for _, header := range []string{deadSourceHeader, deadAtHeader, reasonProperty, descriptionProperty, attemptsHeader, hopsHeader, notBeforeHeader} {
		delete(d.Headers, header)
	}
	d.set(enqueuedHeader, now.UnixMilli())
	if ttl := TimeToLive(&d.Message); ttl > 0 {
		d.Expiration = expiration(ttl)
	}
}

// Rehome starts a dead letter's life in another entity. It keeps its reason, but not its attempts or time to live.
func (d *Draft) Rehome(at time.Time) {
	delete(d.Headers, attemptsHeader)
	delete(d.Headers, ttlHeader)
	d.set(enqueuedHeader, at.UnixMilli())
}

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	notice := fmt.Sprintf("… [cut from %d bytes]", len(text))
	return strings.ToValidUTF8(text[:limit-len(notice)], "") + notice
}
