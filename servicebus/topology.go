package servicebus

import (
	"context"
	"errors"

	"github.com/relbus/relbus/mapping"
)

type (
	// Topology is a set of entities. A subscription implies its topic.
	Topology = mapping.Topology
	// Entity is a [Topic], [Subscription], [FilteredSubscription] or [Queue].
	Entity = mapping.Entity
	// Topic copies each message to the subscriptions that select it.
	Topic = mapping.Topic
	// Subscription receives every message of its topic.
	Subscription = mapping.Subscription
	// FilteredSubscription receives the messages of its topic whose Subject is its Value, or that match its Rules.
	FilteredSubscription = mapping.FilteredSubscription
	// Queue gives each message to one of its receivers.
	Queue = mapping.Queue
	// Settings are an entity's options, such as its lock duration.
	Settings = mapping.Settings
)

// EnsureOptions configures [Client.Ensure].
type EnsureOptions struct {
	// Helpers also declares the queues that schedules, deferral, duplicate
	// detection and retries of up to an hour would declare at first use, for
	// users who may not configure. That is about 50 more for each entity.
	Helpers bool
	// OnlyMissing leaves the settings and filters of the entities that exist as they
	// are, so that a program's start does not undo what an operator has changed.
	OnlyMissing bool
}

// Ensure creates the entities that are missing, and gives all of them the
// settings and filters that they have in topology. It leaves other entities
// alone, keeps every message, and attaches to queues that exist with other
// arguments. Any number of processes may call it at once.
func (c *Client) Ensure(ctx context.Context, topology Topology, options *EnsureOptions) error {
	o := orZero(options)
	if o.OnlyMissing {
		return c.bus.Entities.EnsureMissing(ctx, topology, o.Helpers)
	}
	return c.bus.Entities.Ensure(ctx, topology, o.Helpers)
}

// Delete removes an entity with its messages, and a topic with its
// subscriptions. Only its names count. One that does not exist is [CodeNotFound].
func (c *Client) Delete(ctx context.Context, entity Entity) error {
	if entity == nil {
		return errors.New("the entity to delete is nil")
	}
	return c.bus.Entities.Delete(ctx, entity.Definition().Ref)
}
