package rabbit

import (
	"context"
	"net/url"
)

// Unacked goes past the API's statistics, so a classic queue answers for this moment.
func (in *inspector) Unacked(ctx context.Context) (map[string]int, error) {
	query := url.Values{"columns": {"name,messages_unacknowledged"}, "disable_stats": {"true"}, "enable_queue_totals": {"true"}}
	var rows []queueRow
	if err := in.api.Get(ctx, query, &rows, "queues", in.vhost); err != nil {
		return nil, in.explain(err)
	}
	unacked := make(map[string]int, len(rows))
	for _, row := range rows {
		unacked[row.Name] = row.Unacked
	}
	return unacked, nil
}
