package broker

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"

	"github.com/google/uuid"

	"github.com/relbus/relbus/routing"
)

// Message.Sequence travels inside the message id if AppendID made that for it, and
// otherwise in a header. Having any header costs RabbitMQ a tenth more per message.

// SequenceHeader holds decimal text, because some clients refuse a message with any other kind of header.
const SequenceHeader = "relbus-sequence"

// idMark tells our ids from other UUIDs of version 8.
var idMark = [3]byte{'r', 'l', 'b'}

// IDLength is the length of an id from AppendID.
const IDLength = 36

// AppendID appends a new UUID of version 8 that has a sequence number in it.
func AppendID(text []byte, sequence int64) []byte {
	var id uuid.UUID
	n := uint64(sequence) //nolint:gosec // Its bits are what matters.
	binary.BigEndian.PutUint64(id[:], n&^0xffff|0x8000|n>>4&0x0fff)
	id[8] = 0x80 | byte(n&0x0f)
	copy(id[9:], idMark[:])
	binary.BigEndian.PutUint32(id[12:], rand.Uint32()) //nolint:gosec // An id is unique, not secret.
	text = hex.AppendEncode(text, id[:4])
	for _, group := range [...][]byte{id[4:6], id[6:8], id[8:10], id[10:]} {
		text = hex.AppendEncode(append(text, '-'), group)
	}
	return text
}

// sequenceIn undoes AppendID, and returns 0 for any other id.
func sequenceIn(messageID string) int64 {
	const versionAt = 14
	if len(messageID) != IDLength || messageID[versionAt] != '8' {
		return 0
	}
	id, err := uuid.Parse(messageID)
	if err != nil || id[8]&0xf0 != 0x80 || [3]byte(id[9:]) != idMark {
		return 0
	}
	high := binary.BigEndian.Uint64(id[:])
	return max(0, int64(high&^0xffff|high&0x0fff<<4|uint64(id[8]&0x0f))) //nolint:gosec // As in AppendID.
}

// SequenceHeaderValue returns what m needs in SequenceHeader, or "" if it needs none.
func (m *Message) SequenceHeaderValue() string {
	if m.Sequence == 0 || m.Sequence == sequenceIn(m.MessageID) {
		return ""
	}
	return strconv.FormatInt(m.Sequence, 10)
}

// ReadSequence finds the sequence number of an AMQP message, or 0, and says whether it is in SequenceHeader.
func ReadSequence(headers routing.Table, messageID string) (sequence int64, inHeader bool) {
	if text, ok := headers[SequenceHeader].(string); ok {
		if sequence, err := strconv.ParseInt(text, 10, 64); err == nil && sequence != 0 {
			return sequence, true
		}
	}
	return sequenceIn(messageID), false
}
