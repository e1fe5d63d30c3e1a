package servicebus

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

// The keys of a message's extras, which are a stored format.
const (
	extraBody                = "body" // Names the form of a body that is JSON.
	extraDeliveryAnnotations = "deliveryAnnotations"
	extraMessageAnnotations  = "messageAnnotations"
	extraFooter              = "footer"
	extraPriority            = "priority"
	extraFirstAcquirer       = "firstAcquirer"
	extraMessageID           = "messageId"
	extraCorrelationID       = "correlationId"
	extraExpiry              = "absoluteExpiryTime"
	extraCreation            = "creationTime"
	extraGroupSequence       = "groupSequence"
	extraUserID              = "userId"

	bodyData, bodySequence, bodyValue = "data", "sequence", "value"
)

func (a *AMQPAnnotatedMessage) encode() (broker.Message, error) {
	if a == nil {
		return (*Message)(nil).encode()
	}
	m, extras := &Message{ApplicationProperties: a.ApplicationProperties}, map[string]any{}
	if err := errors.Join(a.encodeBody(m, extras), a.encodeAnnotations(m, extras), a.encodeProperties(m, extras)); err != nil {
		return broker.Message{}, err
	}
	header := orZero(a.Header)
	if header.TTL != 0 {
		m.TimeToLive = &header.TTL
	}
	if header.Priority != 0 {
		extras[extraPriority] = header.Priority
	}
	if header.FirstAcquirer {
		extras[extraFirstAcquirer] = true
	}
	encoded, err := m.encode()
	if err != nil {
		return broker.Message{}, err
	}
	d := wire.Draft{Message: encoded}
	details := d.Details()
	if details.ContentEncoding = orZero(orZero(a.Properties).ContentEncoding); len(details.ContentEncoding) > 255 {
		return broker.Message{}, errors.New("ContentEncoding is over 255 bytes: shorten it")
	}
	d.SetDetails(details)
	err = d.SetExtras(extras)
	return d.Message, err
}

func (a *AMQPAnnotatedMessage) encodeBody(m *Message, extras map[string]any) (err error) {
	forms := typed.Map{}
	if len(a.Body.Data) > 0 {
		forms[bodyData] = toList(a.Body.Data)
	}
	if len(a.Body.Sequence) > 0 {
		forms[bodySequence] = toList(a.Body.Sequence)
	}
	if a.Body.Value != nil {
		forms[bodyValue] = a.Body.Value
	}
	switch {
	case len(forms) > 1:
		return errors.New("a body is Data, a Sequence or a Value: set one")
	case len(a.Body.Data) == 1:
		m.Body = a.Body.Data[0]
	case len(forms) == 1:
		extras[extraBody] = "json"
		m.Body, err = json.Marshal(forms)
	}
	return err
}

func (a *AMQPAnnotatedMessage) encodeAnnotations(m *Message, extras map[string]any) error {
	if key, ok := a.MessageAnnotations["x-opt-partition-key"].(string); ok {
		m.PartitionKey = &key
	}
	if at, ok := a.MessageAnnotations["x-opt-scheduled-enqueue-time"].(time.Time); ok {
		m.ScheduledEnqueueTime = &at
	}
	for name, section := range a.sections() {
		if len(*section) == 0 {
			continue
		}
		table := make(map[string]any, len(*section))
		for key, value := range *section {
			text, ok := key.(string)
			if !ok {
				return fmt.Errorf("%s has a key of type %T: use strings", name, key)
			}
			table[text] = value
		}
		extras[name] = table
	}
	return nil
}

func (a *AMQPAnnotatedMessage) sections() map[string]*map[any]any {
	return map[string]*map[any]any{
		extraDeliveryAnnotations: &a.DeliveryAnnotations, extraMessageAnnotations: &a.MessageAnnotations, extraFooter: &a.Footer,
	}
}

func (a *AMQPAnnotatedMessage) encodeProperties(m *Message, extras map[string]any) error {
	p := orZero(a.Properties)
	m.ContentType, m.SessionID, m.ReplyToSessionID = p.ContentType, p.GroupID, p.ReplyToGroupID
	m.ReplyTo, m.Subject, m.To = p.ReplyTo, p.Subject, p.To
	setExtra(extras, extraExpiry, p.AbsoluteExpiryTime)
	setExtra(extras, extraCreation, p.CreationTime)
	setExtra(extras, extraGroupSequence, p.GroupSequence)
	if p.UserID != nil {
		extras[extraUserID] = p.UserID
	}
	return errors.Join(
		encodeID(&m.MessageID, p.MessageID, extras, extraMessageID),
		encodeID(&m.CorrelationID, p.CorrelationID, extras, extraCorrelationID))
}

