package rabbit

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The broker is asked again after as long as it has been refusing, within these
// bounds, since others may have closed channels or the limit may have been raised.
const (
	minCeilingLife = time.Second
	maxCeilingLife = 30 * time.Second
)

// RabbitMQ 3 puts the number in brackets.
var channelLimitNumber = regexp.MustCompile(`limit of \(?(\d+)\)?$`)

// channelBudget counts the channels of one dialer's connections. The broker
// answers a channel over the user's or the node's limit by closing the whole
// connection, which costs its readers their locks. So once that has happened,
// the budget itself refuses the channels that would bring it about again.
type channelBudget struct {
	// limited is closed at the broker's first refusal.
	limited  chan struct{}
	refusals refusals

	mu       sync.Mutex
	channels []*amqp.Channel
	opening  int
	// ceiling is how many channels the dialer had at the last refusal. It is enforced until expiry.
	ceiling int
	expiry  time.Time
	cause   limitError
}

func newChannelBudget(patience time.Duration) *channelBudget {
	return &channelBudget{limited: make(chan struct{}), refusals: refusals{patience: patience}}
}

// allowed is how many channels the dialer may expect to get, once limited is closed.
func (b *channelBudget) allowed() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ceiling
}

func (b *channelBudget) open(connection *amqp.Connection) (*amqp.Channel, error) {
	others, err := b.reserve()
	if err != nil {
		return nil, err
	}
	ch, err := connection.Channel()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.opening--
	if err == nil {
		b.channels = append(b.channels, ch)
	} else if reply, ok := errors.AsType[*amqp.Error](err); ok && isChannelLimit(reply) {
		err = b.refusedLocked(replyText(reply), others)
	}
	return ch, err
}

// reserve makes room for a channel, and returns how many others there are.
func (b *channelBudget) reserve() (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.channels = slices.DeleteFunc(b.channels, (*amqp.Channel).IsClosed)
	others := len(b.channels) + b.opening
	if now := time.Now(); now.Before(b.expiry) && others >= b.ceiling {
		return 0, b.refusals.refuse(now, b.cause)
	}
	b.opening++
	return others, nil
}

func (b *channelBudget) refusedLocked(text string, others int) error {
	b.ceiling, b.cause = others, channelLimitError(text)
	if match := channelLimitNumber.FindStringSubmatch(text); match != nil {
		limit, _ := strconv.Atoi(match[1]) // One out of range comes back as the largest int.
		b.ceiling = min(others, limit)
	}
	now := time.Now()
	b.expiry = now.Add(min(max(b.refusals.note(now), minCeilingLife), maxCeilingLife))
	if !isClosed(b.limited) {
		close(b.limited)
	}
	return b.refusals.refuse(now, b.cause)
}
