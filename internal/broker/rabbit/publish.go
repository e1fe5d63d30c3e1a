package rabbit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

var bodyLimitReply = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// publication is one call of Publish.
type publication struct {
	conn      *conn
	via       *publishChannel
	messages  []broker.Message
	mandatory bool
	// flights has an element for each message, with no confirm if that was not written.
	flights []flight
	errs    []error
}

func (c *conn) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) []error {
	if len(messages) == 0 {
		return nil
	}
	if err := checkName("exchange name", exchange); err != nil {
		return slices.Repeat([]error{err}, len(messages))
	}
	l, err := c.publishing.acquire(ctx, exchange, len(messages))
	if err != nil {
		return slices.Repeat([]error{err}, len(messages))
	}
	defer c.publishing.release(l, len(messages))
	c.socket.watchdog.hasPublished.Store(true)
	c.socket.publishers.Add(1)
	defer c.socket.publishers.Add(-1)

	p := publication{conn: c, via: l, messages: messages, mandatory: mandatory, flights: make([]flight, len(messages))}
	p.writeAll(ctx)
	p.awaitConfirms(ctx)
	for i, err := range p.errs {
		p.errs[i] = blameName(exchange, err)
	}
	return p.errs
}

func (p *publication) fail(i int, err error) {
	if p.errs == nil {
		p.errs = make([]error, len(p.messages))
	}
	p.errs[i] = err
}

func (p *publication) writeAll(ctx context.Context) {
	p.conn.socket.cork()
	defer p.conn.socket.uncork()
	scratch := amqp.Table{}
	for i := range p.messages {
		publishing, err := p.conn.limits.encode(&p.messages[i], scratch)
		if err == nil {
			err = p.write(ctx, &p.flights[i], &p.messages[i], &publishing)
		}
		if err != nil {
			p.fail(i, err)
		}
	}
}

func (p *publication) write(ctx context.Context, f *flight, m *broker.Message, publishing *amqp.Publishing) (err error) {
	if err := p.conn.socket.awaitRoom(ctx); err != nil {
		return err
	}
	if !p.mandatory {
		if f.confirm, err = p.via.channel.PublishWithDeferredConfirm(p.via.exchange, m.Key, false, false, *publishing); err != nil {
			return p.closedError(m)
		}
		return nil
	}
	for {
		twin, err := p.via.returns.launch(f, p.via.exchange, m.Key, publishing)
		if err != nil {
			return p.closedError(m)
		}
		if twin == nil {
			return nil
		}
		p.conn.socket.uncork()
		err = wait(ctx, twin.confirm.Done())
		p.conn.socket.cork()
		if err != nil {
			return err
		}
		p.via.returns.land(twin)
	}
}

func (p *publication) awaitConfirms(ctx context.Context) {
	var abandoned []*flight
	// Confirms come mostly in order, so waiting for the last spares a wake-up for each of the others.
	if last := p.flights[len(p.flights)-1].confirm; last != nil {
		_ = wait(ctx, last.Done()) // The loop finds the same error.
	}
	for i := range p.flights {
		f := &p.flights[i]
		if f.confirm == nil {
			continue
		}
		if err := wait(ctx, f.confirm.Done()); err != nil {
			p.fail(i, err)
			abandoned = append(abandoned, f)
			continue
		}
		switch {
		case p.mandatory && p.via.returns.land(f):
			p.fail(i, broker.ErrUnroutable)
		case f.confirm.Acked():
		case p.via.channel.IsClosed(): // The library reports this as a nack too.
			p.fail(i, p.closedError(&p.messages[i]))
		default:
			p.fail(i, broker.ErrNacked)
		}
	}
	if p.mandatory && len(abandoned) > 0 {
		p.via.returns.landLater(p.conn, abandoned)
	}
}

// closedError says what the closing of the channel means for m. Where the broker
// refused one message, the others only lost their channel.
func (p *publication) closedError(m *broker.Message) error {
	reply := p.via.channel.cause()
	text := replyText(reply)
	_, topic, aboutTopic := strings.Cut(text, "access to topic ")
	innocent := aboutTopic && !strings.HasPrefix(topic, clipReply("'"+m.Key+"'"))
	if match := bodyLimitReply.FindStringSubmatch(text); match != nil && reply.Code == amqp.PreconditionFailed {
		limit, _ := strconv.ParseInt(match[1], 10, 64)
		p.conn.limits.body.Store(limit)
		if err := p.conn.limits.checkBody(m); err != nil {
			return err
		}
		innocent = true
	}
	if innocent {
		return fmt.Errorf("%w: another message closed the channel: %s", broker.ErrClosed, text)
	}
	return p.conn.translate(reply)
}

// clipReply cuts text to the part that is sure to fit in a reply.
func clipReply(text string) string { return text[:min(len(text), 200)] }
