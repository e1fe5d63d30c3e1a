// Package names gives the names of the helper objects that more than one package
// of the core uses. They are a stored format: see docs/layout.md. It has no state.
package names

import (
	"fmt"
	"strconv"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

const (
	// RoleTrial is the role of the queues that relbus declares only to delete them again.
	RoleTrial naming.Role = "trial"
	// RolePreview is the role of the queues that keep copies of scheduled messages for a peek to see.
	RolePreview naming.Role = "preview"
	// Witness is the detail of an exchange that the broker deletes together with an entity.
	Witness = "witness"
	// Sink is the detail of the queue that takes, and drops, every schedule that falls due.
	Sink = "sink"
)

// Helper is the name of an object under "relbus.". With no arguments set, it is their common prefix.
func Helper(role naming.Role, detail, owner string) string {
	return naming.Helper{Role: role, Detail: detail, Owner: owner}.String()
}

// TopologyLock is held while entities are changed.
func TopologyLock() string { return Helper(naming.RoleLock, "", "") }

// QueueLock is held while a queue is looked through, since each looker hides messages from the next.
// That of an entity's own queue has a detail, because the [Roster] has the name without one.
func QueueLock(queue string) string {
	_, isHelper := naming.ParseHelper(queue)
	if _, isDead := naming.ParseDeadLetterQueue(queue); isHelper || isDead {
		return Helper(naming.RoleLock, "", queue)
	}
	return Helper(naming.RoleLock, "own", queue)
}

// CreationLock is held by the process that creates a queue, until that can be trusted with a message.
func CreationLock(queue string) string { return Helper(naming.RoleLock, "new", queue) }

// SpareLock is the nth queue that stands in for that of a lock, counted from 1.
func SpareLock(lock string, n int) string {
	return Helper(naming.RoleLock, "spare"+strconv.Itoa(n), naming.Digest(lock))
}

// DeferredQueue holds the messages that were deferred from queue.
func DeferredQueue(queue string) string { return Helper(naming.RoleDeferred, "", queue) }

// TicketQueue is where the first release lists the sessions of the entity whose own queue is given.
func TicketQueue(queue string) string { return Helper(naming.RoleSessions, "", queue) }

// DeadQueue holds an entity's dead letters: for a topic, the messages that it captured.
func DeadQueue(ref mapping.Ref) string {
	if ref.Kind == mapping.KindTopic {
		return Helper(naming.RoleUnrouted, "", ref.Name)
	}
	return naming.DeadLetterQueue(ref.Queue())
}

// Partitions lists the queues that a partitioned entity has beside its own.
func Partitions(d mapping.Definition) []string {
	queues := make([]string, d.Settings.Partitions)
	for i := range queues {
		queues[i] = Helper(naming.RolePartition, strconv.Itoa(i), d.Queue())
	}
	return queues
}

// Subject is how an error's text names a RabbitMQ queue.
func Subject(queue string) string { return fmt.Sprintf("queue %q", queue) }
