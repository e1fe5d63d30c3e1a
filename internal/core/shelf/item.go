package shelf

import (
	"cmp"

	"github.com/relbus/relbus/internal/broker"
)

// Item stands for one message on a Shelf. The Shelf's mutex guards its fields.
type Item struct {
	// key is in a header of the message, and tells which Item a delivery belongs to.
	key int64
	// held is zero while the message is on its way here.
	held hold
	// message is there while it is cached or pinned.
	message *broker.Message
	cost    int32
	// pins counts those who need the message, and awaited the deliveries of it that are to come.
	pins, awaited       int16
	isCached, isRemoved bool
}

// Size is about how much memory the message takes.
func (it *Item) Size() int { return int(it.cost) }

// Compare orders items by when they were put on the shelf.
func (it *Item) Compare(other *Item) int { return cmp.Compare(it.key, other.key) }

// hold is an unacked delivery.
type hold struct {
	channel *channel
	tag     uint64
}

// channel has one consumer on the shelf's queue.
type channel struct {
	reader broker.Reader
	// hasAcks says that it has acked since the last Flush.
	hasAcks bool
}
