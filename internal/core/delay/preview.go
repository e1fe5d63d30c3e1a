package delay

import (
	"context"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/wire"
)

// To look at a message is to take it and give it back. In a delay queue that would hold it up, and after
// a crash leave it behind a later one. So a peek or a scan sees copies, in preview queues from which nothing leads on.
//
// A copy expires only at its queue's head, so each preview queue is for a few levels: a copy
// is gone within about two minutes or eight times its delay, whatever was scheduled before it.
const (
	bottomPreview    = 16
	levelsPerPreview = 3
	// previewMargin keeps a copy for a peek that began before it was due.
	previewMargin = 2 * time.Second
	// previewTimeout bounds the wait for copies, whose messages are safe already.
	previewTimeout = 2 * time.Second
)

// previewFor names the preview queue of a level, by the highest level that it serves.
func previewFor(level int) int {
	return bottomPreview + (max(level-bottomPreview, 0)+levelsPerPreview-1)/levelsPerPreview*levelsPerPreview
}

// Previews lists the preview queues that the chain may have, those of the shortest delays first.
func (c *Chain) Previews(ctx context.Context) (queues []string, err error) {
	for level := BottomLevel; level <= TopLevel; level = previewFor(level) + 1 {
		if exists, err := c.tr.Objects.ExchangeExists(ctx, c.layout.Name(level)); !exists {
			return queues, err
		}
		queues = append(queues, c.layout.previewName(level))
	}
	return queues, nil
}

// preview publishes the copies of messages that are in the chain. Those will arrive in any case, so a failure here is only logged.
func (c *Chain) preview(ctx context.Context, messages []Message) {
	ctx, cancel := context.WithTimeout(ctx, previewTimeout+time.Duration(len(messages))*time.Millisecond)
	defer cancel()
	copies, longest := make([]broker.Message, len(messages)), map[string]time.Duration{}
	for i, m := range messages {
		left := max(time.Until(m.Due), 0)
		queue := c.layout.previewName(topLevelFor(left))
		d := wire.Reopen(&m.Draft.Message)
		d.Postpone(m.leaves) // A peek shows the copy until then, and the message itself afterwards.
		d.Expiration = strconv.FormatInt((left + previewMargin).Milliseconds(), 10)
		copies[i] = d.ForQueue(queue)
		longest[queue] = max(longest[queue], left)
	}
	err := c.tr.Publisher.Deliver(ctx, copies...)
	for queue, delay := range longest {
		if l := c.policies.Of(ctx, queue, policies.MaxAge); l.Known && err == nil {
			err = c.queues.KeepAlive(ctx, queue, l, delay)
		}
	}
	if buserr.IsMissing(err) {
		c.builder.distrustUnlessFresh()
	}
	if err != nil {
		c.tr.Log.Warn("a peek may not show some scheduled messages", "entity", c.layout.Owner, "error", err)
	}
}
