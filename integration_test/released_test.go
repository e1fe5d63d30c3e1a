package integration_test

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/relbus/relbus/servicebus"
)

// releasedCommit is the release whose stored data must open, and whose processes may run beside ours.
const releasedCommit = "5a645fbeaba7025950d1b756ac3baafca1e2376b"

// releasedDir holds that commit's code and the program built from it. It is removed when the tests end.
var releasedDir string

// releasedBinary builds testdata/released inside the module of the released commit.
var releasedBinary = sync.OnceValues(func() (binary string, err error) {
	if releasedDir, err = os.MkdirTemp("", "relbus-released-"); err != nil {
		return "", err
	}
	run := func(dir, name string, args ...string) error {
		cmd := exec.CommandContext(context.Background(), name, args...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
		return nil
	}
	zipped, module := filepath.Join(releasedDir, "code.zip"), filepath.Join(releasedDir, "module")
	if err := run("..", "git", "archive", "--output", zipped, releasedCommit); err != nil {
		return "", fmt.Errorf("this test needs the repository's history: run it in a clone, after `git fetch --unshallow` if that is shallow: %w", err)
	}
	code, err := zip.OpenReader(zipped)
	if err != nil {
		return "", err
	}
	defer code.Close()
	if err := errors.Join(os.CopyFS(module, code), os.CopyFS(filepath.Join(module, "released"), os.DirFS("testdata/released"))); err != nil {
		return "", err
	}
	binary = filepath.Join(releasedDir, "released.exe") // Windows needs the suffix, and others ignore it.
	return binary, run(module, "go", "build", "-buildvcs=false", "-o", binary, "./released")
})

// releasedProcess is a running client of the released commit. Its commands are in testdata/released.
type releasedProcess struct {
	t     *testing.T
	cmd   *exec.Cmd
	input io.WriteCloser

	// mu is held from an order to its reply.
	mu      sync.Mutex
	replies *json.Decoder
}

// released starts a process of the released commit on the fixture's broker. It is killed when the test ends.
func (f *fixture) released() *releasedProcess {
	f.t.Helper()
	if f.offline {
		f.t.Fatal("another process cannot reach an offline broker: use onBroker")
	}
	binary, err := releasedBinary()
	f.ok(err)
	p := &releasedProcess{t: f.t, cmd: exec.CommandContext(f.ctx, binary, f.url)}
	p.cmd.Stderr = os.Stderr
	p.input, err = p.cmd.StdinPipe()
	f.ok(err)
	output, err := p.cmd.StdoutPipe()
	f.ok(err)
	p.replies = json.NewDecoder(output)
	f.ok(p.cmd.Start())
	f.t.Cleanup(p.kill)
	return p
}

// try runs a command and returns its results. Any goroutine may call it; commands run one at a time.
func (p *releasedProcess) try(command string, args ...string) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := json.NewEncoder(p.input).Encode(append([]string{command}, args...)); err != nil {
		return nil, fmt.Errorf("the released process has ended before %s: %w", command, err)
	}
	var reply struct {
		Results []string
		Error   string
	}
	if err := p.replies.Decode(&reply); err != nil {
		return nil, fmt.Errorf("the released process has ended during %s: %w", command, err)
	}
	if reply.Error != "" {
		return reply.Results, fmt.Errorf("%s in the released process: %s", command, reply.Error)
	}
	return reply.Results, nil
}

// do is try that fails the test on an error.
func (p *releasedProcess) do(command string, args ...string) []string {
	p.t.Helper()
	results, err := p.try(command, args...)
	must(p.t, err)
	return results
}

// send sends messages as one batch. They travel as JSON, so a number among their properties becomes a float64.
func (p *releasedProcess) send(queueOrTopic string, messages ...*servicebus.Message) {
	p.t.Helper()
	args := []string{queueOrTopic}
	for _, m := range messages {
		text, err := json.Marshal(m)
		must(p.t, err)
		args = append(args, string(text))
	}
	p.do("send", args...)
}

// stop has the process close its client, and waits for it to end.
func (p *releasedProcess) stop() {
	p.t.Helper()
	must(p.t, errors.Join(p.input.Close(), p.cmd.Wait()))
}

// kill is SIGKILL. The process may have ended already.
func (p *releasedProcess) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

func TestTheReleaseAndThisVersionExchangeMessages(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		old := f.released()
		old.do("ensure", "version: 1\nqueues: [{name: jobs}]")
		old.send("jobs", about("old"))
		f.holds(f.receiver("jobs"), "old")

		f.ensure(servicebus.Queue{Name: "replies"})
		f.send("replies", about("new"))
		f.equal(old.do("take", "replies", "1"), []string{"new"})
		_, err := old.try("send", "absent", "lost")
		f.fails(err, "absent")
		old.stop()
	})
}
