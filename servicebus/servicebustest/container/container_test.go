package container_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/servicebustest"
	"github.com/relbus/relbus/servicebus/servicebustest/container"
)

var (
	jobs        = servicebus.Topology{servicebus.Queue{Name: "jobs"}}
	inContainer = &servicebustest.Options{Broker: servicebustest.Container}
)

func TestMain(m *testing.M) {
	defer container.Stop()
	m.Run()
}

func TestTestsShareAContainerButNoMessages(t *testing.T) {
	if os.Getenv("SERVICEBUSTEST_BROKER") != servicebustest.Container {
		t.Skip("set SERVICEBUSTEST_BROKER=container to start one")
	}
	first, second := servicebustest.New(t, jobs, inContainer), servicebustest.New(t, jobs, inContainer)
	serverOf := func(bus *servicebustest.Bus) string { return strings.Split(bus.URL, "/")[2] }
	if serverOf(first) != serverOf(second) {
		t.Error("the second bus has a container of its own")
	}
	first.Send("jobs", servicebustest.Text("a"))
	second.Expect("jobs")
	first.Expect("jobs", "a")
}

type fatal struct {
	testing.TB
	text string
}

func (f *fatal) Fatalf(format string, args ...any) {
	f.text = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestNoEngineIsAFailure(t *testing.T) {
	if os.Getenv("SERVICEBUSTEST_BROKER") == servicebustest.Container {
		t.Skip("testcontainers looks for an engine once in a process, and another test needs it")
	}
	// With a provider that does not exist, testcontainers gives up before it tries any socket.
	t.Setenv("TESTCONTAINERS_PROVIDER", "none")
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none.sock"))
	f := &fatal{TB: t}
	var running sync.WaitGroup
	running.Go(func() {
		servicebustest.New(f, jobs, &servicebustest.Options{Broker: servicebustest.Container, Image: "rabbitmq:3-management"})
	})
	running.Wait()
	if want := "rabbitmq:3-management was asked for, and cannot start: no container engine"; !strings.Contains(f.text, want) {
		t.Errorf("got %q, want %q in it", f.text, want)
	}
}
