package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/servicebus"
)

// These rows time an operator's commands beside the plain work on the same things. They are long, so they have few rounds.

const operatorRounds = 3

func secondsOf(work func() error) (float64, error) {
	began := time.Now()
	err := work()
	return time.Since(began).Seconds(), err
}

// buildCommand returns the path of a relbus binary that lasts until the case ends.
// Importing the command instead would bring all of its dependencies into this module.
func (a *arena) buildCommand(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "relbus-bench")
	if err != nil {
		return "", err
	}
	a.later(func() error { return os.RemoveAll(dir) })
	command := filepath.Join(dir, "relbus")
	if output, err := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", command, "./cmd/relbus").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the command: %w: %s", err, output)
	}
	return command, nil
}

func measurePrune(ctx context.Context, a *arena, r *report) error {
	topology := make(servicebus.Topology, max(a.subscriptions*2/5, 1))
	for i := range topology {
		topology[i] = servicebus.Subscription{Topic: "pruned", Name: strconv.Itoa(i)}
	}
	command, err := a.buildCommand(ctx)
	if err != nil {
		return err
	}
	var pruning, creating series
	for range min(a.rounds, operatorRounds) {
		created, err := secondsOf(func() error { return a.client.Ensure(ctx, topology, nil) })
		if err != nil {
			return err
		}
		pruned, err := secondsOf(func() error {
			prune := exec.CommandContext(ctx, command, "prune", "pruned/*", "--yes")
			prune.Env, prune.Stderr = append(os.Environ(), "RELBUS_URL="+a.url), os.Stderr
			output, err := prune.Output()
			if err == nil && !strings.Contains(string(output), fmt.Sprintf("Deleted %d ", len(topology))) {
				err = errors.New("not every subscription was pruned")
			}
			return err
		})
		if err != nil {
			return err
		}
		pruning, creating = append(pruning, pruned), append(creating, created)
	}
	r.add(row{fmt.Sprintf("pruning %d subscriptions", len(topology)), a.queueType, "%.1f s", pruning, "creating them", creating, atMost(2)})
	return nil
}

// measureReasons lists twice, since a quorum queue treats the messages that the first listing has returned differently.
func measureReasons(ctx context.Context, a *arena, r *report) error {
	n := 5 * a.messages
	letters, err := deadletter.New(a.client, servicebus.Queue{Name: queue}, nil)
	if err != nil {
		return err
	}
	list := func() error {
		groups, err := letters.Summarize(ctx, nil)
		if err == nil && (len(groups) != 1 || groups[0].Letters != n) {
			err = fmt.Errorf("the listing has %+v, want %d dead letters", groups, n)
		}
		return err
	}
	drain := func() error {
		receiver, err := a.client.NewReceiverForQueue(queue, &servicebus.ReceiverOptions{SubQueue: servicebus.SubQueueDeadLetter})
		if err != nil {
			return err
		}
		return errors.Join(completeInBatches(ctx, receiver, n), receiver.Close(ctx))
	}
	var first, second, draining series
	for range min(a.rounds, operatorRounds) {
		// The drain has dead letters of its own, which no listing has returned.
		for _, step := range []struct {
			fills bool
			work  func() error
			times *series
		}{{true, drain, &draining}, {true, list, &first}, {false, list, &second}, {false, drain, new(series)}} {
			if step.fills {
				if err := a.fillDeadLetters(ctx, n); err != nil {
					return err
				}
			}
			took, err := secondsOf(step.work)
			if err != nil {
				return err
			}
			*step.times = append(*step.times, took)
		}
	}
	work := fmt.Sprintf("listing the reasons of %d dead letters", n)
	r.add(row{work, a.queueType, "%.1f s", first, "draining them", draining, atMost(2)})
	r.add(row{work + " again", a.queueType, "%.1f s", second, "draining them", draining, atMost(2)})
	return nil
}

func (a *arena) fillDeadLetters(ctx context.Context, n int) error {
	for left := n; left > 0; left -= a.batch {
		confirms := make([]*amqp.DeferredConfirmation, min(left, a.batch))
		var err error
		for i := 0; i < len(confirms) && err == nil; i++ {
			confirms[i], err = a.referee.PublishWithDeferredConfirmWithContext(ctx, naming.DeadLetterExchange(queue), "", false, false,
				amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: amqp.Table{"DeadLetterReason": "BadInput"}, Body: a.body})
		}
		for i := 0; i < len(confirms) && err == nil; i++ {
			err = confirmed(ctx, confirms[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
