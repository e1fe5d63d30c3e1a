package rabbit

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

const (
	maxLimitPatience = 30 * time.Second
	// refusalMemory is the pause after which a refusal starts a new run of them.
	refusalMemory = time.Minute
)

// limitPatience is how long a connection or channel limit counts as a passing
// fault. After a network fault the broker goes on counting the dead connections
// and their channels until it has missed their heartbeats.
func limitPatience(heartbeat time.Duration) time.Duration { return min(3*heartbeat, maxLimitPatience) }

// limitError says that the broker allows no more connections or channels.
type limitError string

func (e limitError) Error() string { return string(e) }

// ReachedLimit says which connection or channel limit caused err and how to raise it, if one did.
func ReachedLimit(err error) (string, bool) {
	limit, ok := errors.AsType[limitError](err)
	return string(limit), ok
}

func connectionLimitError(text string) limitError {
	setting := "max-connections with rabbitmqctl set_vhost_limits"
	switch {
	case strings.Contains(text, "node connection limit ("):
		setting = "connection_max in rabbitmq.conf"
	case strings.Contains(text, "user connection limit ("):
		setting = "max-connections with rabbitmqctl set_user_limits"
	}
	return limitError(text + ": raise " + setting + ", or share one client, since each needs two connections")
}

func isChannelLimit(reply *amqp.Error) bool {
	text := replyText(reply)
	return reply.Code == amqp.NotAllowed &&
		(strings.HasPrefix(text, "number of channels opened for user") || strings.HasPrefix(text, "number of channels opened on node"))
}

func channelLimitError(text string) limitError {
	setting := "max-channels with rabbitmqctl set_user_limits"
	if strings.HasPrefix(text, "number of channels opened on node") {
		setting = "channel_max_per_node in rabbitmq.conf"
	}
	return limitError(text + ": raise " + setting + ", or receive from fewer entities and sessions at once, since each needs a channel")
}

// isQueueLimit goes by the start of the reply, which no other refusal shares,
// because a long queue name pushes the rest out of its 255 bytes.
func isQueueLimit(reply *amqp.Error) bool {
	return reply.Code == amqp.PreconditionFailed && strings.HasPrefix(replyText(reply), "cannot declare queue '")
}

func queueLimitError(text string) error {
	const vhost, cluster = "max-queues with rabbitmqctl set_vhost_limits", "cluster_queue_limit in rabbitmq.conf"
	setting := vhost + " or " + cluster
	switch {
	case strings.Contains(text, "': queue limit in vhost"):
		setting = vhost
	case strings.Contains(text, "': queue limit in cluster"):
		setting = cluster
	}
	return fmt.Errorf("%w: %s: delete queues that are not needed, or raise %s", broker.ErrQueueLimit, text, setting)
}

// refusals times a run of refusals for one limit, to tell a passing shortage from a lasting one.
type refusals struct {
	patience time.Duration

	mu          sync.Mutex
	first, last time.Time
}

// note adds a refusal to the run, and returns how long that has lasted.
func (r *refusals) note(now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.last) > refusalMemory {
		r.first = now
	}
	r.last = now
	return now.Sub(r.first)
}

// refuse notes a refusal and returns its error. That wraps ErrClosed, which
// callers retry, only until the run has outlasted the patience.
func (r *refusals) refuse(now time.Time, cause limitError) error {
	if r.note(now) < r.patience {
		return fmt.Errorf("%w: %w", broker.ErrClosed, cause)
	}
	return cause
}

func (r *refusals) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = time.Time{}
}
