// Package integration_test holds every test that needs RabbitMQ, so that one
// broker serves them all. Package testbroker says where it comes from.
package integration_test

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/testenv/testbroker"
)

func TestMain(m *testing.M) {
	code := testbroker.Main(leakChecked{m})
	_ = os.RemoveAll(cliDir)
	_ = os.RemoveAll(releasedDir)
	os.Exit(code)
}

// leakChecked fails a run that leaves goroutines behind, other than those that
// keep the broker running.
type leakChecked struct{ m *testing.M }

func (l leakChecked) Run() int {
	before := goleak.IgnoreCurrent()
	if code := l.m.Run(); code != 0 {
		return code
	}
	if err := goleak.Find(before); err != nil {
		fmt.Fprintln(os.Stderr, "goleak:", err)
		return 1
	}
	return 0
}
