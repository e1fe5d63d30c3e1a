package manage

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Consumers lists the connections that take an entity's messages or dead letters. It needs the management API.
func Consumers(ctx context.Context, conn ops.Conn, d mapping.Definition) ([]view.Consumer, error) {
	dead := names.DeadQueue(d.Ref)
	infos, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) ([]broker.ConsumerInfo, error) {
		lister, ok := bus.Transport.Inspector.(broker.ConsumerLister)
		if !ok {
			return nil, errors.ErrUnsupported
		}
		infos, err := lister.Consumers(ctx, append(names.Partitions(d), d.Queue(), dead))
		return infos, bus.Transport.Explain("listing consumers", err)
	})
	byClient := map[view.Consumer]view.Consumer{}
	for _, info := range infos {
		client := view.Consumer{Connection: info.Connection, User: info.User, Address: info.Address, Of: "messages"}
		if info.Queue == dead {
			client.Of = "dead letters"
		} else if d.Settings.RequiresSession {
			client.Of = "sessions"
		}
		sum, seen := byClient[client]
		if !seen {
			sum = client
			sum.Standby = true
		}
		sum.Count, sum.Prefetch, sum.Standby = sum.Count+1, sum.Prefetch+info.Prefetch, sum.Standby && info.Standby
		byClient[client] = sum
	}
	return slices.SortedFunc(maps.Values(byClient), func(a, b view.Consumer) int {
		return cmp.Or(cmp.Compare(b.Of, a.Of), cmp.Compare(a.Connection, b.Connection), cmp.Compare(a.Address, b.Address))
	}), err
}