// encodeID gives an id a text form, and keeps its type among the extras.
func encodeID(text **string, id any, extras map[string]any, name string) error {
	switch id := id.(type) {
	case nil:
		return nil
	case string:
		*text = &id
		return nil
	case uint64:
		*text = new(fmt.Sprint(id))
	case []byte, [16]byte:
		*text = new(fmt.Sprintf("%x", id))
	default:
		return fmt.Errorf("%s is a %T: use a string, uint64, [16]byte or []byte", name, id)
	}
	extras[name] = id
	return nil
}

func setExtra[T any](extras map[string]any, name string, value *T) {
	if value != nil {
		extras[name] = *value
	}
}

func getExtra[T any](extras map[string]any, name string) *T {
	if value, ok := extras[name].(T); ok {
		return &value
	}
	return nil
}

func toList[T any](items []T) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}

func fromList[T any](value any) (items []T) {
	list, _ := value.([]any)
	for _, element := range list {
		item, _ := element.(T)
		items = append(items, item)
	}
	return items
}

// rawParts is an AMQPAnnotatedMessage and what it points to.
type rawParts struct {
	message    AMQPAnnotatedMessage
	header     AMQPAnnotatedMessageHeader
	properties AMQPAnnotatedMessageProperties
	data       [1][]byte
}

func (r *rawParts) fill(m *ReceivedMessage, from *broker.Message) *AMQPAnnotatedMessage {
	a, p, details := &r.message, &r.properties, from.Details()
	r.data[0] = m.Body
	r.header = AMQPAnnotatedMessageHeader{DeliveryCount: m.DeliveryCount - 1, Durable: true, Priority: details.Priority, TTL: orZero(m.TimeToLive)}
	a.ApplicationProperties, a.Body.Data, a.DeliveryTag, a.Header, a.Properties = m.ApplicationProperties, r.data[:], m.LockToken[:], &r.header, p
	p.ContentEncoding, p.ContentType, p.GroupID, p.ReplyToGroupID = wire.NilIfEmpty(details.ContentEncoding), m.ContentType, m.SessionID, m.ReplyToSessionID
	p.MessageID, p.ReplyTo, p.Subject, p.To = m.MessageID, m.ReplyTo, m.Subject, m.To
	if m.CorrelationID != nil {
		p.CorrelationID = *m.CorrelationID
	}
	if details.UserID != "" {
		p.UserID = []byte(details.UserID)
	}
	if !details.Timestamp.IsZero() {
		p.CreationTime = new(details.Timestamp)
	}
	if extras := wire.Extras(from); extras != nil {
		r.fillExtras(m, extras)
	}
	return a
}

func (r *rawParts) fillExtras(m *ReceivedMessage, extras map[string]any) {
	a, p := &r.message, &r.properties
	var forms typed.Map
	if extras[extraBody] != nil && json.Unmarshal(m.Body, &forms) == nil {
		m.Body = nil // As in the Azure SDK, Body is for a single data section.
		a.Body = AMQPAnnotatedMessageBody{fromList[[]byte](forms[bodyData]), fromList[[]any](forms[bodySequence]), forms[bodyValue]}
	}
	for name, section := range a.sections() {
		if table, ok := extras[name].(map[string]any); ok {
			*section = make(map[any]any, len(table))
			for key, value := range table {
				(*section)[key] = value
			}
		}
	}
	r.header.Priority, _ = extras[extraPriority].(uint8)
	r.header.FirstAcquirer, _ = extras[extraFirstAcquirer].(bool)
	p.AbsoluteExpiryTime, p.CreationTime = getExtra[time.Time](extras, extraExpiry), getExtra[time.Time](extras, extraCreation)
	p.GroupSequence = getExtra[uint32](extras, extraGroupSequence)
	p.UserID, _ = extras[extraUserID].([]byte)
	if id, ok := extras[extraMessageID]; ok {
		p.MessageID = id
	}
	if id, ok := extras[extraCorrelationID]; ok {
		p.CorrelationID = id
	}
}
