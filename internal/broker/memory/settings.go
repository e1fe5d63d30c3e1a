package memory

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
	"github.com/relbus/relbus/routing"
)

// The values of "x-queue-type".
const (
	classicQueue = "classic"
	quorumQueue  = "quorum"
	streamQueue  = "stream"
)

// The values of "x-overflow".
const (
	dropHead         = "drop-head"
	rejectPublish    = "reject-publish"
	rejectPublishDLX = "reject-publish-dlx"
)

const (
	unlimited            = math.MaxInt64
	defaultDeliveryLimit = 20
	maxTTLMillis         = 315_360_000_000
)

// settings is what a queue's arguments and policies ask for.
type settings struct {
	known routing.Table // the arguments that a second declare must repeat

	kind          string
	overflow      string
	maxLength     int64
	maxBytes      int64
	deliveryLimit int64
	messageTTL    time.Duration
	idleTTL       time.Duration
	singleActive  bool
	delayedRetry  delayedRetry

	deadExchange    string
	hasDeadExchange bool
	deadKey         string
	hasDeadKey      bool
	keepsDead       bool // until another queue takes them
}

// argument is a queue argument that RabbitMQ checks. It ignores all others.
type argument struct {
	name  string
	kinds []string
	// parse returns the value as an int64, string or bool, or says what it must be.
	parse func(value any) (parsed any, want string)
}

var (
	anyQueue   = []string{classicQueue, quorumQueue, streamQueue}
	workQueues = []string{classicQueue, quorumQueue}
	quorumOnly = []string{quorumQueue}
	streamOnly = []string{streamQueue}
)

var knownArguments = []argument{
	{"x-queue-type", anyQueue, oneOf(anyQueue...)},
	{"x-expires", workQueues, between(1, maxTTLMillis)},
	{"x-message-ttl", workQueues, between(0, maxTTLMillis)},
	{"x-dead-letter-exchange", workQueues, ofType[string]},
	{"x-dead-letter-routing-key", workQueues, ofType[string]},
	{"x-dead-letter-strategy", quorumOnly, oneOf("at-most-once", "at-least-once")},
	{"x-max-length", workQueues, between(0, unlimited)},
	{"x-max-length-bytes", anyQueue, between(0, unlimited)},
	{"x-overflow", workQueues, oneOf(dropHead, rejectPublish, rejectPublishDLX)},
	{"x-single-active-consumer", workQueues, ofType[bool]},
	{"x-delivery-limit", quorumOnly, between(math.MinInt64, unlimited)},
	{"x-quorum-initial-group-size", quorumOnly, between(1, unlimited)},
	{"x-max-age", streamOnly, ofType[string]},
	{"x-stream-max-segment-size-bytes", streamOnly, between(0, unlimited)},
	{"x-initial-cluster-size", streamOnly, between(1, unlimited)},
}

// knownArguments43 adds those of RabbitMQ 4.3.
var knownArguments43 = slices.Concat(knownArguments, []argument{
	{"x-delayed-retry-type", quorumOnly, ofType[string]},
	{"x-delayed-retry-min", quorumOnly, between(0, maxTTLMillis)},
	{"x-delayed-retry-max", quorumOnly, between(0, maxTTLMillis)},
})

func oneOf(choices ...string) func(any) (any, string) {
	return func(value any) (any, string) {
		if text, ok := value.(string); ok && slices.Contains(choices, text) {
			return text, ""
		}
		return nil, fmt.Sprintf("one of %q", choices)
	}
}

func between(low, high int64) func(any) (any, string) {
	return func(value any) (any, string) {
		if n, ok := integer.Of(value); ok && low <= n && n <= high {
			return n, ""
		}
		return nil, fmt.Sprintf("an integer from %d to %d", low, high)
	}
}

func ofType[T any](value any) (any, string) {
	v, ok := value.(T)
	if !ok {
		return nil, fmt.Sprintf("a %T", v)
	}
	return v, ""
}

