package main

import (
	"context"
	"fmt"
	"time"
)

// stint is how many sends a contender makes before it is the other's turn. A
// tail is mostly the machine's doing, so both must meet the same moments of it.
const stint = 100

func measureLatency(ctx context.Context, a *arena, r *report) error {
	p50, p99, err := a.raceSingles(ctx, []entry{{relbus, relbusSingly}, {raw, rawSingly}})
	r.add(row{"one send at a time, p50", a.queueType, "%.0f µs", p50[relbus], raw, p50[raw], atMost(1.05)})
	r.add(row{"one send at a time, p99", a.queueType, "%.0f µs", p99[relbus], raw, p99[raw], atMost(1.05)})
	return err
}

// raceSingles returns the percentiles, in microseconds, of each round's sends.
func (a *arena) raceSingles(ctx context.Context, entries []entry) (p50, p99 results, err error) {
	names, jobs, err := a.prepare(entries)
	if err != nil {
		return nil, nil, err
	}
	p50, p99 = results{}, results{}
	for round := -1; round < a.rounds; round++ { // The first is a warm-up.
		micros, err := a.timeSingles(ctx, rotated(names, round+1), jobs)
		if err != nil {
			return nil, nil, err
		}
		for name, all := range micros {
			if round >= 0 {
				p50[name], p99[name] = append(p50[name], all.median()), append(p99[name], all.percentile(99))
			}
		}
	}
	return p50, p99, nil
}

// timeSingles returns the microseconds that each send of one round took.
func (a *arena) timeSingles(ctx context.Context, names []string, jobs map[string]job) (results, error) {
	micros := results{}
	for left := a.singles; left > 0; left -= stint {
		for _, name := range names {
			for range min(left, stint) {
				began := time.Now()
				if err := jobs[name](ctx, 1); err != nil {
					return nil, fmt.Errorf("%s: %w", name, err)
				}
				micros[name] = append(micros[name], float64(time.Since(began))/float64(time.Microsecond))
			}
		}
	}
	return micros, a.check(a.singles * len(names))
}
