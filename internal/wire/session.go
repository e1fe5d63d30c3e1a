package wire

import (
	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
)

const (
	// shelfKeyHeader tells the holder of a queue which of its messages has come.
	shelfKeyHeader = prefix + "key"
	// removedHeader marks the record that says that a session has no state.
	removedHeader = prefix + "removed"
)

// SetShelfKey gives the message the number that the holder of its queue knows it by.
func (d *Draft) SetShelfKey(key int64) { d.set(shelfKeyHeader, key) }

// ShelfKey undoes SetShelfKey, or is 0.
func ShelfKey(m *broker.Message) int64 {
	key, _ := integer.Of(m.Headers[shelfKeyHeader])
	return key
}

// StateRecord drafts the message that stores a session's state, or with nil that it has none. Of two, the one with the higher position holds.
func StateRecord(sessionID string, state []byte, position int64) *Draft {
	d := &Draft{broker.Message{Sequence: position, Body: state}}
	d.set(fieldHeaders[filter.SessionID], sessionID)
	if d.SetPosition(position); state == nil {
		d.set(removedHeader, true)
	}
	return d
}

// IsRemoval reports whether a StateRecord says that there is no state.
func IsRemoval(m *broker.Message) bool { return m.Headers[removedHeader] != nil }
