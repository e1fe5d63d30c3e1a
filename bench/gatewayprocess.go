package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/metrics"
	"runtime/pprof"
	"time"

	"github.com/relbus/relbus/internal/cli"
)

// gatewayVariable makes this program the command relbus. It has the file for a CPU profile, or nothing.
const gatewayVariable = "RELBUS_BENCH_GATEWAY"

// gatewayProcess is relbus serve in a process of its own, as it is deployed.
type gatewayProcess struct {
	ConnectionString string
	questions        io.Writer
	answers          *json.Decoder
}

// gatewayUsage is what the process has used since it began.
type gatewayUsage struct {
	MiB float64
	CPU time.Duration
}

// startGateway returns when the gateway is ready. It runs until the arena closes it.
func (a *arena) startGateway(ctx context.Context, arguments ...string) (*gatewayProcess, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, append([]string{"serve", "--dev", "--json", "--listen", "127.0.0.1:0", "--log-level", "warn"}, arguments...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), gatewayVariable+"="+a.profile), os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	a.later(func() error { return errors.Join(stdin.Close(), cmd.Wait()) })
	g := &gatewayProcess{questions: stdin, answers: json.NewDecoder(stdout)}
	return g, g.answers.Decode(g)
}

func (g *gatewayProcess) usage() (used gatewayUsage, err error) {
	if _, err = fmt.Fprintln(g.questions); err == nil {
		err = g.answers.Decode(&used)
	}
	return used, err
}

// runGateway runs the command until its input ends, and answers each line of that with its usage.
func runGateway(profile string) int {
	if profile != "" {
		file, err := os.Create(profile + ".gateway")
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return exitCode(err)
		}
		defer pprof.StopCPUProfile()
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			cpu, err := cpuTime()
			if exitCode(errors.Join(err, json.NewEncoder(os.Stdout).Encode(gatewayUsage{peakMiB(), cpu}))) != 0 {
				return
			}
		}
	}()
	return cli.Run(ctx, os.Args[1:], nil, os.Stdout, os.Stderr, os.Getenv)
}

// peakMiB is the most memory that the process has had, since the runtime never unmaps any.
func peakMiB() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / (1 << 20)
}
