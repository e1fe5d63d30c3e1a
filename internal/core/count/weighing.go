package count

import (
	"context"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Weighing is what one look at all the queues of some entities has found.
type Weighing struct {
	// Holdings has one for each entity.
	Holdings []Holdings

	inspector broker.Inspector
	// listed has the queues, unless there is no management API.
	listed []*broker.QueueInfo
}

// MayStrand reports whether a quorum queue's expired messages may lead nowhere, in which case
// it keeps them where AMQP does not count them. It costs a request for each dead-letter exchange.
func (w Weighing) MayStrand(ctx context.Context) bool {
	exists, deadExchanges := map[string]bool{}, map[string]bool{}
	for _, queue := range w.listed {
		exists[queue.Name] = true
	}
	for _, queue := range w.listed {
		if !storage.IsQuorum(queue.Queue) || queue.Arguments["x-dead-letter-strategy"] != "at-least-once" {
			continue
		}
		h, _ := naming.ParseHelper(queue.Name)
		if h.Role != naming.RoleSchedule && h.Role != naming.RoleRetry {
			exchange, _ := queue.Arguments["x-dead-letter-exchange"].(string)
			deadExchanges[exchange] = true
		} else if h.Role == naming.RoleRetry && !exists[h.Owner] {
			return true
		}
	}
	deadEnds, err := syncx.Filter(ctx, slices.Collect(maps.Keys(deadExchanges)), w.isDeadEnd)
	return len(deadEnds) > 0 || err != nil
}

func (w Weighing) isDeadEnd(ctx context.Context, deadExchange string) (bool, error) {
	owner, ok := naming.ParseDeadLetterExchange(deadExchange)
	if !ok {
		return true, nil
	}
	bindings, err := w.inspector.Bindings(ctx, naming.DeadLetterQueue(owner))
	return !slices.ContainsFunc(bindings, func(b routing.Binding) bool { return b.Source == deadExchange }), err
}
