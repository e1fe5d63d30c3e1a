package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/servicebus"
)

// Memory and CPU are measured in a child process, where nothing else has run.

const childVariable = "RELBUS_BENCH_CHILD"

// errand tells a child to drain a backlog, hold sessions, work the shifts that it is sent, or else keep receivers idle.
type errand struct {
	URL                          string
	Backlog, Sessions, Receivers int
	Shifts                       bool
	Idle                         time.Duration
}

type usage struct{ MiB, Connections, CPUPercent float64 }

func measureBacklog(ctx context.Context, a *arena, r *report) error {
	few := max(a.backlog/10, 1)
	var peaks series
	for _, n := range []int{few, a.backlog} {
		if err := a.fill(ctx, n); err != nil {
			return err
		}
		used, err := inChild(ctx, errand{URL: a.url, Backlog: n})
		if err != nil {
			return err
		}
		if err := a.check(0); err != nil {
			return err
		}
		peaks = append(peaks, used.MiB)
	}
	name := fmt.Sprintf("memory draining %d", a.backlog)
	r.add(row{name, a.queueType, "%.1f MiB", peaks[1:], strconv.Itoa(few) + " messages", peaks[:1], atMost(1.25)})
	r.add(row{name, a.queueType, "%.1f MiB", peaks[1:], "the limit", series{64}, atMost(1)})
	return nil
}

func idleQueue(i int) string { return "idle-" + strconv.Itoa(i) }

func measureIdle(ctx context.Context, a *arena, r *report) error {
	var topology servicebus.Topology
	for i := range a.receivers {
		topology = append(topology, servicebus.Queue{Name: idleQueue(i)})
	}
	if err := a.client.Ensure(ctx, topology, nil); err != nil {
		return err
	}
	used, err := inChild(ctx, errand{URL: a.url, Receivers: a.receivers, Idle: a.idle})
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%d idle receivers, ", a.receivers)
	r.add(row{name + "connections", a.queueType, "%.0f", series{used.Connections}, "the limit", series{4}, atMost(1)})
	r.add(row{name + "CPU", a.queueType, "%.2f%% of a core", series{used.CPUPercent}, "the limit", series{1}, atMost(1)})
	return nil
}

// childProcess talks JSON on its standard input and output.
type childProcess struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *json.Decoder
}

func startChild(ctx context.Context, e errand) (*childProcess, error) {
	self, selfErr := os.Executable()
	encoded, err := json.Marshal(e)
	p := &childProcess{cmd: exec.CommandContext(ctx, self)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), childVariable+"="+string(encoded)), os.Stderr
	input, inputErr := p.cmd.StdinPipe()
	output, outputErr := p.cmd.StdoutPipe()
	if err := cmp.Or(selfErr, err, inputErr, outputErr); err != nil {
		return nil, err
	}
	p.input, p.output = input, json.NewDecoder(output)
	return p, p.cmd.Start()
}

func (p *childProcess) ask(s shift, done *tally) error {
	if err := json.NewEncoder(p.input).Encode(s); err != nil {
		return err
	}
	return p.output.Decode(done)
}

func (p *childProcess) stop() error { return errors.Join(p.input.Close(), p.cmd.Wait()) }

func inChild(ctx context.Context, e errand) (used usage, err error) {
	p, err := startChild(ctx, e)
	if err != nil {
		return used, err
	}
	err = p.output.Decode(&used)
	return used, errors.Join(err, p.stop())
}

func runChild(encoded string) error {
	var e errand
	if err := json.Unmarshal([]byte(encoded), &e); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), caseTimeout)
	defer cancel()
	client, err := servicebus.NewClientFromConnectionString(e.URL, nil)
	if err != nil {
		return err
	}
	var used usage
	switch {
	case e.Shifts:
		return workShifts(ctx, client)
	case e.Backlog > 0:
		err = drain(ctx, client, e.Backlog)
	case e.Sessions > 0:
		err = holdSessions(ctx, client, e.Sessions)
	default:
		used, err = stayIdle(ctx, client, e)
	}
	if err != nil {
		return err
	}
	used.MiB = peakMiB()
	if err := client.Close(ctx); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(used)
}

func stayIdle(ctx context.Context, client *servicebus.Client, e errand) (usage, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	at, err := endpoint.Parse(e.URL)
	if err != nil {
		return usage{}, err
	}
	var connections atomic.Int64
	transport.Intercept(at, func(conn broker.Conn) broker.Conn { connections.Add(1); return conn })

	var queues []catalog.Entity
	for i := range e.Receivers {
		receiver, err := client.NewReceiverForQueue(idleQueue(i), nil)
		if err != nil {
			return usage{}, err
		}
		go func() {
			_, err := receiver.ReceiveMessages(ctx, 1, nil)
			stop(fmt.Errorf("a receiver stopped waiting: %w", err))
		}()
		queues = append(queues, catalog.Entity{Definition: servicebus.Queue{Name: idleQueue(i)}.Definition()})
	}
	for waiting := 0; waiting < e.Receivers; time.Sleep(time.Second) {
		counts, err := core.BusOf(client).Counter.Counts(ctx, queues, true)
		if err != nil {
			return usage{}, fmt.Errorf("%w (%w)", err, context.Cause(ctx))
		}
		waiting = 0
		for _, c := range counts {
			waiting += min(c.Consumers, 1)
		}
	}

	before, err := cpuTime()
	if err != nil {
		return usage{}, err
	}
	time.Sleep(e.Idle)
	after, err := cpuTime()
	if err != nil {
		return usage{}, err
	}
	return usage{Connections: float64(connections.Load()), CPUPercent: 100 * float64(after-before) / float64(e.Idle)}, context.Cause(ctx)
}
