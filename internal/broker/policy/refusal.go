package policy

import (
	"errors"
	"fmt"
	"strings"
)

// ErrRefused is wrapped when relbus will not begin what a policy would undo.
var ErrRefused = errors.New("exempt relbus's queues from the policy: `relbus doctor` prints the command")

// Refusal names the policy whose key stands in the way, and says what that would do.
func (l Limits) Refusal(key, effect string) error {
	var names []string
	if l.source.Policy != "" {
		names = append(names, fmt.Sprintf("policy %q", l.source.Policy))
	}
	if l.source.OperatorPolicy != "" {
		names = append(names, fmt.Sprintf("operator policy %q", l.source.OperatorPolicy))
	}
	return fmt.Errorf("queue %q has %s=%v from the broker's %s, which %s: %w",
		l.source.Name, key, l.source.Definition[key], strings.Join(names, " or "), effect, ErrRefused)
}
