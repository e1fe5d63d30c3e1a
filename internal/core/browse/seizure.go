package browse

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

const (
	// A backlog is taken whole within these bounds, or the last if the size of its messages is unknown.
	maxSeized, maxSeizedBytes, maxSeizedBlindly = 20_000, 64 << 20, 1000
	// maxSeizedUnwatched is the bound for a queue with no consumer, whose receiver may be between two calls.
	maxSeizedUnwatched = 200
	// oneReceiversConsumers is as many as a quorum queue may count for one receiver. Several receivers have no order to keep.
	oneReceiversConsumers = 4
)

// seizure is a Cursor's hold on a whole backlog: see [Browser.KeepConsumersOrder].
type seizure struct {
	// backlog is how many messages there were, and head the sequence number of the first.
	backlog uint64
	head    int64
}

// belongsAhead is told of each delivery in turn. It picks out those that a receiver had prefetched, and has given back meanwhile.
func (s *seizure) belongsAhead(d broker.Delivery) bool {
	if d.Tag == 1 {
		s.head = wire.Sequence(d.Message)
	}
	return d.Tag > s.backlog && d.Redelivered && wire.Sequence(d.Message) < s.head
}

// maySeize reports whether a queue has an order to keep, and a backlog that can be taken whole.
func (q *Queues) maySeize(ctx context.Context, queue string, stats broker.QueueStats) bool {
	_, isDead := naming.ParseDeadLetterQueue(queue)
	if stats.Ready == 0 || stats.Ready > maxSeized || stats.Consumers > oneReceiversConsumers ||
		stats.Consumers == 0 && (isDead || stats.Ready > maxSeizedUnwatched) || !q.forgivesHandOver(ctx, queue) {
		return false
	}
	size, _ := q.largest.Get(queue)
	if size == 0 {
		infos, _ := q.tr.Inspector.Queues(ctx, queue) // Without them, the size is unknown.
		for _, info := range infos {
			if counted := info.Ready + info.Unacked; info.Name == queue && counted > 0 {
				size = int(info.Bytes / int64(counted))
			}
		}
	}
	return size*stats.Ready <= maxSeizedBytes && (size > 0 || stats.Ready <= maxSeizedBlindly)
}

// forgivesHandOver reports whether a queue is sure to keep messages whose channel closes.
// From RabbitMQ 4.3 that counts towards a delivery limit, while the returns by which one is measured do not.
func (q *Queues) forgivesHandOver(ctx context.Context, queue string) bool {
	conn := q.tr.Conns.Control.Current()
	canTell := conn != nil && !conn.Version().AtLeast(broker.Version{4, 3}) || q.limits.policies.Of(ctx, queue, policies.MaxAge).Known
	return canTell && !q.HasDeliveryLimit(ctx, queue)
}
