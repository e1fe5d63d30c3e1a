package core

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Copy is a message from wire.Encode that may stand for one that was received elsewhere.
type Copy struct {
	broker.Message
	// Foreign says that another client than relbus published the original.
	Foreign bool
}

// Resend is [Sender.Send], except that a foreign message is given no id. Nor is it
// given a header, unless the target, whose kind the caller has looked up, has a use for one.
func (s *Sender) Resend(ctx context.Context, kind mapping.Kind, copies []Copy) error {
	if err := s.bus.Check(ctx); err != nil {
		return err
	}
	for len(copies) > 0 {
		var run []broker.Message
		foreign := copies[0].Foreign
		for ; len(copies) > 0 && copies[0].Foreign == foreign; copies = copies[1:] {
			run = append(run, copies[0].Message)
		}
		if !foreign {
			if err := s.Send(ctx, run); err != nil {
				return err
			}
		} else if err := s.sendForeign(ctx, kind, run); err != nil {
			return s.bus.explain(s, err)
		}
	}
	return nil
}

func (s *Sender) sendForeign(ctx context.Context, kind mapping.Kind, messages []broker.Message) error {
	b := s.bus
	e, err := s.settings(ctx)
	if err == nil && e != nil {
		err = prepare(e, messages)
	}
	if err != nil {
		return err
	}
	var settings mapping.Settings
	if e != nil {
		settings = e.Settings
	}
	// Rules and duplicate detection read our headers, and a time to live is counted from the sequence number.
	isPlain := kind == mapping.KindQueue && settings.ForwardTo == "" && settings.DuplicateWindow == 0 && settings.TimeToLive == 0
	for i := range messages {
		if bare, ok := wire.Bare(&messages[i]); ok && isPlain {
			messages[i] = bare
		} else {
			messages[i].Sequence = b.local.sequencer.Next()
		}
	}
	return s.sendStamped(ctx, e, messages)
}
