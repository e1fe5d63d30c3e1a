package wire

import (
	"unicode/utf8"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
)

// DecidingHeader returns the header that, on any message which has it, holds the value that a test
// sees. It reports false if there is no such header, or if a binding should not hold the test's value.
func DecidingHeader(test filter.Equality) (header string, ok bool) {
	// The management API shows bindings as JSON, from which they must come back the same.
	text, isText := test.Value.(string)
	if len(text) > maxShortString || !utf8.ValidString(text) || !utf8.ValidString(test.Property) {
		return "", false
	}
	if test.Field != "" {
		// An AMQP property overrides the header, and a foreign publisher may set one and copy the other.
		isNative := nativeField(&broker.Message{}, &broker.Details{}, test.Field) != nil
		header, ok = fieldHeaders[test.Field]
		return header, ok && isText && !isNative
	}
	// The broker's x-death overrides these two.
	isDeath := test.Property == reasonProperty || test.Property == descriptionProperty
	return test.Property, headerFor(test.Property) == test.Property && !isDeath
}
