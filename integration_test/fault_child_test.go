package integration_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/servicebus"
)

// A child is this test binary, run again as a client that can be killed. It
// reports in lines on its standard output, and stops when its input closes.

const childVariable = "RELBUS_TEST_CHILD"

// childAnswer starts a line of input that answers the child's question. Any other line is an order.
const childAnswer = "answer "

// childJob is what a child is to do.
type childJob struct {
	Role, URL string
	// Batch is how many messages it receives at a time.
	Batch int
	Chaos chaosJob
}

// child is the child's view of itself.
type child struct {
	childJob
	client *servicebus.Client
	// order is the latest order.
	order atomic.Pointer[string]
	// answers has room for one, as a child asks one question at a time.
	answers chan string
}

// The child must not reach TestMain, which would look for a broker and run the tests.
func init() {
	encoded := os.Getenv(childVariable)
	if encoded == "" {
		return
	}
	if err := runChild(encoded); err != nil {
		childSay("failed %q", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runChild(encoded string) (err error) {
	before := goleak.IgnoreCurrent()
	c := &child{answers: make(chan string, 1)}
	if err := json.Unmarshal([]byte(encoded), &c.childJob); err != nil {
		return err
	}
	if c.client, err = servicebus.NewClientFromConnectionString(c.URL, nil); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if answer, ok := strings.CutPrefix(lines.Text(), childAnswer); ok {
				c.answers <- answer
			} else {
				c.order.Store(new(lines.Text()))
			}
		}
	}()
	role := map[string]func(context.Context) error{
		"poisoned": c.receivePoison, "owner": c.ownSession,
		"sender": together(c.send, together(c.request, c.chat)), "processor": together(c.process, c.respond),
		"receiver": c.receive, "fetcher": c.fetch, "redriver": c.redrive,
		roleChatProcessor: c.processChats, roleChatReceiver: c.receiveChats,
	}[c.Role]
	if err := role(ctx); ctx.Err() == nil {
		return fmt.Errorf("the %s stopped by itself: %w", c.Role, err)
	}
	if err := c.client.Close(context.Background()); err != nil {
		return err
	}
	return goleak.Find(before)
}

// childSay is one unbuffered write, so what a child has said outlives it.
func childSay(format string, args ...any) { fmt.Fprintf(os.Stdout, format+"\n", args...) }

// childDie is SIGKILL.
func childDie() {
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	select {}
}

// childProcess is the test's view of a child.
type childProcess struct {
	cmd   *exec.Cmd
	input io.WriteCloser
	// gone is closed once it has ended and all its lines are heard.
	gone chan struct{}
}

func startChild(t *testing.T, job childJob, hear func(line string)) *childProcess {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	encoded, err := json.Marshal(job)
	must(t, err)
	p := &childProcess{cmd: exec.Command(self), gone: make(chan struct{})}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), childVariable+"="+string(encoded)), os.Stderr
	p.input, err = p.cmd.StdinPipe()
	must(t, err)
	output, err := p.cmd.StdoutPipe()
	must(t, err)
	must(t, p.cmd.Start())
	go func() {
		defer close(p.gone)
		lines := bufio.NewScanner(output)
		for lines.Buffer(nil, 16<<20); lines.Scan(); {
			hear(lines.Text())
		}
		_ = p.cmd.Wait() // ProcessState has the outcome.
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *childProcess) kill() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.gone
}

func (p *childProcess) isGone() bool {
	select {
	case <-p.gone:
		return true
	default:
		return false
	}
}
