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
//
//nolint:containedctx // It is a phase, as those of the run are.
type worker struct {
	*run
	lease *lease
	// receiving ends when the processor is paused or told to stop. inTurn replaces it after a pause.
	receiving context.Context
}

// inTurn calls try until it succeeds, and waits out pauses. It reports false if the run stops first.
func (w *worker) inTurn(try func() error) bool {
	w.turn.take() // Its holder honours the context.
	defer w.turn.free()
	for w.taking.Err() == nil {
		if w.receiving == nil || w.receiving.Err() != nil {
			w.receiving = w.pauses.await(w.taking, w.bus.Transport.Tasks.UntilClosing().Done())
		}
		switch err := try(); {
		case err == nil:
			return true
		case w.receiving.Err() != nil:
		case w.willNotHeal(err):
			w.fail(err)
		default:
			w.options.OnError(nil, err)
			w.sleep(troublePause)
		}
	}
	return false
}

// sleep reports false if it is cut short because the worker is to receive no more.
func (w *worker) sleep(d time.Duration) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-w.receiving.Done():
	case <-w.bus.Transport.Tasks.UntilClosing().Done():
	}
	return false
}

func (w *worker) serveMessages(receiver *receive.Receiver) {
	var received []receive.Received
	receive := func() (err error) {
		w.sleep(w.rate.untilNext()) // The wait comes first, so that no message is locked during it.
		if received, err = receiver.Receive(w.receiving, 1, 0); err == nil {
			w.rate.reserve()
		}
		return err
	}
	for w.inTurn(receive) {
		delay, _ := w.process(receiver, &received[0], nil)
		if w.takesDeadLetters() && delay > 0 && !w.retries.admit(len(received[0].Message.Body), delay) {
			w.sleep(delay)
		}
	}
}

// awaitRate keeps the lock of a session's message until the rate limit lets it start, and reports whether it may.
// A session's worker cannot wait before it receives, as it would use up starts on sessions that have nothing left.
func (w *worker) awaitRate(receiver *receive.Receiver, received *receive.Received) bool {
	wait, cancel := w.rate.reserve()
	for due := time.Now().Add(wait); wait > 0; wait = time.Until(due) {
		until, err := receiver.Renew(w.receiving, received.Token)
		if err != nil || !w.sleep(min(wait, time.Until(until)/3)) {
			cancel()
			return false
		}
		received.LockedUntil = until
	}
	return true
}

// process handles and settles a message. It returns the delay before a retry, and whether settling worked.
func (w *worker) process(receiver *receive.Receiver, received *receive.Received, session *session.Session) (delay time.Duration, isSettled bool) {
	if session != nil && !w.awaitRate(receiver, received) || w.receiving.Err() != nil {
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
	asked, _ := errors.AsType[verdict](result)
	if result == nil {
		_, end = w.observed.beginOn(handled, OperationComplete, m)
		err = receiver.CompleteWithoutWaiting(ctx, received.Token)
	} else if dead, ok := asked.(*deadLetterError); ok && !w.takesDeadLetters() {
		_, end = w.observed.beginOn(handled, OperationDeadLetter, m)
		err = receiver.DeadLetter(ctx, received.Token, dead.reason, dead.describe(result), nil)
	} else {
		if w.takesDeadLetters() || !receiver.IsLastDelivery(received) {
			delay = w.retryDelay(asked, received.DeliveryCount)
		}
		_, end = w.observed.beginOn(handled, OperationAbandon, m)
		err = receiver.Retry(ctx, received.Token, delay, result.Error())
	}
	return delay, end.with(err)
}

func (w *worker) retryDelay(asked verdict, deliveryCount uint32) time.Duration {
	if retry, ok := asked.(*retryError); ok {
		return retry.delay
	}
	if w.handling.Err() != nil { // Being cut off by the drain is no fault of the message's.
		return 0
	}
	return max(w.options.RetryDelay(deliveryCount), 0)
}
