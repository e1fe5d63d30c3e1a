package testbroker

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// skipList has the tests that were skipped for want of a node of their own, which go test shows only with -v.
type skipList struct {
	mu    sync.Mutex
	tests []string
	cause error
}

func (l *skipList) add(test string, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tests, l.cause = append(l.tests, test), cause
}

// summary is "" if none was skipped.
func (l *skipList) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.tests) == 0 {
		return ""
	}
	tests := slices.Sorted(slices.Values(l.tests))
	var topLevel []string
	for _, test := range tests {
		name, _, _ := strings.Cut(test, "/")
		topLevel = append(topLevel, name)
	}
	return fmt.Sprintf("testbroker: SKIPPED, as they need a RabbitMQ node of their own, which a container cannot be:\n\t%s\n"+
		"testbroker: %v\ntestbroker: then run: make test-broker TESTFLAGS=\"-run '%s'\"\n",
		strings.Join(tests, "\n\t"), l.cause, strings.Join(slices.Compact(topLevel), "|"))
}
