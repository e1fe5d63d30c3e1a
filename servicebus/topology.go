package servicebus

import (
	"context"

	"github.com/relbus/relbus/internal/core/buserr"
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
	// Activate makes the entities that have no Status in topology active. Without it, one that was disabled stays so.
	Activate bool
}

// Ensure creates the entities that are missing, and gives all of them the
// settings and filters that they have in topology. One with no Status there keeps
// its own. It leaves other entities alone, keeps every message, and attaches to queues that exist with other
// arguments. Any number of processes may call it at once.
func (c *Client) Ensure(ctx context.Context, topology Topology, options *EnsureOptions) error {
	o, ensure := orZero(options), c.bus.Entities.EnsureKeepingStatus
	switch {
	case o.OnlyMissing && o.Activate:
		return buserr.Errorf(CodeInvalidArgument, "OnlyMissing changes no entity, and Activate does: set one")
	case o.OnlyMissing:
		ensure = c.bus.Entities.EnsureMissing
	case o.Activate:
		ensure = c.bus.Entities.Ensure
	}
	return buserr.Coded(ensure(ctx, topology, o.Helpers))
}

// Delete removes an entity with its messages, and a topic with its
// subscriptions. Only its names count. One that does not exist is [CodeNotFound].
func (c *Client) Delete(ctx context.Context, entity Entity) error {
	if entity == nil {
		return buserr.Errorf(CodeInvalidArgument, "the entity to delete is nil")
	}
	return buserr.Coded(c.bus.Entities.Delete(ctx, entity.Definition().Ref))
}
