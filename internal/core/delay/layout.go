package delay

import (
	"strconv"

	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const exitDetail = "out"

// Layout describes the objects of one chain. It does no I/O.
type Layout struct {
	// Role says whether Owner is an exchange (schedule) or a queue (retry).
	Role  naming.Role
	Owner string

	queueType string
}

// Name is that of both a level's exchange and its queue. Below the bottom is the exit.
func (l Layout) Name(level int) string {
	if level < BottomLevel {
		return l.exitName()
	}
	return names.Helper(l.Role, strconv.Itoa(level), l.Owner)
}

// Exit leads from the chain to its owner. The broker deletes it with the owner.
func (l Layout) Exit() routing.Binding {
	return routing.Binding{Source: l.exitName(), Destination: l.Owner, ToExchange: l.leadsToExchange()}
}

func (l Layout) exitName() string { return names.Helper(l.Role, exitDetail, l.Owner) }

func (l Layout) leadsToExchange() bool { return l.Role == naming.RoleSchedule }

// namesFrom lists the levels from top down, the way that a message goes.
func (l Layout) namesFrom(top int) (all []string) {
	for level := top; level >= BottomLevel; level-- {
		all = append(all, l.Name(level))
	}
	return all
}

// queuesFrom lists the queues that a message which enters at top can meet.
func (l Layout) queuesFrom(top int) []string {
	if l.leadsToExchange() {
		return append(l.namesFrom(top), l.sink().Name)
	}
	return l.namesFrom(top)
}

func (l Layout) previewName(level int) string {
	return names.Helper(names.RolePreview, strconv.Itoa(previewFor(level)), l.Owner)
}

// previewsUpTo lists the preview queues of the levels up to top. Retries have none.
func (l Layout) previewsUpTo(top int) (all []string) {
	for level := BottomLevel; level <= top && l.leadsToExchange(); level = previewFor(level) + 1 {
		all = append(all, l.previewName(level))
	}
	return all
}

func (l Layout) preview(name string) routing.Queue {
	return routing.Queue{Name: name, Arguments: queueargs.Undelayed(queueargs.Keeping(l.queueType))}
}

func (l Layout) queue(level int) routing.Queue {
	arguments := queueargs.DeadLettering(l.queueType, l.Name(level-1))
	arguments["x-message-ttl"] = delayOf(level).Milliseconds()
	return routing.Queue{Name: l.Name(level), Arguments: arguments}
}

func (l Layout) exchange(level int) routing.Exchange {
	return routing.Exchange{Name: l.Name(level), Type: routing.Headers, Arguments: routing.Table{"alternate-exchange": l.Name(level - 1)}}
}

func (l Layout) binding(level int) routing.Binding {
	return routing.Binding{Source: l.Name(level), Destination: l.Name(level), Arguments: wire.DelayArguments(level)}
}

// witness is of an exchange that the broker deletes together with the exit's binding. Unlike a binding, it can be asked after.
func (l Layout) witness() routing.Binding {
	witness := l.Exit()
	witness.Source = names.Helper(l.Role, names.Witness, l.Owner)
	return witness
}

// sink takes and drops all that leaves a chain of schedules. A quorum queue holds on
// to an expired message until some queue takes it, so one that no subscription
// wants would block the others. A length of 0 would make it refuse under a policy's overflow.
func (l Layout) sink() routing.Queue {
	sink := routing.Queue{Name: names.Helper(l.Role, names.Sink, l.Owner), Arguments: queueargs.Keeping(l.queueType)}
	sink.Arguments["x-message-ttl"] = int64(0)
	return sink
}
