package filter

import (
	"fmt"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/format/suggest"
)

// reference is an expression that names a property.
type reference interface {
	expression
	exists(*Message) (bool, error)
}

type userProperty string

func (p userProperty) eval(m *Message) (any, error) {
	key, _ := findKey(m.Properties, string(p))
	return m.Properties[key], nil
}

func (p userProperty) exists(m *Message) (bool, error) {
	_, found := findKey(m.Properties, string(p))
	return found, nil
}

// findKey returns name if the table has it, or else the lowest key that differs
// from it only in case. Failing both, it returns name and false.
func findKey(table map[string]any, name string) (key string, found bool) {
	if _, ok := table[name]; ok {
		return name, true
	}
	key = name
	for candidate := range table {
		if strings.EqualFold(candidate, name) && (!found || candidate < key) {
			key, found = candidate, true
		}
	}
	return key, found
}

// computedProperty is property(name) where the name depends on the message.
type computedProperty struct{ name expression }

// resolve returns nil if the name is unknown.
func (p computedProperty) resolve(m *Message) (reference, error) {
	name, err := p.name.eval(m)
	if err != nil || name == nil {
		return nil, err
	}
	return propertyNamed(name)
}

func (p computedProperty) eval(m *Message) (any, error) {
	named, err := p.resolve(m)
	if named == nil {
		return nil, err
	}
	return named.eval(m)
}

func (p computedProperty) exists(m *Message) (bool, error) {
	named, err := p.resolve(m)
	if named == nil {
		return false, err
	}
	return named.exists(m)
}

// propertyNamed reads the argument of property(), which may start with a scope.
func propertyNamed(argument any) (reference, error) {
	name, ok := argument.(string)
	if !ok {
		return nil, fmt.Errorf("the name of a property must be a string, not %s", describe(argument))
	}
	switch scope, rest, scoped := strings.Cut(name, "."); {
	case scoped && strings.EqualFold(scope, "sys"):
		return findSystemProperty(rest)
	case scoped && strings.EqualFold(scope, "user"):
		name = rest
	}
	if err := checkName("the property name", name); err != nil {
		return nil, err
	}
	return userProperty(name), nil
}

var fields = []Field{
	Subject, MessageID, CorrelationID, ContentType, To, ReplyTo, SessionID, ReplyToSessionID, PartitionKey,
}

// textProperty is a system property that holds text.
type textProperty Field

func (p textProperty) eval(m *Message) (any, error)    { return orNull(m.System[Field(p)]), nil }
func (p textProperty) exists(m *Message) (bool, error) { return m.System[Field(p)] != "", nil }

type timeToLive struct{}

func (timeToLive) eval(m *Message) (any, error)    { return orNull(m.TimeToLive), nil }
func (timeToLive) exists(m *Message) (bool, error) { return m.TimeToLive != 0, nil }

// readOnlyProperty is a system property that no action can set.
type readOnlyProperty func(*Message) any

func (p readOnlyProperty) eval(m *Message) (any, error)    { return p(m), nil }
func (p readOnlyProperty) exists(m *Message) (bool, error) { return p(m) != nil, nil }

func enqueuedTime(m *Message) any   { return timeOrNull(m.EnqueuedTime) }
func scheduledTime(m *Message) any  { return timeOrNull(m.ScheduledEnqueueTime) }
func sequenceNumber(m *Message) any { return m.SequenceNumber }
func size(m *Message) any           { return int64(m.Size) }

func expiresAt(m *Message) any {
	if m.EnqueuedTime.IsZero() || m.TimeToLive == 0 {
		return nil
	}
	return m.EnqueuedTime.Add(m.TimeToLive)
}

func orNull[T string | time.Duration](v T) any {
	var zero T
	if v == zero {
		return nil
	}
	return v
}

func timeOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t
}

// systemProperties has the names of both the service's older and newer libraries.
var systemProperties = []struct {
	name string
	reference
}{
	{"Label", textProperty(Subject)},
	{"Subject", textProperty(Subject)},
	{"MessageId", textProperty(MessageID)},
	{"CorrelationId", textProperty(CorrelationID)},
	{"ContentType", textProperty(ContentType)},
	{"To", textProperty(To)},
	{"ReplyTo", textProperty(ReplyTo)},
	{"SessionId", textProperty(SessionID)},
	{"ReplyToSessionId", textProperty(ReplyToSessionID)},
	{"PartitionKey", textProperty(PartitionKey)},
	{"TimeToLive", timeToLive{}},
	{"EnqueuedTimeUtc", readOnlyProperty(enqueuedTime)},
	{"EnqueuedTime", readOnlyProperty(enqueuedTime)},
	{"ScheduledEnqueueTimeUtc", readOnlyProperty(scheduledTime)},
	{"ScheduledEnqueueTime", readOnlyProperty(scheduledTime)},
	{"ExpiresAtUtc", readOnlyProperty(expiresAt)},
	{"ExpiresAt", readOnlyProperty(expiresAt)},
	{"SequenceNumber", readOnlyProperty(sequenceNumber)},
	{"Size", readOnlyProperty(size)},
}

func findSystemProperty(name string) (reference, error) {
	var names []string
	for _, p := range systemProperties {
		if strings.EqualFold(p.name, name) {
			return p.reference, nil
		}
		names = append(names, p.name)
	}
	if meant, ok := suggest.Closest(name, names); ok {
		return nil, fmt.Errorf("unknown system property %.40q; did you mean sys.%s?", name, meant)
	}
	return nil, fmt.Errorf("unknown system property %.40q; there are %s", name, strings.Join(names, ", "))
}
