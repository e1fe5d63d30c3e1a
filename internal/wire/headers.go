// Package wire converts between service-bus messages and AMQP messages. It is
// the one place that knows header names, which are a stored format: see
// docs/formats.md before changing any.
package wire

import (
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/routing"
)

const (
	prefix = "relbus-"

	// escapePrefix carries a user's property whose own name means something to
	// the broker or to us.
	escapePrefix = prefix + "property-"
	// hintsHeader is a table of the Go types of the properties that AMQP has no type for.
	hintsHeader = prefix + "types"
	// extrasHeader holds, as JSON, the AMQP 1.0 sections that 0-9-1 lacks.
	extrasHeader = prefix + "amqp"

	// subjectHeader overrides the routing key. Void means "no subject".
	subjectHeader = prefix + "subject"
	// PartitionKeyHeader is the header that a partitioned entity hashes.
	PartitionKeyHeader = prefix + "partition-key"

	ttlHeader       = prefix + "ttl"
	scheduledHeader = prefix + "scheduled"
	// scheduledOnHeader names the queue or topic whose sender may cancel the schedule.
	scheduledOnHeader = prefix + "scheduled-on"
	// notBeforeHeader is when a delayed retry is due.
	notBeforeHeader = prefix + "not-before"
	enqueuedHeader  = prefix + "enqueued"
	attemptsHeader  = prefix + "attempts"
	// acceptedHeader names the queue whose rules have already run on this copy.
	acceptedHeader = prefix + "accepted"
	// positionHeader orders the messages of a session.
	positionHeader = prefix + "position"
	delayPrefix    = prefix + "delay-"

	deadSourceHeader    = prefix + "dead-source"
	deadAtHeader        = prefix + "dead-at"
	reasonProperty      = "DeadLetterReason"
	descriptionProperty = "DeadLetterErrorDescription"

	deathHeader         = "x-death"
	deliveryCountHeader = "x-delivery-count"
	acquiredCountHeader = "x-acquired-count"
)

// fieldHeaders names the header of each system property but the subject. Those
// that AMQP has a property for are in both, as a headers exchange sees only headers.
var fieldHeaders = map[filter.Field]string{
	filter.MessageID:        prefix + "message-id",
	filter.CorrelationID:    prefix + "correlation-id",
	filter.ContentType:      prefix + "content-type",
	filter.ReplyTo:          prefix + "reply-to",
	filter.To:               prefix + "to",
	filter.SessionID:        prefix + "session-id",
	filter.ReplyToSessionID: prefix + "reply-to-session-id",
	filter.PartitionKey:     PartitionKeyHeader,
}

// isBrokerHeader reports whether RabbitMQ writes this header itself.
func isBrokerHeader(name string) bool {
	return name == deathHeader || name == deliveryCountHeader || name == acquiredCountHeader ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// steersRouting reports whether RabbitMQ reads this header as more routing keys.
func steersRouting(name string) bool { return name == "CC" || name == "BCC" }

// headerFor gives the header in which a user's property travels.
func headerFor(property string) string {
	if steersRouting(property) || isBrokerHeader(property) || property == "x-match" || strings.HasPrefix(property, prefix) {
		return escapePrefix + property
	}
	return property
}

// isShadowed reports whether a user's property of this header's name is also
// there, escaped. That one wins.
func isShadowed(headers routing.Table, header string) bool {
	if !steersRouting(header) && header != "x-match" {
		return false
	}
	_, ok := headers[escapePrefix+header]
	return ok
}

// propertyFor undoes headerFor. It reports false for a header that is no property.
func propertyFor(header string) (string, bool) {
	if property, ok := strings.CutPrefix(header, escapePrefix); ok {
		return property, true
	}
	return header, !strings.HasPrefix(header, prefix) && !isBrokerHeader(header)
}
