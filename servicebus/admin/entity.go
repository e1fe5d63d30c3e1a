package admin

import (
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/mapping"
)

// This file has what queues, topics and subscriptions do alike.

// create returns the properties as they are read back.
func (c *Client) create(ctx context.Context, d mapping.Definition, p properties) (properties, error) {
	return call(ctx, c, request{http.MethodPut, d.Ref}, func(ctx context.Context, bus *core.Bus) (properties, error) {
		settings, err := p.applyTo(mapping.Settings{})
		if err != nil {
			return properties{}, refused(d.Ref, err)
		}
		d.Settings = settings
		return propertiesOf(settings), bus.Entities.Create(ctx, d)
	})
}

// edit changes an entity, with no other client's change in between.
func (c *Client) edit(ctx context.Context, method string, ref mapping.Ref, change func(*mapping.Definition) error) (mapping.Definition, error) {
	return call(ctx, c, request{method, ref}, func(ctx context.Context, bus *core.Bus) (mapping.Definition, error) {
		return bus.Entities.Update(ctx, ref, change)
	})
}

func (c *Client) delete(ctx context.Context, ref mapping.Ref) error {
	_, err := call(ctx, c, request{http.MethodDelete, ref}, func(ctx context.Context, bus *core.Bus) (struct{}, error) {
		return struct{}{}, bus.Entities.Delete(ctx, ref)
	})
	return err
}

// view turns entities into one item each.
type view[T any] func(context.Context, *core.Bus, []catalog.Entity) ([]T, error)

// each is a view that asks the broker nothing more.
func each[T any](item func(catalog.Entity) T) view[T] {
	return func(_ context.Context, _ *core.Bus, entities []catalog.Entity) ([]T, error) {
		items := make([]T, len(entities))
		for i, e := range entities {
			items[i] = item(e)
		}
		return items, nil
	}
}

// counted is a view with the entities' statistics.
func counted[T any](item func(catalog.Entity, count.Counts) T) view[T] {
	return func(ctx context.Context, bus *core.Bus, entities []catalog.Entity) ([]T, error) {
		counts, err := bus.Counter.Counts(ctx, entities, true)
		items := make([]T, len(counts))
		for i := range counts {
			if err := counts[i].Require(entities[i].Ref, count.Ready|count.Deferred|count.Scheduled|count.Dead); err != nil {
				return nil, err
			}
			items[i] = item(entities[i], counts[i])
		}
		return items, err
	}
}

// get returns nil for an entity that does not exist.
func get[T any](ctx context.Context, c *Client, ref mapping.Ref, show view[T]) (*T, error) {
	return call(ctx, c, request{ref: ref}, func(ctx context.Context, bus *core.Bus) (*T, error) {
		e, err := bus.Entities.Describe(ctx, ref)
		if buserr.HasCode(err, buserr.CodeNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		items, err := show(ctx, bus, []catalog.Entity{e})
		if err != nil {
			return nil, err
		}
		return &items[0], nil
	})
}

// scope is what a pager lists: the entities of one kind, and of one topic if they are subscriptions.
type scope struct {
	kind  mapping.Kind
	topic string
}

func (s scope) list(ctx context.Context, bus *core.Bus) ([]catalog.Entity, error) {
	if s.kind == mapping.KindSubscription {
		if _, err := bus.Entities.Describe(ctx, mapping.TopicRef(s.topic)); err != nil {
			return nil, err
		}
	}
	entities, _, err := bus.Entities.List(ctx)
	return slices.DeleteFunc(entities, func(e catalog.Entity) bool { return e.Kind != s.kind || e.Topic != s.topic }), err
}

// active counts as the service bus does: locked and deferred messages too.
func active(counts count.Counts) int { return counts.Ready + counts.Locked + counts.Deferred }

func total(counts count.Counts) int64 {
	return int64(active(counts)) + int64(counts.Scheduled) + int64(counts.Dead)
}

// accessedAt is the latest use that can be known: RabbitMQ records none, but shows the receivers that are there now.
func accessedAt(e catalog.Entity, counts count.Counts) time.Time {
	if counts.Consumers+counts.Locked > 0 {
		return time.Now().UTC()
	}
	return e.UpdatedAt
}

// unknownSize stands for a size that the broker does not tell.
const unknownSize = -1

func size(counts count.Counts) int64 {
	if !counts.Knows(count.Bytes) {
		return unknownSize
	}
	return counts.Bytes
}

func clamp(n int) int32 { return int32(min(n, math.MaxInt32)) }
