package integration_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

var examplesOutput = []struct {
	name     string
	args     []string
	anyOrder bool
	lines    []string
}{
	{name: "workqueue", anyOrder: true, lines: []string{"resized beach.jpg", "resized cat.jpg", "resized forest.jpg", "resized harbour.jpg"}},
	{name: "pubsub", lines: []string{"billing got order 42", "shipping got order 42"}},
	{name: "priorities", lines: []string{"urgent got an outage", "routine got a typo", "managers got an outage"}},
	{name: "redrive", lines: []string{
		"payment 7, delivery 1: the bank is down",
		"payment 7, delivery 2: the bank is down",
		"payment 7, delivery 3: the bank is down",
		"payment 7 is dead: MaxDeliveryCountExceeded",
		"redriven: 1",
		"payment 7, delivery 1: charged",
	}},
	{name: "schedules", lines: []string{"the tea is ready (early: false)", "called off the second reminder"}},
	{name: "sessions", anyOrder: true, lines: []string{"ada: open deposit close", "bob: open deposit close"}},
	{name: "relativity", args: []string{"-declare"}, lines: []string{
		"using a stand-in, whose filter values are invented",
		"ConversionAgent_Priority1: 1 waiting, 0 dead",
		"ConversionAgent_Priority2: 0 waiting, 0 dead",
		"ConversionAgent_Priority3: 2 waiting, 0 dead",
	}},
	{name: "dropin", lines: []string{
		"shipped the lamp to NL", "cannot ship the desk", "shipped the chair to FR", "dead letters: 1", "the account of customer-7 is closed",
	}},
	{name: "subscribertest", lines: []string{"invoice: 99 for order 42"}},
}

func TestExamples(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	build := []string{"build", "-o", dir + string(filepath.Separator)}
	for _, e := range examplesOutput {
		build = append(build, "../examples/"+e.name)
	}
	if output, err := exec.CommandContext(t.Context(), "go", build...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	run := func(f *fixture, url, name string, args ...string) ([]string, error) {
		if runtime.GOOS == "windows" {
			name += ".exe"
		}
		cmd := exec.CommandContext(f.ctx, filepath.Join(dir, name), args...)
		cmd.Env = append(os.Environ(), "RELBUS_URL="+url)
		output, err := cmd.CombinedOutput()
		return strings.Split(strings.TrimSpace(string(output)), "\n"), err
	}

	for _, e := range examplesOutput {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, testbroker.VHost(t))
			check := func(lines []string, err error) {
				t.Helper()
				if e.anyOrder {
					slices.Sort(lines)
				}
				f.equal(lines, e.lines)
				f.ok(err)
			}
			check(run(f, "", e.name))
			check(run(f, f.url, e.name, e.args...))
			left, _, err := core.BusOf(f.Client).Entities.List(f.ctx)
			f.ok(err)
			f.equal(len(left), 0)
		})
	}

	t.Run("relativity only looks", func(t *testing.T) {
		t.Parallel()
		f := newFixture(t, testbroker.VHost(t)+"&queue_type=classic")
		objects := func() int {
			_, layout, err := core.BusOf(f.Client).Entities.List(f.ctx)
			f.ok(err)
			return len(layout.Exchanges) + len(layout.Queues) + len(layout.Bindings)
		}
		before := objects()
		lines, err := run(f, f.url, "relativity")
		if err == nil || !strings.Contains(lines[0], "try -declare") {
			t.Errorf("with no topic, got %q and error %v", lines, err)
		}
		f.equal(objects(), before)

		for _, priority := range []string{"1", "2", "3"} {
			f.ensure(servicebus.FilteredSubscription{Topic: "conversions_RP7", Name: "ConversionAgent_Priority" + priority, Value: priority})
		}
		f.send("conversions_RP7", about("2"))
		before = objects()
		lines, err = run(f, f.url, "relativity", "-topic", "conversions_RP7")
		f.ok(err)
		f.equal(lines[1], "ConversionAgent_Priority2: 1 waiting, 0 dead")
		f.equal(objects(), before)
		f.holds(f.receiver("conversions_RP7/ConversionAgent_Priority2"), "2")
	})

	t.Run("the subscriber's tests pass on RabbitMQ", func(t *testing.T) {
		t.Parallel()
		cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "../examples/subscribertest")
		cmd.Env = append(os.Environ(), "SERVICEBUSTEST_BROKER="+testbroker.VHost(t))
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	})
}
