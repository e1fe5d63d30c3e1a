package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/relbus/relbus/servicebus"
)

const inMemory = "memory"

// work is what one name of the -rows flag measures.
type work struct {
	name    string
	measure func(context.Context, *arena, *report) error
}

var works = []work{
	{"batch", measureBatches},
	{"concurrent", measureConcurrent},
	{"latency", measureLatency},
	{"receive", measureReceive},
	{"complete", measureComplete},
	{"schedule", measureSchedule},
	{"defer", measureDefer},
	{"deferred", measureDeferred},
	{"peek", measurePeek},
	{"sessions", measureSessions},
	{"session-replies", measureSessionReplies},
	{"session-depth", measureSessionDepth},
	{"request", measureRequests},
	{"duplicates", measureDuplicates},
	{"rules", measureRules},
	{"start", measureStart},
	{"offline", measureOffline},
	{"backlog", measureBacklog},
	{"ensure", measureEnsure},
	{"prune", measurePrune},
	{"reasons", measureReasons},
	{"move", measureMove},
	{"overview", measureOverview},
	{"idle", measureIdle},
	{"gateway-batch", measureGatewayBatches},
	{"gateway-receive", measureGatewayReceive},
	{"gateway-latency", measureGatewayLatency},
	{"gateway-idle", measureGatewayIdle},
	{"gateway-start", measureGatewayStart},
	{"gateway-metrics", measureGatewayMetrics},
}

func (w work) queueTypes(c *config) []string {
	if w.name == "offline" || w.name == "gateway-start" || w.name == "gateway-metrics" {
		return []string{inMemory}
	}
	if w.name == "overview" && len(c.queueTypes) > 1 { // Ten thousand quorum queues take many minutes to make.
		return []string{"classic"}
	}
	return c.queueTypes
}

func (a *arena) sendTurn(ctx context.Context, send job, n int) (float64, error) {
	rate, err := timed(ctx, send, n)
	if err != nil {
		return 0, err
	}
	return rate, a.check(n)
}

func measureBatches(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, a.messages, []entry{
		{relbus, relbusPipelined}, {raw, rawPipelined}, {unconfirmed, rawUnconfirmed}, {watermill, watermillSend}, {gocloud, gocloudBatches},
	}, a.sendTurn)
	r.addRates("batch send", a.queueType, got, relbus,
		against{raw, atLeast(0.95)}, against{betterPeer(got), atLeast(1.5)}, against{name: unconfirmed})
	return err
}

func measureConcurrent(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, a.messages, []entry{
		{relbus, relbusSingly}, {raw, rawSingly}, {watermill, watermillSend}, {gocloud, gocloudSingly},
	}, a.sendTurn)
	r.addRates(fmt.Sprintf("%d goroutines sending singly", a.callers), a.queueType, got, relbus,
		against{raw, atLeast(0.95)}, against{name: betterPeer(got)})
	return err
}

func measureReceive(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, a.messages, []entry{
		{relbus, relbusReceive(nil, completeInBatches)},
		{unwaited, relbusReceive(&servicebus.ReceiverOptions{CompleteWithoutWaiting: true}, completeEach)},
		{processor, relbusProcess}, {raw, rawReceive}, {watermill, watermillReceive}, {gocloud, gocloudReceive},
	}, a.receiveTurn)
	peer := against{betterPeer(got), atLeast(1)}
	r.addRates("CompleteMessages", a.queueType, got, relbus, against{raw, atLeast(1.2)}, peer)
	r.addRates("CompleteWithoutWaiting", a.queueType, got, unwaited, against{raw, atLeast(1.2)}, peer)
	r.addRates("processor", a.queueType, got, processor, against{raw, atLeast(0.95)}, peer)
	return err
}

// measureComplete sets CompleteMessage, which waits for the broker, beside raw doing so, and raw not doing so.
func measureComplete(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, a.singles, []entry{{relbus, relbusReceive(nil, completeEach)}, {raw, rawReceiveAndWait}}, a.receiveTurn)
	r.add(row{"CompleteMessage, one at a time", a.queueType, "%.0f/s", got[relbus], "raw with a round trip after each ack", got[raw], target{}})
	if err != nil {
		return err
	}
	got, err = a.race(ctx, a.messages, []entry{{relbus, relbusReceive(nil, completeConcurrently(a.callers))}, {raw, rawReceive}}, a.receiveTurn)
	r.add(row{fmt.Sprintf("CompleteMessage, %d goroutines", a.callers), a.queueType, "%.0f/s", got[relbus], raw, got[raw], target{}})
	return err
}

func (a *arena) receiveTurn(ctx context.Context, receive job, n int) (float64, error) {
	if err := a.fill(ctx, n); err != nil {
		return 0, err
	}
	opened := len(a.closers)
	rate, err := timed(ctx, receive, n)
	time.Sleep(50 * time.Millisecond) // Watermill's Close can overtake its last ack.
	if err := errors.Join(err, a.closeFrom(opened)); err != nil {
		return 0, err
	}
	return rate, a.check(0)
}

func measureOffline(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, 10*a.messages, []entry{{relbus, relbusOffline}, {watermill, watermillOffline}}, timed)
	r.addRates("offline send, receive and complete", a.queueType, got, relbus, against{watermill, atLeast(3)})
	return err
}

func betterPeer(got results) string {
	if got[gocloud].median() > got[watermill].median() {
		return gocloud
	}
	return watermill
}

// ensureRounds is the most that the ensure row takes, as each is slow.
const ensureRounds = 3

func measureEnsure(ctx context.Context, a *arena, r *report) error {
	few := max(a.subscriptions/10, 1)
	var seconds [2]series
	for range min(a.rounds, ensureRounds) {
		for i, n := range []int{few, a.subscriptions} {
			took, err := a.timeEnsure(ctx, n)
			if err != nil {
				return err
			}
			seconds[i] = append(seconds[i], took.Seconds())
		}
	}
	r.add(row{fmt.Sprintf("ensuring %d subscriptions", a.subscriptions), a.queueType, "%.2f s",
		seconds[1], strconv.Itoa(few) + " of them", seconds[0], atMost(12)})
	return nil
}

// timeEnsure uses an empty virtual host, and removes it, so that its queues burden no later round.
func (a *arena) timeEnsure(ctx context.Context, subscriptions int) (took time.Duration, err error) {
	var topology servicebus.Topology
	for i := range subscriptions {
		topology = append(topology, servicebus.Subscription{Topic: "events", Name: strconv.Itoa(i)})
	}
	opened := len(a.closers)
	defer func() { err = errors.Join(err, a.closeFrom(opened)) }()
	if err := a.open(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	err = a.client.Ensure(ctx, topology, nil)
	return time.Since(began), err
}
