package rabbit

import (
	"context"
	"fmt"
	"net/url"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/management"
)

// fewQueues is how many queues it is cheaper to ask one by one than to have the broker ask all.
const fewQueues = 32

// totalsQuery goes past the API's statistics, so it works with the metrics collector off. A classic
// queue answers for this moment, and a quorum queue for its last tick. It counts as no use of a queue.
func totalsQuery() url.Values {
	return url.Values{"columns": {totalColumns}, "disable_stats": {"true"}, "enable_queue_totals": {"true"}}
}

// BareQueues lists every queue with no figures, which costs the broker a fraction of a listing with them.
func (in *inspector) BareQueues(ctx context.Context) ([]broker.QueueInfo, error) {
	var rows []queueRow
	err := in.api.Get(ctx, url.Values{"columns": {queueColumns + ",state"}, "disable_stats": {"true"}}, &rows, "queues", in.vhost)
	return infosOf(rows), in.explain(err)
}

// Totals gives the message counts of those of the named queues that exist. Their
// consumers and bytes are unknown.
func (in *inspector) Totals(ctx context.Context, names []string) (map[string]broker.QueueInfo, error) {
	totals := map[string]broker.QueueInfo{}
	if len(names) > fewQueues {
		var rows []queueRow
		if err := in.api.Get(ctx, totalsQuery(), &rows, "queues", in.vhost); err != nil {
			return nil, in.explain(err)
		}
		for _, row := range rows {
			totals[row.Name] = row.info()
		}
	}
	for _, name := range names {
		if _, listed := totals[name]; listed { // The list silently leaves out queues that are slow to answer.
			continue
		}
		var row queueRow
		if err := in.api.Get(ctx, totalsQuery(), &row, "queues", in.vhost, name); err == nil {
			totals[name] = row.info()
		} else if !management.IsNotFound(err) {
			return nil, fmt.Errorf("reading the totals of queue %q: %w", name, err)
		}
	}
	return totals, nil
}
