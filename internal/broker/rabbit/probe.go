package rabbit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
)

// probeTimeout bounds a question about the queue, which may have to wait for a channel.
const probeTimeout = 5 * time.Second

// Parking needs two facts that AMQP tells only by a refusal, which the broker
// logs and which may end the connection. So the whole process remembers them.
var (
	queueKinds     = newFacts[fitness](10 * time.Minute)
	consumerLimits = newFacts[int](24 * time.Hour)
)

// fitness says whether a queue's consumers can be parked.
type fitness uint8

const (
	queueFit fitness = iota
	queueUnsure
	queueGone
	queueUnfit
	// queueForeign is another tool's quorum queue, which may have a single active consumer.
	queueForeign
)

// probe finds out what parking must know of a queue and of the connection's node.
type probe struct {
	conn  *conn
	queue string
}

// health asks whether the queue has a leader. Without one, a consume or a
// cancel costs the whole connection, while a verdict would only have waited.
func (p probe) health() fitness {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	switch stats, err := p.conn.StatQueue(ctx, p.queue); {
	case broker.Is(err, broker.CodeNotFound):
		return queueGone
	case broker.Is(err, broker.CodeAccessRefused): // Such a user cannot find out.
		return queueFit
	case err != nil, stats.Consumers == 0: // A leader would have counted the holder.
		return queueUnsure
	}
	return queueFit
}

// kind is queueFit for a quorum queue without a single active consumer. Others would not merge the
// parked consumer with the cancelled one, and strand nothing. Only with mayGet does it look into a queueForeign.
func (p probe) kind(ctx context.Context, mayGet bool) fitness {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	kind, isKnown := queueKinds.get(p.queueSubject())
	if isKnown && (kind != queueForeign || !mayGet) {
		return kind
	}
	var err error
	if !isKnown {
		kind, err = p.kindByLayout(ctx)
	}
	if err == nil && kind == queueForeign && mayGet {
		kind, err = queueFit, p.tryGet(ctx)
	}
	switch {
	case broker.Is(err, broker.CodeNotFound):
		return queueGone
	case broker.Is(err, broker.CodeAccessRefused), broker.Is(err, broker.CodeLocked):
		kind = queueUnfit
	case err != nil:
		return queueUnsure
	}
	queueKinds.set(p.queueSubject(), kind)
	return kind
}

// forgetKind is for a queue that may have been replaced by another of its name.
func (p probe) forgetKind() { queueKinds.forget(p.queueSubject()) }

// kindByLayout goes by relbus's layout, in which only partitions have a single active consumer.
func (p probe) kindByLayout(ctx context.Context) (fitness, error) {
	helper, isHelper := naming.ParseHelper(p.queue)
	if helper.Role == naming.RolePartition {
		return queueUnfit, nil
	}
	if isQuorum, err := p.isQuorum(ctx); !isQuorum {
		return queueUnfit, err
	}
	if _, isDead := naming.ParseDeadLetterQueue(p.queue); isHelper || isDead {
		return queueFit, nil
	}
	switch err := p.conn.StatExchange(ctx, naming.DeadLetterExchange(p.queue)); {
	case broker.Is(err, broker.CodeNotFound):
		return queueForeign, nil
	case broker.Is(err, broker.CodeAccessRefused): // A user with few rights may not ask.
		return queueFit, nil
	default:
		return queueFit, err
	}
}

// tryGet takes a message and gives it back. A quorum queue with a single active consumer refuses that with CodeLocked.
func (p probe) tryGet(ctx context.Context) error {
	return p.conn.call(ctx, func(ch *channel) error {
		d, ok, err := ch.Get(p.queue, false)
		if !ok {
			return err
		}
		return ch.Nack(d.DeliveryTag, false, true)
	})
}

// isQuorum asks for a consumer with an argument that only a stream takes. The
// refusal names the queue's type, unless a very long name leaves no room for that.
func (p probe) isQuorum(ctx context.Context) (bool, error) {
	err := p.conn.call(ctx, func(ch *channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		if _, err := ch.Consume(p.queue, "", false, false, false, false, amqp.Table{"x-stream-offset": "next"}); err != nil {
			return err
		}
		return ch.Close()
	})
	if refusal, ok := errors.AsType[*broker.Error](err); ok && refusal.Code == broker.CodePrecondition {
		return strings.HasSuffix(refusal.Text, " of queue type rabbit_quorum_queue"), nil
	}
	return false, err
}

// consumerLimit is the node's consumer_max_per_channel, once a reader has run into it.
func (p probe) consumerLimit() int {
	if limit, known := consumerLimits.get(p.nodeSubject()); known {
		return limit
	}
	return math.MaxInt
}

// learnConsumerLimit looks for the limit in the reply that closed a reader's channel.
func (p probe) learnConsumerLimit(reply *amqp.Error) {
	var limit int
	if _, err := fmt.Sscanf(replyText(reply), "reached maximum (%d) of consumers per channel", &limit); err == nil {
		consumerLimits.set(p.nodeSubject(), limit)
	}
}

func (p probe) nodeSubject() subject {
	return subject{address: p.conn.socket.tcp.RemoteAddr().String()}
}

func (p probe) queueSubject() subject {
	return subject{address: p.nodeSubject().address, vhost: p.conn.amqp.Config.Vhost, queue: p.queue}
}
