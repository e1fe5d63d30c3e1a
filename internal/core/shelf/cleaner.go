package shelf

// logSlack is how many bytes of dead messages a queue's log may have on top of as many as are alive.
const logSlack = 32 << 20

// cleaner picks the messages to publish again. It does no I/O.
//
// A quorum queue can cut its log only before its oldest message, so one that stays keeps all later ones on disk.
type cleaner struct {
	// log has the items in the order in which they were published. Removed ones stay until they reach its head.
	log                 []*Item
	logBytes, liveBytes int64
}

func (c *cleaner) published(it *Item) {
	c.log = append(c.log, it)
	c.logBytes += int64(it.cost)
	c.liveBytes += int64(it.cost)
}

func (c *cleaner) removed(it *Item) {
	c.liveBytes -= int64(it.cost)
	for len(c.log) > 0 && c.log[0].isRemoved {
		c.pop()
	}
}

func (c *cleaner) isDue() bool { return c.logBytes > 2*c.liveBytes+logSlack }

// next returns the oldest item, as published anew, or nil if the log is short enough.
func (c *cleaner) next() *Item {
	for c.isDue() {
		if it := c.pop(); !it.isRemoved {
			c.liveBytes -= int64(it.cost)
			c.published(it)
			return it
		}
	}
	return nil
}

func (c *cleaner) pop() *Item {
	it := c.log[0]
	c.log[0], c.log = nil, c.log[1:]
	c.logBytes -= int64(it.cost)
	return it
}
