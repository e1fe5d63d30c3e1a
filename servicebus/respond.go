package servicebus

import (
	"context"
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/reply"
	"github.com/relbus/relbus/mapping"
)

const (
	// problemType is the content type of a reply that tells of a failure, from RFC 9457.
	problemType = "application/problem+json"
	// maxProblem is how many characters of an error's text a reply carries.
	maxProblem = 4096

	reasonInvalidReplyTo = "InvalidReplyTo"
)

// problem is the body of such a reply.
type problem struct {
	Detail string `json:"detail"`
}

// Respond returns a handler that answers [Request] calls, for any [Processor]. It decodes the
// body for handle, and has client send the result as JSON. The request is completed only once
// the broker has the reply, so after a fault handle may run again.
//
// An error from handle goes to the caller as a [*ReplyError], and completes the request too. One from
// [DeadLetter], and a body that does not decode, also dead-letter it. After one from [RetryAfter], a
// panic, or an error once the context has ended, the request is retried, and the caller goes on waiting.
//
// Any other sender can name a queue or topic in ReplyTo. The reply's CorrelationID is the request's MessageID,
// and its SessionID the request's ReplyToSessionID. If no reply can be sent there, the request is dead-lettered as "InvalidReplyTo".
func Respond[T, Reply any](client *Client, handle func(ctx context.Context, value T, m *ReceivedMessage) (Reply, error)) Handler {
	if client == nil || handle == nil {
		return nil
	}
	return func(ctx context.Context, m *ReceivedMessage) error {
		r, err := newReplier(client, m)
		if buserr.HasCode(err, CodeClosed) {
			return err
		} else if err != nil {
			return DeadLetter(reasonInvalidReplyTo, err)
		}
		var result Reply
		failure := JSON(func(ctx context.Context, value T, m *ReceivedMessage) (err error) {
			result, err = handle(ctx, value, m)
			return err
		})(ctx, m)
		if failure != nil {
			return r.fail(ctx, failure)
		}
		answer, err := NewJSONMessage(result, &r.envelope)
		if err != nil {
			return r.fail(ctx, err)
		}
		if err = r.send(ctx, answer); errors.Is(err, ErrMessageTooLarge) {
			return r.fail(ctx, fmt.Errorf("the reply of %d bytes was not sent: %w", len(answer.Body), err))
		}
		return err
	}
}

// replier answers one request.
type replier struct {
	client   *Client
	address  string
	envelope Message
	// entity is nil if the address is the reply queue of a Request.
	entity *Sender
}

func newReplier(client *Client, request *ReceivedMessage) (r *replier, err error) {
	r = &replier{client: client, address: orZero(request.ReplyTo)}
	r.envelope = Message{CorrelationID: new(request.MessageID), SessionID: request.ReplyToSessionID}
	switch {
	case r.address == "":
		err = errors.New("the message has no ReplyTo: send it with Request, or name a queue or topic there")
	case !reply.IsQueue(r.address):
		r.entity, err = client.NewSender(r.address, nil)
	}
	return r, err
}

// fail tells the caller of a failure, unless there is to be another try. It returns the handler's result.
func (r *replier) fail(ctx context.Context, failure error) error {
	asked, _ := errors.AsType[verdict](failure)
	if _, isRetry := asked.(*retryError); isRetry || ctx.Err() != nil {
		return failure
	}
	r.envelope.ContentType = new(problemType)
	answer, err := NewJSONMessage(problem{fmt.Sprintf("%.*s", maxProblem, failure.Error())}, &r.envelope)
	if err == nil {
		err = r.send(ctx, answer)
	}
	if asked != nil { // The dead letter keeps the failure, whether or not the caller has heard of it.
		return failure
	}
	r.client.bus.Transport.Log.Info("a request failed", "message_id", *r.envelope.CorrelationID, "error", failure)
	return err
}

func (r *replier) send(ctx context.Context, answer *Message) error {
	if r.entity != nil {
		err := r.entity.SendMessage(ctx, answer, nil)
		if buserr.HasCode(err, CodeNotFound) {
			return DeadLetter(reasonInvalidReplyTo, err)
		}
		return err
	}
	encoded, err := answer.encode()
	if err != nil {
		return err
	}
	// Telemetry gets one name for all reply queues, which are as many as there have been callers.
	messages := []broker.Message{encoded}
	end := r.client.observe(mapping.QueueRef(names.Helper(reply.Role, "", ""))).beginSend(ctx, OperationSend, messages)
	arrived, err := r.client.bus.Outbox.Send(ctx, r.address, messages[0])
	if err == nil && !arrived {
		r.client.bus.Transport.Log.Info("a reply is dropped, as its caller has gone", "message_id", *r.envelope.CorrelationID)
	}
	return end.with(err)
}
