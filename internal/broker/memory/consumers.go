package memory

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
)

// Consumers implements broker.ConsumerLister.
func (b *Broker) Consumers(ctx context.Context, queues []string) ([]broker.ConsumerInfo, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.unlock()
	var infos []broker.ConsumerInfo
	for _, name := range queues {
		if q := b.queues[name]; q != nil {
			for i, c := range q.consumers {
				infos = append(infos, broker.ConsumerInfo{Queue: name, Connection: c.reader.conn.name, Prefetch: c.prefetch, Standby: q.singleActive && i > 0})
			}
		}
	}
	return infos, nil
}
