package codec

import (
	"errors"
	"fmt"
	"time"
)

// The descriptors of a message's sections.
const (
	sectionHeader = 0x70 + iota
	sectionDeliveryAnnotations
	sectionMessageAnnotations
	sectionProperties
	sectionApplicationProperties
	sectionData
	sectionSequence
	sectionValue
	sectionFooter
)

// Message is the sections of a message. Those that are nil or empty are left out.
type Message struct {
	Header                                  *Header
	DeliveryAnnotations, MessageAnnotations Map
	Properties                              *Properties
	ApplicationProperties                   Map
	Body                                    Body
	Footer                                  Map
}

// Body has at most one of its three forms.
type Body struct {
	Data     [][]byte
	Sequence [][]any
	// Value counts if HasValue, since it may be null.
	Value    any
	HasValue bool
}

// Header is the section that says how a message is to be delivered.
type Header struct {
	Durable  bool
	Priority *uint8
	// TTL is in milliseconds.
	TTL           *uint32
	FirstAcquirer bool
	DeliveryCount uint32
}

func (h *Header) layout() (uint64, []any) {
	return sectionHeader, []any{&h.Durable, &h.Priority, &h.TTL, &h.FirstAcquirer, &h.DeliveryCount}
}

// Properties is the section of a message's standard properties.
type Properties struct {
	MessageID                        any
	UserID                           []byte
	To, Subject, ReplyTo             *string
	CorrelationID                    any
	ContentType, ContentEncoding     *Symbol
	AbsoluteExpiryTime, CreationTime *time.Time
	GroupID                          *string
	GroupSequence                    *uint32
	ReplyToGroupID                   *string
}

func (p *Properties) layout() (uint64, []any) {
	return sectionProperties, []any{
		&p.MessageID, &p.UserID, &p.To, &p.Subject, &p.ReplyTo, &p.CorrelationID, &p.ContentType,
		&p.ContentEncoding, &p.AbsoluteExpiryTime, &p.CreationTime, &p.GroupID, &p.GroupSequence, &p.ReplyToGroupID,
	}
}

// DecodeMessage reads a delivery's payload. Its error is an [*Error].
func DecodeMessage(data []byte) (Message, error) {
	var m Message
	d := newDecoder(data, MaxValues)
	for len(d.data) > 0 {
		if section := d.value(); d.err == nil {
			if err := m.set(section); err != nil {
				d.fail(err)
			}
		}
	}
	if b := m.Body; b.HasValue && len(b.Data)+len(b.Sequence) > 0 || len(b.Data) > 0 && len(b.Sequence) > 0 {
		d.fail(errors.New("its body has more than one form"))
	}
	if d.err != nil {
		return Message{}, Errorf(DecodeError, "the message cannot be read: %v", d.err)
	}
	return m, nil
}

func (m *Message) set(section any) error {
	described, _ := section.(Described)
	number, value := numberOf(described.Descriptor), described.Value
	var ok bool
	switch number {
	case sectionHeader:
		ok = m.Header == nil && setComposite(&m.Header, section)
	case sectionProperties:
		ok = m.Properties == nil && setComposite(&m.Properties, section)
	case sectionDeliveryAnnotations:
		ok = setMap(&m.DeliveryAnnotations, value)
	case sectionMessageAnnotations:
		ok = setMap(&m.MessageAnnotations, value)
	case sectionApplicationProperties:
		ok = setMap(&m.ApplicationProperties, value)
	case sectionFooter:
		ok = setMap(&m.Footer, value)
	case sectionData:
		data, isData := value.([]byte)
		m.Body.Data, ok = append(m.Body.Data, data), isData || value == nil
	case sectionSequence:
		list, isList := Items(value)
		m.Body.Sequence, ok = append(m.Body.Sequence, list), isList
	case sectionValue:
		ok = !m.Body.HasValue
		m.Body.Value, m.Body.HasValue = value, true
	default:
		return fmt.Errorf("a %T with the descriptor %.40s is no section", section, fmt.Sprint(described.Descriptor))
	}
	if !ok {
		return fmt.Errorf("its section %s is repeated, or holds a value of the wrong type", kinds[number].name)
	}
	return nil
}

func setMap(section *Map, value any) bool {
	return *section == nil && (value == nil || setField(section, value))
}

// AppendMessage adds a message's encoding to b.
func AppendMessage(b []byte, m *Message) []byte {
	if m.Header != nil {
		b = appendComposite(b, m.Header)
	}
	b = appendMapSection(b, sectionDeliveryAnnotations, m.DeliveryAnnotations)
	b = appendMapSection(b, sectionMessageAnnotations, m.MessageAnnotations)
	if m.Properties != nil {
		b = appendComposite(b, m.Properties)
	}
	b = appendMapSection(b, sectionApplicationProperties, m.ApplicationProperties)
	for _, data := range m.Body.Data {
		b = appendBytes(appendDescriptor(b, sectionData), codeBinary8, data)
	}
	for _, list := range m.Body.Sequence {
		b = Append(appendDescriptor(b, sectionSequence), list)
	}
	if m.Body.HasValue {
		b = Append(appendDescriptor(b, sectionValue), m.Body.Value)
	}
	return appendMapSection(b, sectionFooter, m.Footer)
}

func appendMapSection(b []byte, descriptor uint64, m Map) []byte {
	if len(m) == 0 {
		return b
	}
	return appendMap(append(appendDescriptor(b, descriptor), codeMap32), m)
}
