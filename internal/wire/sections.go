package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
)

// The keys of a message's extras, and of a body that is JSON. They are a stored format.
const (
	extraBody                = "body" // Says that the body is JSON.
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
	extraExact               = "exact"
	// byNumberSuffix, after the key of a section of annotations, is for those whose keys are integers.
	byNumberSuffix = "ByNumber"

	bodyData, bodySequence, bodyValue, bodyExact = "data", "sequence", "value", "exact"
)

// The annotations of the service bus. A sender sets the first two. The lock token is a delivery annotation.
const (
	AnnotationPartitionKey     = "x-opt-partition-key"
	AnnotationScheduled        = "x-opt-scheduled-enqueue-time"
	AnnotationSequence         = "x-opt-sequence-number"
	AnnotationEnqueued         = "x-opt-enqueued-time"
	AnnotationLockedUntil      = "x-opt-locked-until"
	AnnotationLockToken        = "x-opt-lock-token"
	AnnotationState            = "x-opt-message-state"
	AnnotationDeadLetterSource = "x-opt-deadletter-source"
)

// Sections is what an AMQP 1.0 message has beyond a [Message].
type Sections struct {
	// Body is nil if the body is one data section, which the Message has.
	Body                                            *Body
	DeliveryAnnotations, MessageAnnotations, Footer map[any]any
	Priority                                        *uint8
	FirstAcquirer                                   bool
	// MessageID and CorrelationID are nil, or ids that are no strings. The Message has their text.
	MessageID, CorrelationID         any
	ContentEncoding                  string
	AbsoluteExpiryTime, CreationTime *time.Time
	GroupSequence                    *uint32
	UserID                           []byte
	// Exact is nil, or an AMQP 1.0 message with those properties and annotations whose types the Go values do not keep.
	Exact []byte
}

// Body is a body that is stored as JSON. It has one form at most.
type Body struct {
	Data     [][]byte
	Sequence [][]any
	Value    any
	// Exact is nil, or an AMQP 1.0 message with this body alone, if the Go values do not keep its types or its order.
	Exact []byte
}

// Encode is [Encode] for a message with these sections. Their ids may also be strings.
func (s *Sections) Encode(m Message) (broker.Message, error) {
	extras := map[string]any{}
	if err := errors.Join(
		s.Body.encode(&m, extras), s.encodeAnnotations(&m, extras),
		encodeID(&m.MessageID, s.MessageID, extras, extraMessageID),
		encodeID(&m.CorrelationID, s.CorrelationID, extras, extraCorrelationID),
	); err != nil {
		return broker.Message{}, err
	}
	setExtra(extras, extraPriority, s.Priority)
	setExtra(extras, extraExpiry, s.AbsoluteExpiryTime)
	setExtra(extras, extraCreation, s.CreationTime)
	setExtra(extras, extraGroupSequence, s.GroupSequence)
	if s.FirstAcquirer {
		extras[extraFirstAcquirer] = true
	}
	if s.UserID != nil {
		extras[extraUserID] = s.UserID
	}
	if s.Exact != nil {
		extras[extraExact] = s.Exact
	}
	if len(s.ContentEncoding) > maxShortString {
		return broker.Message{}, fmt.Errorf("ContentEncoding is over %d bytes: shorten it", maxShortString)
	}
	encoded, err := Encode(&m)
	if err != nil {
		return broker.Message{}, err
	}
	d := Draft{encoded}
	if details := d.Details(); s.ContentEncoding != "" {
		details.ContentEncoding = s.ContentEncoding
		d.SetDetails(details)
	}
	err = d.SetExtras(extras)
	return d.Message, err
}

func (b *Body) encode(m *Message, extras map[string]any) (err error) {
	if b == nil {
		return nil
	}
	forms := typed.Map{}
	if len(b.Data) > 0 {
		forms[bodyData] = toList(b.Data)
	}
	if len(b.Sequence) > 0 {
		forms[bodySequence] = toList(b.Sequence)
	}
	if b.Value != nil {
		forms[bodyValue] = b.Value
	}
	if len(forms) > 1 {
		return errors.New("a body is Data, a Sequence or a Value: set one")
	}
	if b.Exact != nil {
		forms[bodyExact] = b.Exact
	}
	if len(b.Data) == 1 {
		m.Body = b.Data[0]
	} else if len(forms) > 0 {
		extras[extraBody] = "json"
		m.Body, err = json.Marshal(forms)
	}
	return err
}

