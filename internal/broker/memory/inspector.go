package memory

import (
	"context"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// Layout implements broker.Inspector.
func (b *Broker) Layout(ctx context.Context) (routing.Layout, error) {
	if err := ctx.Err(); err != nil {
		return routing.Layout{}, err
	}
	b.mu.Lock()
	defer b.unlock()
	return b.layout(), nil
}

func (b *Broker) layout() routing.Layout {
	layout := b.router.Layout()
	layout.Exchanges = slices.DeleteFunc(layout.Exchanges, func(x routing.Exchange) bool { return reserved(x.Name) })
	for _, x := range layout.Exchanges {
		broker.Widen(x.Arguments)
	}
	layout.Queues = b.listQueues(layout.Queues)
	layout.Bindings = b.listBindings(layout.Bindings)
	return layout
}

// Queues implements broker.Inspector. Its figures are exact.
func (b *Broker) Queues(ctx context.Context, prefix string) ([]broker.QueueInfo, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.unlock()
	return b.queueInfos(prefix), nil
}

// Snapshot implements broker.Inspector. Its figures are exact.
func (b *Broker) Snapshot(ctx context.Context) (broker.Snapshot, error) {
	if err := ctx.Err(); err != nil {
		return broker.Snapshot{}, err
	}
	b.mu.Lock()
	defer b.unlock()
	queues, firsts := b.queueInfos(""), b.firstMessages()
	for i := range queues {
		if first := firsts[queues[i].Name]; first.message != nil && b.queues[queues[i].Name].kind == classicQueue {
			queues[i].Oldest = first.Details().Timestamp
		}
	}
	return broker.Snapshot{Layout: b.layout(), Queues: queues}, nil
}

// firstMessages finds, by its queue's name, each message that is first among the ready and the unacked.
func (b *Broker) firstMessages() map[string]entry {
	firsts := map[string]entry{}
	for name, q := range b.queues {
		if q.ready.len() > 0 {
			firsts[name] = *q.ready.head()
		}
	}
	for c := range b.conns {
		for r := range c.readers {
			for i := range r.unsettled.size {
				h := r.unsettled.at(i)
				if first, ok := firsts[r.queue]; h.from != nil && !h.from.queue.deleted && (!ok || h.order < first.order) {
					firsts[r.queue] = h.entry
				}
			}
		}
	}
	return firsts
}

func (b *Broker) queueInfos(prefix string) (infos []broker.QueueInfo) {
	for name, q := range b.queues {
		if q.owner != nil || !strings.HasPrefix(name, prefix) {
			continue
		}
		declared, _ := b.router.Queue(name)
		stats := q.stats()
		infos = append(infos, broker.QueueInfo{
			Queue: q.describe(declared), Ready: stats.Ready + len(q.log.records), Unacked: q.unacked,
			Consumers: len(q.consumers), Bytes: q.ready.bytes + q.unackedBytes,
		})
	}
	slices.SortFunc(infos, func(a, b broker.QueueInfo) int { return strings.Compare(a.Name, b.Name) })
	return infos
}

// Bindings implements broker.Inspector.
func (b *Broker) Bindings(ctx context.Context, queue string) ([]routing.Binding, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.unlock()
	return b.listBindings(b.router.BindingsTo(queue)), nil
}

// Version implements broker.Inspector.
func (b *Broker) Version(ctx context.Context) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	return "offline", nil
}

func (b *Broker) listQueues(all []routing.Queue) (listed []routing.Queue) {
	for _, declared := range all {
		if q := b.queues[declared.Name]; q.owner == nil {
			listed = append(listed, q.describe(declared))
		}
	}
	return listed
}

func (q *queue) describe(declared routing.Queue) routing.Queue {
	declared.Arguments = copyHeaders(declared.Arguments)
	declared.Arguments["x-queue-type"] = q.kind
	broker.Widen(declared.Arguments)
	return declared
}

func (b *Broker) listBindings(all []routing.Binding) (listed []routing.Binding) {
	for _, binding := range all {
		hidden := reserved(binding.Source) || reserved(binding.Destination) ||
			!binding.ToExchange && b.queues[binding.Destination].owner != nil
		if !hidden {
			broker.Widen(binding.Arguments)
			listed = append(listed, binding)
		}
	}
	return listed
}
