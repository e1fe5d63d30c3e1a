package wire

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/routing"
)

// Remainder is what [Decode] leaves out of a message, and a copy needs in order to be the same.
type Remainder struct {
	// Foreign says that another client than relbus published the message.
	Foreign bool
	// Details has none of the properties that a [Message] has a field for.
	Details broker.Details
	// Timestamps names the properties that travel as AMQP timestamps. Encode would write milliseconds.
	Timestamps []string
	// Decimals has, as they travel, the properties with a decimal in them. Decode makes a float of that.
	Decimals map[string]any
	// Extras is as [Extras] returns it.
	Extras map[string]any
}

// RemainderOf returns what Decode leaves out of m.
func RemainderOf(m *broker.Message) Remainder {
	r := Remainder{Details: m.Details(), Extras: Extras(m)}
	r.Details.CorrelationID, r.Details.ContentType, r.Details.ReplyTo = "", "", ""
	// An id that relbus sends is either repeated in a header, or has a sequence number in it.
	inID, _ := broker.ReadSequence(nil, m.MessageID)
	r.Foreign = inID == 0 && !HasChosenID(m)
	for header, value := range m.Headers {
		name, isProperty := propertyFor(header)
		if _, isTime := value.(time.Time); isTime && isProperty {
			r.Timestamps = append(r.Timestamps, name)
		} else if isProperty && hasDecimal(value) {
			if r.Decimals == nil {
				r.Decimals = map[string]any{}
			}
			r.Decimals[name] = value
		}
	}
	slices.Sort(r.Timestamps)
	return r
}

func hasDecimal(value any) bool {
	switch v := value.(type) {
	case typed.Decimal:
		return true
	case []any:
		return slices.ContainsFunc(v, hasDecimal)
	case routing.Table:
		return slices.ContainsFunc(slices.Collect(maps.Values(v)), hasDecimal)
	default:
		return false
	}
}

// Encode is [Encode] with the remainder put back, but for the user id, which the broker refuses from any other user.
func (r Remainder) Encode(m *Message) (broker.Message, error) {
	encoded, err := Encode(m)
	if err != nil {
		return broker.Message{}, err
	}
	for _, field := range [...]struct{ name, value string }{
		{"content encoding", r.Details.ContentEncoding}, {"type", r.Details.Type}, {"application id", r.Details.AppID},
	} {
		if len(field.value) > maxShortString {
			return broker.Message{}, fmt.Errorf("the %s has %d bytes, over the limit of %d: shorten it", field.name, len(field.value), maxShortString)
		}
	}
	d := Draft{encoded}
	own, details := d.Details(), r.Details
	details.CorrelationID, details.ContentType, details.ReplyTo, details.UserID = own.CorrelationID, own.ContentType, own.ReplyTo, ""
	d.SetDetails(details)

	hints, _ := d.Headers[hintsHeader].(routing.Table)
	for _, name := range r.Timestamps {
		if at, isTime := m.ApplicationProperties[name].(time.Time); isTime {
			d.set(headerFor(name), at)
			delete(hints, name)
		}
	}
	for name, exact := range r.Decimals {
		if value, ok := d.Headers[headerFor(name)]; ok && reflect.DeepEqual(value, decodeValue(exact, "")) { // Otherwise it was edited.
			d.set(headerFor(name), exact)
		}
	}
	if len(hints) == 0 {
		delete(d.Headers, hintsHeader)
	}
	err = d.SetExtras(r.Extras)
	return d.Message, err
}

// Bare returns a message from Encode as another client would have published it:
// with no sequence number, and with no header that repeats an AMQP property for
// the sake of rules. It is only for an exchange that ignores headers. It reports
// false for a message that needs its number, because its times are counted from that.
func Bare(m *broker.Message) (broker.Message, bool) {
	if !Scheduled(m).IsZero() || TimeToLive(m) > 0 && m.Expiration == "" {
		return broker.Message{}, false
	}
	bare, details := *m, m.Details()
	bare.Sequence, bare.Headers = 0, maps.Clone(m.Headers)
	delete(bare.Headers, ttlHeader)
	for field, header := range fieldHeaders {
		if native := nativeField(m, &details, field); native != nil && *native != "" {
			delete(bare.Headers, header)
		}
	}
	for _, name := range [...]string{"CC", "x-match"} {
		value, escaped := bare.Headers[headerFor(name)]
		if _, isList := value.([]any); escaped && (isList || !steersRouting(name)) { // The broker refuses any other CC.
			delete(bare.Headers, headerFor(name))
			bare.Headers[name] = value
		}
	}
	return bare, true
}
