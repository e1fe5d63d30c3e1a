package wire

import (
	"maps"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// Draft is a message with a header table of its own, which may be changed until it is published.
type Draft struct{ broker.Message }

// Redraft prepares m to be published again. It pins what would otherwise change
// on the way, and drops the broker's own headers: RabbitMQ 3.13 silently
// discards a message whose x-death makes its path look like a cycle.
func Redraft(m *broker.Message) *Draft {
	d := &Draft{*m}
	details := d.Details()
	details.UserID = ""
	d.SetDetails(details)
	d.Headers = make(routing.Table, len(m.Headers)+4)
	for name, value := range m.Headers {
		switch {
		case isShadowed(m.Headers, name):
		case steersRouting(name):
			d.Headers[headerFor(name)] = value
		case !isBrokerHeader(name) && !strings.HasPrefix(name, delayPrefix):
			d.Headers[name] = value
		}
	}
	if m.Sequence == 0 {
		d.Sequence = Sequence(m)
		d.set(enqueuedHeader, Enqueued(m).UnixMilli())
	}
	if death, ok := brokerDeath(m); ok {
		d.Kill(death)
	}
	return d
}

// Reopen makes a draft of a message from Encode, leaving m as it is.
func Reopen(m *broker.Message) *Draft {
	d := &Draft{*m}
	d.Headers = make(routing.Table, len(m.Headers)+2)
	for name, value := range m.Headers {
		d.Headers[name] = value
	}
	return d
}

func (d *Draft) set(header string, value any) {
	if d.Headers == nil {
		d.Headers = routing.Table{}
	}
	d.Headers[header] = value
}

func (d *Draft) checkSize() error {
	if len(d.Body) > MaxBodySize || valueSize(d.Headers) > MaxHeaderSize {
		return ErrTooLarge
	}
	return nil
}

// SetProperties adds or replaces application properties.
func (d *Draft) SetProperties(properties map[string]any) error {
	if len(properties) == 0 {
		return nil
	}
	if d.Headers == nil {
		d.Headers = make(routing.Table, len(properties))
	}
	if err := setProperties(d.Headers, properties); err != nil {
		return err
	}
	return d.checkSize()
}

// SetTimeToLive limits the message's life, from its enqueue time. The header
// outlasts the AMQP expiration, which the broker clears when it moves a message.
func (d *Draft) SetTimeToLive(ttl time.Duration) {
	d.set(ttlHeader, ceilMillis(ttl))
	d.Expiration = expiration(ttl)
}

// KeepExpiry makes the broker expire the message when it would have before it was moved.
func (d *Draft) KeepExpiry(now time.Time) {
	if ttl := TimeToLive(&d.Message); ttl > 0 {
		d.Expiration = expiration(ttl - max(now.Sub(Enqueued(&d.Message)), 0))
	}
}

// Schedule records when the message is due, rounded up so that it is never early.
func (d *Draft) Schedule(at time.Time) {
	d.set(scheduledHeader, at.Add(time.Millisecond-1).UnixMilli())
}

// Renumber gives a copy a sequence number of its own, and keeps its enqueue time.
func (d *Draft) Renumber(sequence int64) {
	d.set(enqueuedHeader, Enqueued(&d.Message).UnixMilli())
	d.Sequence = sequence
}

// SetAttempts records how many deliveries have failed.
func (d *Draft) SetAttempts(n uint32) { d.set(attemptsHeader, int64(n)) }

// SetPosition records the message's place in its session.
func (d *Draft) SetPosition(position int64) { d.set(positionHeader, position) }

// Accept records that the rules of queue need not run on this copy again.
func (d *Draft) Accept(queue string) { d.set(acceptedHeader, queue) }

// Delay marks the levels of the delay queues that the message is to wait in. Its
// own expiration would end the first wait early, so it goes.
func (d *Draft) Delay(levels []int) {
	d.Expiration = ""
	for _, level := range levels {
		d.set(delayHeader(level), true)
	}
}

// DelayArguments binds a level's queue to the messages that Delay marked for it.
func DelayArguments(level int) routing.Table {
	return routing.Table{"x-match": "all", delayHeader(level): true}
}

func delayHeader(level int) string { return delayPrefix + strconv.Itoa(level) }

// ForQueue addresses the message to one queue through the default exchange,
// which takes the routing key for that.
func (d *Draft) ForQueue(queue string) broker.Message {
	if subject, ok := Text(&d.Message, filter.Subject); ok {
		d.set(subjectHeader, subject)
	} else {
		d.set(subjectHeader, nil)
	}
	m := d.Message
	m.Key = queue
	return m
}

// ForExchange gives the message with its subject as the routing key.
func (d *Draft) ForExchange() broker.Message {
	m := d.Message
	subject, _ := Text(&m, filter.Subject)
	m.Key = keyFor(subject)
	return m
}

// Rewrite gives the message the properties that a rule's action left in view.
func (d *Draft) Rewrite(view filter.Message) error {
	changed := d.dropChangedProperties(view.Properties)
	d.Key = ""
	d.set(subjectHeader, nil)

	var m Message
	if subject, ok := view.System[filter.Subject]; ok {
		m.Subject = &subject
		d.set(subjectHeader, subject)
	}
	for i, text := range m.texts() {
		field := textFields[i]
		delete(d.Headers, fieldHeaders[field])
		d.setNative(field, "")
		if value, ok := view.System[field]; ok {
			*text = &value
		}
	}
	if view.TimeToLive > 0 {
		m.TimeToLive = &view.TimeToLive
	}
	if err := d.setFields(&m); err != nil {
		return err
	}
	return d.SetProperties(changed)
}

// dropChangedProperties removes the properties that differ in next, and returns what is then missing of next.
// The others stay as they are, since rules do not tell every type of a header apart.
func (d *Draft) dropChangedProperties(next map[string]any) (missing map[string]any) {
	before, missing := forRules(properties(d.Headers)), maps.Clone(next)
	hints, _ := d.Headers[hintsHeader].(routing.Table)
	hints = maps.Clone(hints)
	for header := range d.Headers {
		name, ok := propertyFor(header)
		if !ok {
			continue
		}
		if value, stays := next[name]; stays && header == headerFor(name) && reflect.DeepEqual(value, before[name]) {
			delete(missing, name)
		} else {
			delete(d.Headers, header)
			delete(hints, name)
		}
	}
	if delete(d.Headers, hintsHeader); len(hints) > 0 {
		d.Headers[hintsHeader] = hints
	}
	return missing
}
