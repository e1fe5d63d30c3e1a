package policy

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/relbus/relbus/internal/broker"
)

// matchTimeout ends a match that backtracks without end.
const matchTimeout = time.Second

// pcreOnly finds syntax that regexp2 takes, but reads in another way than PCRE:
// possessive quantifiers, quoting, and some escapes.
var pcreOnly = regexp.MustCompile(`(^|[^\\])(\\\\)*(\\[QEKRXNChHvVg]|[*+?}]\+)`)

var (
	classicKeys = []string{
		"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure",
		"max-priority", "queue-mode", "queue-master-locator",
	}
	streamKeys = []string{"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
	quorumKeys = []string{"delivery-limit", "dead-letter-strategy", "target-group-size"}
	memoryKeys = []string{"max-in-memory-length", "max-in-memory-bytes"}
	jmsKeys    = []string{"selector-fields", "selector-field-max-bytes"}

	// lackedKeys are the keys for which a queue of each type passes over a whole policy.
	lackedKeys = map[string][]string{
		"classic": slices.Concat(streamKeys, quorumKeys, memoryKeys, jmsKeys),
		"quorum":  slices.Concat(classicKeys, streamKeys, jmsKeys),
		"stream": slices.Concat(classicKeys, quorumKeys, memoryKeys, jmsKeys,
			[]string{"expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "max-length", "overflow"}),
	}
	applyToNames = map[string]string{"classic": "classic_queues", "quorum": "quorum_queues", "stream": "streams"}
)

// Matcher works out which policies RabbitMQ would put a queue under. It is for one goroutine.
type Matcher struct {
	version  broker.Version
	policies []*pattern
}

// pattern is a policy with its compiled pattern, or the reason why it cannot be tried.
type pattern struct {
	broker.Policy
	compiled *regexp2.Regexp
	err      error
}

// NewMatcher takes all the policies of a virtual host.
func NewMatcher(policies []broker.Policy, version broker.Version) Matcher {
	m := Matcher{version: version}
	for _, p := range policies {
		compiled, err := compile(p.Pattern)
		m.policies = append(m.policies, &pattern{p, compiled, err})
	}
	return m
}

func compile(text string) (*regexp2.Regexp, error) {
	if found := pcreOnly.FindStringSubmatch(text); found != nil {
		return nil, fmt.Errorf("%s is not understood here", found[3])
	}
	// The option adds PCRE's [[:alpha:]] and (?P<name>), and keeps \w and \d to ASCII as PCRE does.
	compiled, err := regexp2.Compile(asBytes(text), regexp2.RE2)
	if err == nil {
		compiled.MatchTimeout = matchTimeout
	}
	return compiled, err
}

// asBytes makes a character of each byte, since RabbitMQ matches bytes.
func asBytes(text string) string {
	var b strings.Builder
	for _, octet := range []byte(text) {
		b.WriteRune(rune(octet))
	}
	return b.String()
}

// Governing returns the matching policies of the highest priority, for each of
// the two kinds. Between equals RabbitMQ's choice is undefined, so it returns them all.
func (m Matcher) Governing(queue, queueType string) []broker.Policy {
	best := map[bool][]broker.Policy{}
	for _, p := range m.policies {
		rivals := best[p.Operator]
		switch {
		case !m.appliesTo(p.Policy, queueType) || !p.matches(queue):
		case len(rivals) == 0 || p.Priority > rivals[0].Priority:
			best[p.Operator] = []broker.Policy{p.Policy}
		case p.Priority == rivals[0].Priority:
			best[p.Operator] = append(rivals, p.Policy)
		}
	}
	return append(best[false], best[true]...)
}

// Untried yields each policy whose pattern could not be tried so far, with the reason. Governing passes over those.
func (m Matcher) Untried() iter.Seq2[broker.Policy, error] {
	return func(yield func(broker.Policy, error) bool) {
		for _, p := range m.policies {
			if p.err != nil && !yield(p.Policy, p.err) {
				return
			}
		}
	}
}

func (m Matcher) appliesTo(p broker.Policy, queueType string) bool {
	for key := range p.Definition {
		if slices.Contains(lackedKeys[queueType], key) ||
			key == "queue-leader-locator" && queueType == "classic" && !m.version.AtLeast(broker.Version{4}) {
			return false
		}
	}
	return p.ApplyTo == "all" || p.ApplyTo == "queues" || p.ApplyTo == applyToNames[queueType]
}

// matches is false for a pattern that cannot be tried, and then p.err is set.
func (p *pattern) matches(queue string) bool {
	if p.err != nil {
		return false
	}
	matched, err := p.compiled.MatchString(asBytes(queue))
	if err != nil {
		p.err = fmt.Errorf("a match takes over %v", matchTimeout)
	}
	return matched
}
