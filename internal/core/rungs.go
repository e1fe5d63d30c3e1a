package core

import (
	"math/bits"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// A ladder delays messages with no plugin and no live client. A TTL expires only
// at a queue's head, so each queue has one TTL: rung n holds messages for 2^n
// ms, and a message waits on the rungs that are the bits of its delay. Each rung
// is a headers exchange and a queue, and both pass messages on to the rung below.

const (
	bottomRung = 5
	topRung    = 34
	// preparedRetryRung covers the retry delays up to 70 minutes.
	preparedRetryRung = 21
	// MaxDelay is a little less than what all rungs add up to.
	MaxDelay = 397 * 24 * time.Hour

	exitDetail    = "out"
	sinkDetail    = "sink"
	witnessDetail = "witness"
)

// rungsFor splits a delay, rounded up. The margin covers a broker that rounds each rung's time down.
func rungsFor(delay time.Duration) []int {
	const step, margin = 1 << bottomRung, topRung - bottomRung + 2
	var rungs []int
	for ms := uint64(max(delay.Milliseconds(), 0)+margin+step-1) &^ (step - 1); ms != 0; ms &= ms - 1 {
		rungs = append(rungs, bits.TrailingZeros64(ms))
	}
	return rungs
}

func topRungFor(delay time.Duration) int {
	rungs := rungsFor(delay)
	return rungs[len(rungs)-1]
}

func rungDelay(rung int) time.Duration { return time.Millisecond << rung }

// rungs describes the objects of one ladder. It does no I/O.
type rungs struct {
	// role says whether owner is an exchange (schedule) or a queue (retry).
	role      naming.Role
	owner     string
	queueType string
}

func (r rungs) leadsToExchange() bool { return r.role == naming.RoleSchedule }

// name is that of both a rung's exchange and its queue. Below the bottom is the exit.
func (r rungs) name(rung int) string {
	if rung < bottomRung {
		return helper(r.role, exitDetail, r.owner)
	}
	return helper(r.role, strconv.Itoa(rung), r.owner)
}

// names lists the rungs from top down, the way that a message goes.
func (r rungs) names(top int) (names []string) {
	for rung := top; rung >= bottomRung; rung-- {
		names = append(names, r.name(rung))
	}
	return names
}

func (r rungs) queue(rung int) routing.Queue {
	arguments := queueargs.DeadLettering(r.queueType, r.name(rung-1))
	arguments["x-message-ttl"] = rungDelay(rung).Milliseconds()
	return routing.Queue{Name: r.name(rung), Arguments: arguments}
}

func (r rungs) exchange(rung int) routing.Exchange {
	return routing.Exchange{Name: r.name(rung), Type: routing.Headers, Arguments: routing.Table{"alternate-exchange": r.name(rung - 1)}}
}

func (r rungs) binding(rung int) routing.Binding {
	return routing.Binding{Source: r.name(rung), Destination: r.name(rung), Arguments: wire.DelayArguments(rung)}
}

// exit leads from the ladder to its owner. The broker deletes it with the owner.
func (r rungs) exit() routing.Binding {
	return routing.Binding{Source: r.name(0), Destination: r.owner, ToExchange: r.leadsToExchange()}
}

// witness goes when exit does, and unlike a binding it can be asked after.
func (r rungs) witness() routing.Binding {
	witness := r.exit()
	witness.Source = helper(r.role, witnessDetail, r.owner)
	return witness
}

// sink takes and drops all that leaves a schedule ladder. A quorum queue holds on
// to an expired message until some queue takes it, so one that no subscription
// wants would block the others. A length of 0 would make it refuse under a policy's overflow.
func (r rungs) sink() routing.Queue {
	sink := routing.Queue{Name: helper(r.role, sinkDetail, r.owner), Arguments: queueargs.Keeping(r.queueType)}
	sink.Arguments["x-message-ttl"] = int64(0)
	return sink
}

// queueNames lists the queues that a message from rung top can meet.
func (r rungs) queueNames(top int) []string {
	if r.leadsToExchange() {
		return append(r.names(top), r.sink().Name)
	}
	return r.names(top)
}