func (s *Sections) encodeAnnotations(m *Message, extras map[string]any) error {
	for i, section := range s.annotations() {
		byName, byNumber := map[string]any{}, map[any]any{}
		for key, value := range *section {
			switch key := key.(type) {
			case string:
				byName[key] = value
			case amqp.Symbol:
				byName[string(key)] = value
			case int, int64, uint64:
				byNumber[key] = value
			default:
				return fmt.Errorf("%s has a key of type %T: use strings or 64-bit integers", annotationKeys[i], key)
			}
		}
		if section == &s.MessageAnnotations {
			if err := readAnnotations(m, byName); err != nil {
				return err
			}
		}
		// A received message that is sent again has these, which say nothing of the new one.
		for _, name := range [...]string{
			AnnotationSequence, AnnotationEnqueued, AnnotationLockedUntil, AnnotationLockToken, AnnotationState, AnnotationDeadLetterSource,
		} {
			delete(byName, name)
		}
		if len(byName) > 0 {
			extras[annotationKeys[i]] = byName
		}
		if len(byNumber) > 0 {
			extras[annotationKeys[i]+byNumberSuffix] = byNumber
		}
	}
	return nil
}

// readAnnotations sets the fields of m that a sender gives as message annotations.
func readAnnotations(m *Message, annotations map[string]any) error {
	switch key := typed.Indirect(annotations[AnnotationPartitionKey]).(type) {
	case nil:
	case string:
		m.PartitionKey = new(key)
	default:
		return fmt.Errorf("the annotation %s is a %T: use a string", AnnotationPartitionKey, key)
	}
	switch at := typed.Indirect(annotations[AnnotationScheduled]).(type) {
	case nil:
	case time.Time:
		m.ScheduledEnqueueTime = new(at)
	default:
		return fmt.Errorf("the annotation %s is a %T: use a time.Time", AnnotationScheduled, at)
	}
	return nil
}

var annotationKeys = [...]string{extraDeliveryAnnotations, extraMessageAnnotations, extraFooter}

// annotations points to the sections that annotationKeys names.
func (s *Sections) annotations() [len(annotationKeys)]*map[any]any {
	return [...]*map[any]any{&s.DeliveryAnnotations, &s.MessageAnnotations, &s.Footer}
}

// encodeID gives an id a text form, and keeps its type among the extras.
func encodeID(text **string, id any, extras map[string]any, name string) error {
	switch id := typed.Indirect(id).(type) {
	case nil:
		return nil
	case string:
		*text = new(id)
		return nil
	case uint64:
		*text = new(fmt.Sprint(id))
	case []byte, [16]byte:
		*text = new(fmt.Sprintf("%x", id))
	case amqp.UUID:
		*text = new(id.String())
	default:
		return fmt.Errorf("%s is a %T: use a string, uint64, UUID or []byte", name, id)
	}
	extras[name] = id
	return nil
}

// SectionsOf undoes [Sections.Encode], and reads a foreign message's properties as their nearest kin. The result shares nothing with m.
func SectionsOf(m *broker.Message) (s Sections) {
	details := m.Details()
	s.ContentEncoding = details.ContentEncoding
	if details.Priority != 0 {
		s.Priority = new(details.Priority)
	}
	if details.UserID != "" {
		s.UserID = []byte(details.UserID)
	}
	if !details.Timestamp.IsZero() {
		s.CreationTime = new(details.Timestamp)
	}
	extras := Extras(m)
	if extras == nil {
		return s
	}
	var forms typed.Map
	if extras[extraBody] != nil && json.Unmarshal(m.Body, &forms) == nil {
		s.Body = &Body{Data: fromList[[]byte](forms[bodyData]), Sequence: fromList[[]any](forms[bodySequence]), Value: forms[bodyValue]}
		s.Body.Exact, _ = forms[bodyExact].([]byte)
	}
	for i, section := range s.annotations() {
		*section, _ = extras[annotationKeys[i]+byNumberSuffix].(map[any]any)
		if table, ok := extras[annotationKeys[i]].(map[string]any); ok {
			if *section == nil {
				*section = make(map[any]any, len(table))
			}
			for key, value := range table {
				(*section)[key] = value
			}
		}
	}
	s.Priority, s.GroupSequence = getExtra[uint8](extras, extraPriority), getExtra[uint32](extras, extraGroupSequence)
	s.AbsoluteExpiryTime, s.CreationTime = getExtra[time.Time](extras, extraExpiry), getExtra[time.Time](extras, extraCreation)
	s.MessageID, s.CorrelationID = extras[extraMessageID], extras[extraCorrelationID]
	s.FirstAcquirer, _ = extras[extraFirstAcquirer].(bool)
	s.UserID, _ = extras[extraUserID].([]byte)
	s.Exact, _ = extras[extraExact].([]byte)
	return s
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
