package testbroker

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// watchdog kills its process group when its input closes, so that nothing
// outlives a test binary that panics or is killed.
const watchdog = `exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-`

// process is a program and its children, in a process group of their own.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	output transcript
	// cut closes the watchdog's input.
	cut func() error
}

func startProcess(dir string, env []string, args ...string) (*process, error) {
	p := &process{exited: make(chan struct{})}
	p.cmd = exec.CommandContext(context.Background(), "sh", append([]string{"-c", watchdog, "sh"}, args...)...)
	p.cmd.Dir, p.cmd.Env = dir, env
	// Wait waits for these to close, and so for the children too.
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	if err := isolate(p.cmd); err != nil {
		return nil, err
	}
	input, err := p.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	p.cut = input.Close
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // It is meant to end by a signal.
	}()
	return p, nil
}

func (p *process) kill() {
	_ = p.cut() // It is closed already if the program has ended.
	<-p.exited
}

// terminate asks the program to end, and kills it if ctx ends first.
func (p *process) terminate(ctx context.Context) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It fails only if the program has ended.
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.kill()
	}
}

// await polls until the program is ready. If it never is, the program is
// killed and the error has its output.
func (p *process) await(ctx context.Context, ready func() bool) error {
	for !ready() {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-p.exited:
			return fmt.Errorf("it exited:\n%s", &p.output)
		case <-ctx.Done():
			p.kill()
			return fmt.Errorf("%w:\n%s", ctx.Err(), &p.output)
		}
	}
	return nil
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
