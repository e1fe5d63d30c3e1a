package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// job sends or receives n messages.
type job func(ctx context.Context, n int) error

// entry is a contender's way to do a row's work. Preparing is not timed.
type entry struct {
	name    string
	prepare func(*arena) (job, error)
}

// results has each contender's figure for each round.
type results map[string]series

// turn has a contender do its job once, and returns its rate.
type turn func(ctx context.Context, do job, n int) (float64, error)

// race gives each entry a warm-up, then runs the rounds, each begun by another entry.
func (a *arena) race(ctx context.Context, n int, entries []entry, play turn) (results, error) {
	names, jobs, err := a.prepare(entries)
	if err != nil {
		return nil, err
	}
	rates := results{}
	for round := -1; round < a.rounds; round++ {
		for _, name := range rotated(names, round+1) {
			var rate float64
			pprof.Do(ctx, pprof.Labels("contender", name), func(ctx context.Context) { rate, err = play(ctx, jobs[name], n) })
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			if round >= 0 {
				rates[name] = append(rates[name], rate)
			}
		}
	}
	for _, name := range names {
		fmt.Fprintf(os.Stderr, "  %-10s %.0f a second\n", name, rates[name])
	}
	return rates, nil
}

// prepare readies the entries that the flags have chosen.
func (a *arena) prepare(entries []entry) (names []string, jobs map[string]job, err error) {
	jobs = map[string]job{}
	for _, e := range entries {
		if !slices.Contains(a.only, e.name) {
			continue
		}
		if jobs[e.name], err = e.prepare(a); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", e.name, err)
		}
		names = append(names, e.name)
	}
	return names, jobs, nil
}

func rotated(names []string, by int) []string {
	by %= max(len(names), 1)
	return slices.Concat(names[by:], names[:by])
}

func timed(ctx context.Context, do job, n int) (rate float64, err error) {
	runtime.GC() // Nobody pays for the garbage of the one before.
	began := time.Now()
	err = do(ctx, n)
	return float64(n) / time.Since(began).Seconds(), err
}

// inParts makes a job that shares its messages out among jobs that run at once.
func inParts(parts ...job) job {
	return func(ctx context.Context, n int) error {
		if n == 1 {
			return parts[0](ctx, 1)
		}
		var group errgroup.Group
		for i, part := range parts {
			group.Go(func() error { return part(ctx, (n+i)/len(parts)) })
		}
		return group.Wait()
	}
}

// singly makes a job of callers goroutines that each send one message at a time.
func singly(callers int, send func(context.Context) error) job {
	return inParts(slices.Repeat([]job{func(ctx context.Context, n int) error {
		for range n {
			if err := send(ctx); err != nil {
				return err
			}
		}
		return nil
	}}, callers)...)
}

// inTurns makes a job that sends a batch, receives it, and so on.
func inTurns(size int, send, receive job) job {
	return func(ctx context.Context, n int) error {
		for ; n > 0; n -= size {
			if err := send(ctx, min(n, size)); err != nil {
				return err
			}
			if err := receive(ctx, min(n, size)); err != nil {
				return err
			}
		}
		return nil
	}
}
