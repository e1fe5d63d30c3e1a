package doctor

import (
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// exampleEntity stands for the entities that have yet to be made.
const exampleEntity = "example"

// The retention that relbus gives its streams.
const (
	seenMaxAge      = "8D"
	cancelledMaxAge = "763D"
)

// futureQueues returns a queue of each kind that relbus may come to declare for
// the entities with these exchanges and queues, or for the virtual host.
func futureQueues(exchanges, queues []string, queueType string, hasStreams bool) []routing.Queue {
	var future []routing.Queue
	add := func(role naming.Role, detail, owner string, arguments routing.Table) {
		future = append(future, routing.Queue{Name: naming.Helper{Role: role, Detail: detail, Owner: owner}.String(), Arguments: arguments})
	}
	keeping, passing, classic := queueargs.Keeping(queueType), queueargs.DeadLettering(queueType, ""), queueargs.Keeping("classic")
	looked := queueargs.Undelayed(queueargs.Keeping(queueType))
	if hasStreams {
		add(naming.RoleSettings, "", "", queueargs.Stream(""))
		add(naming.RoleCancelled, "", "", queueargs.Stream(cancelledMaxAge))
	}
	for _, exchange := range append([]string{exampleEntity}, exchanges...) {
		add(naming.RoleSchedule, "10", exchange, passing)
		add(naming.RoleSchedule, "sink", exchange, keeping)
		add(naming.RoleUnrouted, "", exchange, keeping)
		if hasStreams {
			add(naming.RoleSeen, "", exchange, queueargs.Stream(seenMaxAge))
		}
	}
	future = append([]routing.Queue{{Name: naming.DeadLetterQueue(exampleEntity), Arguments: keeping}}, future...)
	for _, queue := range append([]string{exampleEntity}, queues...) {
		add(naming.RoleRetry, "10", queue, passing)
		add(naming.RoleDeferred, "", queue, looked)
		add(naming.RoleAttempts, "1", queue, classic)
		if hasStreams { // These need stored settings.
			add(naming.RoleSession, "", queue, queueargs.Undelayed(queueargs.DeadLettering(queueType, "")))
			add(naming.RoleState, "", queue, looked)
			add(naming.RolePartition, "0", queue, passing)
			add(naming.RoleIdle, "queue-300000", queue, classic)
		}
	}
	return future
}
