package mailbox

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
)

// chunkSize keeps each message of a large frame well within any broker's limit.
const chunkSize = 256 << 10

// split addresses a frame's bytes as AMQP messages. If they take several, each has as its id the frame's, its index and their number.
func split(data []byte, to string) (messages []broker.Message) {
	if len(data) <= chunkSize {
		return []broker.Message{{Key: to, Body: data}}
	}
	id, count := rand.Text(), (len(data)+chunkSize-1)/chunkSize
	for chunk := range slices.Chunk(data, chunkSize) {
		messages = append(messages, broker.Message{Key: to, Body: chunk, MessageID: fmt.Sprint(id, " ", len(messages), " ", count)})
	}
	return messages
}

// joiner undoes split. It has the chunks of the frames that are on their way, by id.
type joiner map[string][][]byte

// add returns the frame that m completes, or nil. A chunk that comes twice is ignored, and one that is missing loses its frame.
func (j joiner) add(m *broker.Message) []byte {
	if m.MessageID == "" {
		return m.Body
	}
	var (
		id           string
		index, count int
	)
	if _, err := fmt.Sscan(m.MessageID, &id, &index, &count); err != nil || index < len(j[id]) {
		return nil
	}
	chunks := append(j[id], m.Body) //nolint:gocritic // It is stored again below, unless the frame is over.
	switch delete(j, id); {
	case index != len(chunks)-1:
	case len(chunks) == count:
		return bytes.Join(chunks, nil)
	default:
		j[id] = chunks
	}
	return nil
}
