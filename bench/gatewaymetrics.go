package main

import (
	"context"
	"os"
	"path/filepath"
)

// measureGatewayMetrics runs in memory, where no broker's work hides what counting costs the gateway.
func measureGatewayMetrics(ctx context.Context, a *arena, r *report) error {
	dir, err := os.MkdirTemp("", "relbus-bench")
	if err != nil {
		return err
	}
	a.later(func() error { return os.RemoveAll(dir) })
	topology := filepath.Join(dir, "topology.yaml")
	if err := os.WriteFile(topology, []byte("version: 1\nqueues: [{name: "+queue+"}]\n"), 0o600); err != nil {
		return err
	}
	through := func(arguments ...string) func(*arena) (job, error) {
		return func(a *arena) (job, error) {
			g, err := a.startGateway(ctx, append(arguments, "--topology", topology)...)
			if err != nil {
				return nil, err
			}
			client, err := a.connectSDK(g)
			if err != nil {
				return nil, err
			}
			send, err := sdkBatches(a, client)
			receive, _ := sdkReceive(a, client)
			return inTurns(a.messages, send, receive), err
		}
	}
	got, err := a.race(ctx, a.messages, []entry{{relbus, through("--metrics-listen", "127.0.0.1:0")}, {raw, through()}}, timed)
	r.add(row{"gateway with metrics, send, receive and complete", a.queueType, "%.0f/s", got[relbus], "without them", got[raw], atLeast(0.95)})
	return err
}
