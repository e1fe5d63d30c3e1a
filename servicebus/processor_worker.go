package servicebus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
)

// worker handles one message at a time.
type worker struct {
	*run
	lease *lease
}

func (w *worker) serveMessages(receiver *receive.Receiver) {
	var received []receive.Received
	receive := func() (err error) {
		received, err = receiver.Receive(w.receiving, 1, 0)
		return err
	}
	for w.inTurn(receive) {
		w.process(receiver, &received[0], nil)
	}
}

// process handles and settles a message. It returns the delay before a retry, and whether settling worked.
func (w *worker) process(receiver *receive.Receiver, received *receive.Received, session *session.Session) (delay time.Duration, isSettled bool) {
	if w.receiving.Err() != nil {
		return 0, receiver.Release(w.settling, received.Token) == nil
	}
	m := newReceivedMessage(received)
	ctx := w.lease.begin(receiver, received)
	if session != nil {
		ctx = context.WithValue(ctx, sessionKey{}, session)
	}
	ctx, end := w.observed.beginOn(ctx, OperationProcess, m)
	result := w.handler.call(ctx, m)
	w.lease.end()
	end(result)

	if result != nil {
		w.options.OnError(m, result)
	}
	delay, err := w.settle(ctx, receiver, received, m, result)
	if err != nil {
		w.options.OnError(m, fmt.Errorf("the message was not settled: %w", err))
	}
	return delay, err == nil
}

// settle goes by received, as the handler may have changed m. The handler's
// context may have ended, and serves only to tell the observer where this belongs.
func (w *worker) settle(handled context.Context, receiver *receive.Receiver, received *receive.Received, m *ReceivedMessage, result error) (delay time.Duration, err error) {
	ctx := w.settling
	if ctx.Err() != nil { // The handler has overstayed the drain, but its result still counts.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), settleGrace)
		defer cancel()
	}
	var end ending
	if result == nil {
		_, end = w.observed.beginOn(handled, OperationComplete, m)
		err = receiver.CompleteWithoutWaiting(ctx, received.Token)
	} else if dead, ok := errors.AsType[*deadLetterError](result); ok {
		_, end = w.observed.beginOn(handled, OperationDeadLetter, m)
		err = receiver.DeadLetter(ctx, received.Token, dead.reason, dead.describe(result), nil)
	} else {
		// Being cut off by the drain is no fault of the message's.
		if w.handling.Err() == nil && !receiver.IsLastDelivery(received) {
			delay = max(w.options.RetryDelay(received.DeliveryCount), 0)
		}
		_, end = w.observed.beginOn(handled, OperationAbandon, m)
		err = receiver.Retry(ctx, received.Token, delay, result.Error())
	}
	return delay, end.with(err)
}
