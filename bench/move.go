package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/relbus/relbus/servicebus"
)

// measureMove sets the command, with its start, beside the two things that it has to do: a send and a drain of the same messages.
func measureMove(ctx context.Context, a *arena, r *report) error {
	const other = "moved"
	n := 2 * a.messages
	command, err := a.buildCommand(ctx)
	if err != nil {
		return err
	}
	if err := a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: other}}, nil); err != nil {
		return err
	}
	move := func() error {
		cmd := exec.CommandContext(ctx, command, "move", queue, other)
		cmd.Env, cmd.Stderr = append(os.Environ(), "RELBUS_URL="+a.url), os.Stderr
		output, err := cmd.Output()
		if err == nil && !strings.Contains(string(output), "nothing left") {
			err = fmt.Errorf("the move said %q", output)
		}
		return err
	}
	var moving, byHand series
	for range min(a.rounds, operatorRounds) {
		var seconds [4]float64
		fill := func() error { return a.fill(ctx, n) }
		for i, work := range [...]func() error{fill, func() error { return drain(ctx, a.client, n) }, fill, move} {
			if seconds[i], err = secondsOf(work); err != nil {
				return err
			}
		}
		if arrived, err := a.referee.QueuePurge(other, false); err != nil {
			return err
		} else if arrived != n {
			return fmt.Errorf("%d messages were moved, want %d", arrived, n)
		}
		moving, byHand = append(moving, seconds[3]), append(byHand, seconds[0]+seconds[1])
	}
	r.add(row{fmt.Sprintf("moving %d messages", n), a.queueType, "%.1f s", moving, "sending and draining them", byHand, atMost(2)})
	return nil
}
