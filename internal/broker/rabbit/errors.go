package rabbit

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

// unreachableQueue matches the 404s of a queue that exists.
var unreachableQueue = regexp.MustCompile(`down or inaccessible|crashed|stopped by supervisor|timeout|failed to perform`)

func refusef(code broker.Code, format string, args ...any) error {
	return &broker.Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// translate turns the outcome of a library call into the broker interface's terms.
// A reply that closed the whole connection was not this call's refusal, or need not be.
func (c *conn) translate(err error) error {
	reply, isReply := errors.AsType[*amqp.Error](err)
	switch {
	case !isReply:
		return err
	case errors.Is(err, amqp.ErrChannelMax):
		return broker.ErrNoChannels
	case !reply.Server && errors.Is(c.socket.readError(), os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: nothing was heard from it for %v", broker.ErrClosed, c.socket.silence)
	case isChannelLimit(reply):
		return fmt.Errorf("%w: %w", broker.ErrClosed, channelLimitError(replyText(reply)))
	case reply.Server && reply.Code == amqp.InternalError:
		return fmt.Errorf("%w: %w: %s", broker.ErrClosed, broker.ErrInternal, reply.Reason)
	case !reply.Server || reply.Code < amqp.AccessRefused || reply.Code > amqp.PreconditionFailed:
		return fmt.Errorf("%w: %s", broker.ErrClosed, reply.Reason)
	}
	text := replyText(reply)
	if isOutOfReach(reply.Code, text) {
		return fmt.Errorf("%w: %s", broker.ErrUnavailable, text)
	}
	if isQueueLimit(reply) {
		return queueLimitError(text)
	}
	return &broker.Error{Code: broker.Code(reply.Code), Text: text}
}

// isOutOfReach tells the refusals that pass by themselves, as when a leader is being replaced.
func isOutOfReach(code int, text string) bool {
	if code == amqp.PreconditionFailed {
		return strings.HasSuffix(text, "does not have a running replica on the local node")
	}
	return code == amqp.NotFound && !strings.HasPrefix(text, "no ") && unreachableQueue.MatchString(text)
}

// replyText drops the name of the code, as in "NOT_FOUND - no queue".
func replyText(reply *amqp.Error) string {
	if _, text, ok := strings.Cut(reply.Reason, " - "); ok {
		return text
	}
	return reply.Reason
}
