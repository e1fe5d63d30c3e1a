// Command bench measures relbus beside hand-written amqp091-go, watermill and
// gocloud, on one broker in one run, and prints a table of ratios and targets.
//
// The broker is RELBUS_TEST_URL, which needs an administrator, or else one that
// it starts. Each case has a virtual host of its own. Run it with -h for the flags.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/testenv/testbroker"
)

type config struct {
	rows, queueTypes, only                                          []string
	rounds, messages, singles, size, batch, parts, callers, workers int
	backlog, subscriptions, receivers, sessions, entities           int
	idle                                                            time.Duration
	profile, chart                                                  string
}

func (c *config) partSize() int { return max(c.batch/c.parts, 1) }

func main() {
	if job := os.Getenv(childVariable); job != "" {
		os.Exit(exitCode(runChild(job)))
	}
	if profile, ok := os.LookupEnv(gatewayVariable); ok {
		os.Exit(runGateway(profile))
	}
	c, err := parseFlags()
	if err != nil {
		os.Exit(exitCode(err))
	}
	if slices.Equal(c.rows, []string{"offline"}) {
		os.Exit(c.Run())
	}
	// What testbroker prints is progress, and no part of the table.
	os.Stdout = os.Stderr
	os.Exit(testbroker.Main(c))
}

var stdout = os.Stdout

func parseFlags() (*config, error) {
	c := &config{}
	var names []string
	for _, w := range works {
		names = append(names, w.name)
	}
	allTypes, allContenders := []string{"quorum", "classic"}, []string{relbus, processor, unwaited, raw, unconfirmed, watermill, gocloud}
	rows := flag.String("rows", strings.Join(names, ","), "the work to measure")
	types := flag.String("queues", strings.Join(allTypes, ","), "the queue types")
	only := flag.String("only", strings.Join(allContenders, ","), "the contenders")
	counts := map[string]*int{}
	count := func(p *int, name string, value int, usage string) {
		flag.IntVar(p, name, value, usage)
		counts[name] = p
	}
	count(&c.rounds, "rounds", 21, "rounds, of which the median counts")
	count(&c.messages, "messages", 12_000, "messages in a round; offline, ten times as many; scheduling, a sixth")
	count(&c.singles, "singles", 2000, "messages in a round of one at a time; scheduling and deferring, an eighth")
	count(&c.size, "size", 1024, "bytes in a message")
	count(&c.batch, "batch", 1000, "messages in flight in the batch row, and in an offline batch")
	count(&c.parts, "parts", 10, "the batches or channels that the batch row's messages in flight are shared among")
	count(&c.callers, "callers", 64, "goroutines that send or complete singly")
	count(&c.workers, "workers", 64, "the processor's concurrency")
	count(&c.backlog, "backlog", 500_000, "the larger backlog; the smaller is a tenth")
	count(&c.sessions, "sessions", 100_000, "waiting sessions; with large messages, a hundredth")
	count(&c.subscriptions, "subscriptions", 1000, "the larger topology; the smaller is a tenth")
	count(&c.entities, "entities", 5000, "entities in the overview and the scrape, which run on quorum queues only with -queues quorum")
	count(&c.receivers, "receivers", 1000, "idle receivers, each on a queue of its own")
	flag.DurationVar(&c.idle, "idle", 10*time.Second, "how long they are watched")
	flag.StringVar(&c.profile, "cpuprofile", "", "write a CPU profile to this `file`; the rate rows have the label contender, and the last gateway writes file.gateway")
	flag.StringVar(&c.chart, "chart", "", "write an SVG chart to this `file`")
	flag.Parse()

	var err error
	choose := func(list string, known []string) []string {
		chosen := strings.Split(list, ",")
		for _, name := range chosen {
			if !slices.Contains(known, name) {
				err = errors.Join(err, fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", ")))
			}
		}
		return chosen
	}
	c.rows, c.queueTypes, c.only = choose(*rows, names), choose(*types, allTypes), choose(*only, allContenders)
	for name, p := range counts {
		if *p < 1 {
			err = errors.Join(err, fmt.Errorf("-%s must be at least 1", name))
		}
	}
	if c.idle <= 0 || flag.NArg() > 0 {
		err = errors.Join(err, errors.New("-idle must be above zero, and only flags may be given"))
	}
	return c, err
}

// Run is what testbroker.Main calls once there is a broker.
func (c *config) Run() int { return exitCode(c.run()) }

func (c *config) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if c.profile != "" {
		file, createErr := os.Create(c.profile)
		if createErr != nil {
			return createErr
		}
		defer func() { pprof.StopCPUProfile(); err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
	}

	// One row's failure must not cost the others.
	var r report
	for _, w := range works {
		if !slices.Contains(c.rows, w.name) {
			continue
		}
		for _, queueType := range w.queueTypes(c) {
			if failure := c.measure(ctx, w, queueType, &r); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s, %s: %w", w.name, queueType, failure))
			}
		}
	}
	r.writeTable(stdout)
	fmt.Fprintf(stdout, "\nMessages of %d bytes; rates, latencies and their ratios are medians of %d rounds (%d for scheduling, deferring and peeking); "+
		"%s on %s/%s with %d cores.\n",
		c.size, c.rounds, min(c.rounds, featureRounds), runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if c.chart != "" {
		err = errors.Join(err, os.WriteFile(c.chart, r.chart(), 0o644))
	}
	return err
}

func exitCode(err error) int {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		return 1
	}
	return 0
}
