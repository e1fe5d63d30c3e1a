package memory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// message is a published message. Queues share it, so it never changes.
type message struct {
	broker.Message
	exchange string
	ttl      time.Duration
	*rarities
}

// rarities is what few messages have. The others share noRarities, and so stay small.
type rarities struct {
	cc, bcc []any // the keys besides Key by which it is routed

	// The rest is for dead letters.
	deaths   []any // the records of the "x-death" header
	rekeyed  bool  // by a dead-letter routing key, which ends the effect of cc and bcc
	failures int64 // rejections and lost connections in earlier queues; before 4.3, only quorum queues count them
}

var noRarities = &rarities{}

// accept fills m with what RabbitMQ would keep of published, or says why it would refuse it.
func (m *message) accept(exchange string, published *broker.Message) error {
	if len(published.Body) > maxBody {
		return fmt.Errorf("%w: its body has %d bytes and the limit is %d", broker.ErrTooLarge, len(published.Body), maxBody)
	}
	m.Message, m.exchange, m.ttl, m.rarities = *published, exchange, unlimited, noRarities
	details := m.Details()
	if max(len(m.MessageID), len(m.Expiration), len(details.CorrelationID), len(details.ContentType),
		len(details.ContentEncoding), len(details.ReplyTo), len(details.Type), len(details.AppID)) > maxShortString {
		return refuse(broker.CodePrecondition, "a property is longer than %d bytes", maxShortString)
	}
	if err := checkName("routing key", m.Key); err != nil {
		return err
	}
	if m.Optional != nil {
		if details.UserID = ""; !details.Timestamp.IsZero() {
			details.Timestamp = time.Unix(details.Timestamp.Unix(), 0)
		}
		m.SetDetails(details)
	}
	if m.Expiration != "" {
		ms, err := strconv.ParseUint(m.Expiration, 10, 64)
		if err != nil || ms > maxTTLMillis {
			return refuse(broker.CodePrecondition, "invalid expiration %q: it must be 0 to %d milliseconds", m.Expiration, int64(maxTTLMillis))
		}
		m.ttl = time.Duration(ms) * time.Millisecond
	}
	if len(m.Headers) == 0 {
		m.Headers = nil
		return nil
	}
	return m.acceptHeaders()
}

func (m *message) acceptHeaders() error {
	size, err := wireSize(m.Headers, 0)
	if err != nil {
		return err
	}
	if size > maxTable {
		return fmt.Errorf("%w: its headers take %d bytes and the limit is %d", broker.ErrTooLarge, size, maxTable)
	}
	cc, ccErr := extraKeys(m.Headers, "CC")
	bcc, bccErr := extraKeys(m.Headers, "BCC")
	if err := cmp.Or(ccErr, bccErr); err != nil {
		return err
	}
	if cc != nil || bcc != nil {
		m.rarities = &rarities{cc: cc, bcc: bcc}
	}
	if m.bcc != nil {
		m.dropHeader("BCC")
	}
	sequence, inHeader := broker.ReadSequence(m.Headers, m.MessageID)
	if inHeader {
		m.dropHeader(broker.SequenceHeader)
	}
	m.Sequence = cmp.Or(m.Sequence, sequence)
	return nil
}

func (m *message) dropHeader(name string) {
	m.Headers = maps.Clone(m.Headers)
	if delete(m.Headers, name); len(m.Headers) == 0 {
		m.Headers = nil
	}
}

// extraKeys returns the strings in a CC or BCC header. It is nil only if the header is absent.
func extraKeys(headers routing.Table, name string) ([]any, error) {
	value, given := headers[name]
	if !given {
		return nil, nil
	}
	items, ok := value.([]any)
	if !ok {
		return nil, refuse(broker.CodePrecondition, "invalid %s header: it must be an array, not %T", name, value)
	}
	keys := make([]any, 0, len(items))
	for _, item := range items {
		if _, ok := item.(string); ok {
			keys = append(keys, item)
		}
	}
	return keys, nil
}

// routingHeaders is the table that exchanges see.
func (m *message) routingHeaders(withSequence bool) routing.Table {
	var sequence string
	if withSequence {
		sequence = m.SequenceHeaderValue()
	}
	staleCC, liveBCC := m.cc != nil && m.rekeyed, m.bcc != nil && !m.rekeyed
	if sequence == "" && !staleCC && !liveBCC {
		return m.Headers
	}
	headers := copyHeaders(m.Headers)
	if sequence != "" {
		headers[broker.SequenceHeader] = sequence
	}
	if staleCC {
		headers["CC"] = []any{}
	}
	if liveBCC {
		headers["BCC"] = m.bcc
	}
	return headers
}

// publicKeys lists the message's routing keys, less one for each that was in its BCC header.
func (m *message) publicKeys() []any {
	keys := []any{m.Key}
	if !m.rekeyed {
		keys = slices.Concat(keys, m.cc, m.bcc)
	}
	for _, secret := range m.bcc {
		if i := slices.Index(keys, secret); i >= 0 {
			keys = slices.Delete(keys, i, i+1)
		}
	}
	return keys
}

// copyHeaders returns a table that may be written to.
func copyHeaders(headers routing.Table) routing.Table {
	if headers == nil {
		return routing.Table{}
	}
	return maps.Clone(headers)
}