// checkArguments returns the known arguments of a queue, parsed.
func checkArguments(q routing.Queue, arguments []argument) (routing.Table, error) {
	invalid := func(name, why string) error {
		return refuse(broker.CodePrecondition, "invalid arg '%s' for queue %q: %s", name, q.Name, why)
	}
	known := routing.Table{"x-queue-type": classicQueue}
	for _, arg := range arguments {
		value, given := q.Arguments[arg.name]
		if !given {
			continue
		}
		if kind := known["x-queue-type"].(string); !slices.Contains(arg.kinds, kind) {
			return nil, invalid(arg.name, "a "+kind+" queue does not take it")
		}
		parsed, want := arg.parse(value)
		if want != "" {
			return nil, invalid(arg.name, "it must be "+want)
		}
		known[arg.name] = parsed
	}
	if known["x-dead-letter-routing-key"] != nil && known["x-dead-letter-exchange"] == nil {
		return nil, invalid("x-dead-letter-routing-key", "it needs an x-dead-letter-exchange")
	}
	if _, given := q.Arguments["x-max-priority"]; given {
		return nil, invalid("x-max-priority", "the offline broker has no priority queues; use RabbitMQ")
	}
	return known, nil
}

func parseSettings(q routing.Queue, is43 bool) (settings, error) {
	arguments := knownArguments
	if is43 {
		arguments = knownArguments43
	}
	known, err := checkArguments(q, arguments)
	if err != nil {
		return settings{}, err
	}
	s := settings{known: known, kind: known["x-queue-type"].(string), singleActive: known["x-single-active-consumer"] == true}
	return s, nil
}

// resolve sets all that a policy can change, from the arguments and a policy's definition.
func (s *settings) resolve(definition routing.Table) {
	// The stricter of two limits holds. Otherwise the argument wins, but for two keys of a quorum queue.
	value := func(key string) any {
		if s.kind == quorumQueue && (key == "overflow" || key == "delayed-retry-type") {
			return merge(definition[key], s.known["x-"+key])
		}
		return merge(s.known["x-"+key], definition[key])
	}
	s.overflow = valueOr(value("overflow"), dropHead)
	s.maxLength = valueOr[int64](value("max-length"), unlimited)
	s.maxBytes = valueOr[int64](value("max-length-bytes"), unlimited)
	s.deliveryLimit = valueOr[int64](value("delivery-limit"), defaultDeliveryLimit)
	s.messageTTL = millis(value("message-ttl"))
	s.idleTTL = millis(value("expires"))
	s.deadExchange, s.hasDeadExchange = value("dead-letter-exchange").(string)
	s.deadKey, s.hasDeadKey = value("dead-letter-routing-key").(string)
	s.keepsDead = s.hasDeadExchange && value("dead-letter-strategy") == "at-least-once" && s.overflow == rejectPublish
	if s.kind == quorumQueue {
		s.delayedRetry = resolveDelayedRetry(value("delayed-retry-type"), value("delayed-retry-min"), value("delayed-retry-max"))
	}
	if s.kind != quorumQueue || s.deliveryLimit < 0 {
		s.deliveryLimit = unlimited
	}
	if s.kind == quorumQueue && s.overflow == rejectPublishDLX {
		s.overflow = dropHead
	}
}

func valueOr[T any](value any, fallback T) T {
	if v, ok := value.(T); ok {
		return v
	}
	return fallback
}

func millis(value any) time.Duration {
	if n, ok := value.(int64); ok {
		return time.Duration(n) * time.Millisecond
	}
	return unlimited
}

// checkSame refuses a second declare that asks for something else.
func (s *settings) checkSame(queue string, wanted settings) error {
	show := func(value any) string {
		if value == nil {
			return "none"
		}
		return fmt.Sprintf("%#v", value)
	}
	for _, arg := range knownArguments43 {
		if have, want := s.known[arg.name], wanted.known[arg.name]; have != want {
			return refuse(broker.CodePrecondition, "inequivalent arg '%s' for queue %q: received %s but current is %s",
				arg.name, queue, show(want), show(have))
		}
	}
	return nil
}
