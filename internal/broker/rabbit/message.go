package rabbit

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

const (
	maxShortString = 255
	// maxExpiration is RabbitMQ's limit: ten years, in milliseconds.
	maxExpiration = 315_360_000_000
)

// limits refuses, before any I/O, what would close a connection or a shared channel.
type limits struct {
	frame int
	// body is the broker's limit on a message, or 0 until it has enforced it.
	body atomic.Int64
}

// table is the most that a table may take of the one frame that carries it. The
// rest is for the other fields, and for the headers that the broker adds when
// it dead-letters: a delivery that outgrew a frame would cut off every reader.
func (l *limits) table() int { return l.frame - min(l.frame*3/4, 16<<10) }

func checkName(what, name string) error {
	switch {
	case len(name) > maxShortString:
		return tooLong(what, name)
	case !utf8.ValidString(name):
		return refusef(broker.CodePrecondition, "the %s %q is not valid UTF-8", what, name)
	}
	return nil
}

// checkQueueName also refuses "", which AMQP takes for the queue last declared on the channel.
func checkQueueName(name string) error {
	if name == "" {
		return refusef(broker.CodePrecondition, "the queue name is empty")
	}
	return checkName("queue name", name)
}

func tooLong(what, value string) error {
	return refusef(broker.CodePrecondition, "the %s has %d bytes, and the limit is %d", what, len(value), maxShortString)
}

func (l *limits) arguments(table routing.Table) (amqp.Table, error) {
	var encoder tableEncoder
	arguments, err := encoder.table(table, 0)
	switch {
	case err != nil:
		return nil, refusef(broker.CodePrecondition, "bad argument: %v", err)
	case encoder.size > l.table():
		return nil, refusef(broker.CodePrecondition, "the arguments take %d bytes, and the limit is %d", encoder.size, l.table())
	}
	return arguments, nil
}

func (l *limits) checkBody(m *broker.Message) error {
	if limit := l.body.Load(); limit > 0 && int64(len(m.Body)) > limit {
		return fmt.Errorf("%w: its body has %d bytes, and the limit is %d", broker.ErrTooLarge, len(m.Body), limit)
	}
	return nil
}

// encode converts a message. It may use scratch for the headers, so the result
// holds only until the next call with the same scratch.
func (l *limits) encode(m *broker.Message, scratch amqp.Table) (amqp.Publishing, error) {
	details := m.Details()
	if err := checkProperties(m, &details); err != nil {
		return amqp.Publishing{}, err
	}
	if err := l.checkBody(m); err != nil {
		return amqp.Publishing{}, err
	}
	var headers amqp.Table
	sequence := m.SequenceHeaderValue()
	if len(m.Headers) > 0 {
		var err error
		if headers, err = l.headers(m.Headers); err != nil {
			return amqp.Publishing{}, err
		}
	} else if sequence != "" {
		headers = scratch
	}
	if sequence != "" {
		headers[broker.SequenceHeader] = sequence
	}
	return amqp.Publishing{
		Headers:         headers,
		DeliveryMode:    amqp.Persistent,
		Body:            m.Body,
		MessageId:       m.MessageID,
		CorrelationId:   details.CorrelationID,
		ContentType:     details.ContentType,
		ContentEncoding: details.ContentEncoding,
		ReplyTo:         details.ReplyTo,
		Type:            details.Type,
		AppId:           details.AppID,
		Expiration:      m.Expiration,
		Timestamp:       details.Timestamp,
		Priority:        details.Priority,
	}, nil
}

func (l *limits) headers(table routing.Table) (amqp.Table, error) {
	for _, name := range [...]string{"CC", "BCC"} {
		if value, present := table[name]; present {
			if _, ok := value.([]any); !ok {
				return nil, refusef(broker.CodePrecondition, "the header %s must be an array of routing keys", name)
			}
		}
	}
	var encoder tableEncoder
	headers, err := encoder.table(table, 0)
	switch {
	case err != nil:
		return nil, refusef(broker.CodePrecondition, "bad header: %v", err)
	case encoder.size > l.table():
		return nil, fmt.Errorf("%w: its headers take %d bytes, and the limit is %d", broker.ErrTooLarge, encoder.size, l.table())
	}
	return headers, nil
}

func checkProperties(m *broker.Message, details *broker.Details) error {
	for _, property := range [...]struct{ name, value string }{
		{"message id", m.MessageID},
		{"correlation id", details.CorrelationID},
		{"content type", details.ContentType},
		{"content encoding", details.ContentEncoding},
		{"reply-to address", details.ReplyTo},
		{"message type", details.Type},
		{"application id", details.AppID},
		{"expiration", m.Expiration},
	} {
		if len(property.value) > maxShortString {
			return tooLong(property.name, property.value)
		}
	}
	if m.Expiration != "" {
		if ms, err := strconv.ParseUint(m.Expiration, 10, 64); err != nil || ms > maxExpiration {
			return refusef(broker.CodePrecondition, "the expiration %q is not a number of milliseconds up to ten years", m.Expiration)
		}
	}
	return checkName("routing key", m.Key)
}

func decodeDelivery(d *amqp.Delivery) broker.Delivery {
	sequence, inHeader := broker.ReadSequence(d.Headers, d.MessageId)
	if inHeader {
		delete(d.Headers, broker.SequenceHeader)
	}
	var headers routing.Table
	if len(d.Headers) > 0 {
		headers = decodeTable(d.Headers)
	}
	m := &broker.Message{Key: d.RoutingKey, Sequence: sequence, Headers: headers, Body: d.Body, MessageID: d.MessageId, Expiration: d.Expiration}
	m.SetDetails(broker.Details{
		CorrelationID:   d.CorrelationId,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		ReplyTo:         d.ReplyTo,
		Type:            d.Type,
		AppID:           d.AppId,
		UserID:          d.UserId,
		Timestamp:       d.Timestamp,
		Priority:        d.Priority,
	})
	return broker.Delivery{Message: m, Tag: d.DeliveryTag, Redelivered: d.Redelivered}
}
