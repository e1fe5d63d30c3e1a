package dlq

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Edit is the changes to a dead letter. The zero value changes nothing.
type Edit struct {
	// Message replaces the whole letter, unless it is nil. The other changes come on top.
	Message *view.Draft
	// Body replaces the body, unless it is nil.
	Body []byte
	// Fields gives the optional texts, such as the subject, that are not nil, and its properties.
	Fields wire.Message
	// Unset names properties to remove.
	Unset []string
}

// Preview shows what the edit would make of a letter.
func (e Edit) Preview(letter *view.Message) (*view.Message, error) {
	edited, err := e.apply(letter)
	if err != nil {
		return nil, err
	}
	shown := view.MessageOf(&edited.Message)
	shown.SequenceNumber, shown.AMQP.Foreign = letter.SequenceNumber, edited.Foreign
	return shown, nil
}

func (e Edit) apply(letter *view.Message) (edited send.Copy, err error) {
	draft := e.Message
	if draft == nil {
		if draft, err = letter.Draft(); err != nil {
			return edited, err
		}
	}
	draft = draft.Clone()
	if e.Body != nil {
		draft.SetBody(e.Body)
	}
	for _, name := range e.Unset {
		if _, has := draft.ApplicationProperties[name]; !has {
			return edited, ops.Invalidf("the message has no property %q to remove", name)
		}
		delete(draft.ApplicationProperties, name)
	}
	draft.ApplicationProperties = wire.WithoutReason(draft.ApplicationProperties)
	if due := draft.ScheduledEnqueueTime; due != nil && time.Until(*due) > 0 {
		return edited, ops.Invalidf("a resubmitted message arrives at once: remove its scheduledEnqueueTime")
	}
	if edited, err = (messages.Overrides{Fields: e.Fields}).Encode(draft); err != nil {
		return edited, ops.Invalidf("%w", err)
	}
	if shown := view.MessageOf(&edited.Message); shown.AMQP.ContentEncoding == letter.AMQP.ContentEncoding && letter.IsCompressed() && !shown.IsCompressed() {
		return edited, ops.Invalidf("the content encoding is %s, and the new body is not: compress it, or remove contentEncoding from the message", letter.AMQP.ContentEncoding)
	}
	return edited, nil
}

// resubmission replaces one dead letter by an edited message in its entity.
type resubmission struct {
	conn ops.Conn
	bus  *core.Bus
	ref  mapping.Ref
	// letter is the original as the operator saw it.
	letter   *view.Message
	edited   send.Copy
	progress ops.Progress
}

func (r *resubmission) run(ctx context.Context) (*view.Message, error) {
	step, cancel := r.conn.Step(ctx)
	defer cancel()
	browser, err := r.bus.Queues.Browse(step, names.DeadQueue(r.ref), true)
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := r.conn.LastStep(ctx)
		defer cancel()
		browser.Close(ctx)
	}()
	for done := 0; ; r.progress.Report(done, browser.Depth()) {
		step, cancel := r.conn.Step(ctx)
		batch, err := browser.Next(step, max(done, browse.BatchSize))
		if cancel(); err != nil {
			return nil, err
		} else if len(batch) == 0 {
			return nil, ops.NotFoundf("dead letter %d has left %v, or has changed, since it was read; nothing was sent", r.letter.SequenceNumber, r.ref)
		}
		for i, d := range batch {
			if wire.Sequence(d.Message) == r.letter.SequenceNumber && isSame(view.LetterOf(d.Message), r.letter) {
				return r.replace(ctx, d.Message, func(ctx context.Context) error {
					browser.Remove(i)
					return browser.Flush(ctx)
				})
			}
		}
		done += len(batch)
	}
}

// replace calls remove once the broker has confirmed the edited message. An interrupt does not come between the two.
func (r *resubmission) replace(ctx context.Context, original *broker.Message, remove func(context.Context) error) (*view.Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := r.conn.LastStep(ctx)
	defer cancel()
	// It gets a number of its own, since a message with another's number passes for a duplicate of that.
	fresh := []broker.Message{wire.WithEarlierDeaths(&r.edited.Message, wire.Deaths(original))}
	if sequencer := r.bus.Transport.Process.Sequencer; r.edited.Foreign {
		fresh[0].Sequence = sequencer.Next()
	} else {
		sequencer.Stamp(fresh)
	}
	if wire.Accepted(original, r.ref.Queue()) { // An action must not run twice.
		d := wire.Reopen(&fresh[0])
		d.Accept(r.ref.Queue())
		fresh[0] = d.Message
	}
	if err := r.check(ctx, &fresh[0]); err != nil {
		return nil, err
	}
	safe, err := r.bus.Senders.Redrive(ctx, r.ref, fresh)
	if err != nil {
		return nil, fmt.Errorf("%w; the dead letter stays", err)
	} else if !safe[0] {
		return nil, ops.Blockedf("no subscription of %v takes the edited message, so the original stays", r.ref)
	}
	sent := view.MessageOf(&fresh[0])
	if err := remove(ctx); err != nil {
		return sent, fmt.Errorf("the edited message was sent, but dead letter %d may still be there: %w", r.letter.SequenceNumber, err)
	}
	return sent, nil
}

// check refuses a message that the entity would not take from a sender, or would drop unseen.
func (r *resubmission) check(ctx context.Context, m *broker.Message) error {
	entries := r.bus.Entities.Catalog
	if err := entries.Refresh(ctx, catalog.ReceiverMaxAge); err != nil {
		return r.bus.Transport.Explain(r.ref, err)
	}
	e := entries.StoredOrDefault(r.ref)
	_, hasSession := wire.Text(m, filter.SessionID)
	switch limit := e.Settings.MaxMessageSize; {
	case e.Unreadable != nil:
		return e.Unreadable
	case limit > 0 && wire.Size(m) > limit:
		return ops.Invalidf("the edited message has %d bytes, and %v takes %d", wire.Size(m), r.ref, limit)
	case e.Settings.RequiresSession && !hasSession:
		return ops.Invalidf("%v has sessions: give the message a session id", r.ref)
	case e.Evaluates && !wire.Accepted(m, r.ref.Queue()) && !(admission.Rules{Entry: e}).Keeps(wire.ForRules(m)):
		return ops.Blockedf("no rule of %v selects the edited message, so the original stays", r.ref)
	}
	return nil
}

// isSame compares whole letters, since two from another client can differ and yet have the same sequence number.
func isSame(a, b *view.Message) bool {
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}
