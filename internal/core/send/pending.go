package send

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
)

// Pending is messages that their entity would take now, and that are sent later, as at a transaction's commit.
type Pending struct {
	sender     *Sender
	messages   []broker.Message
	isNumbered bool
}

// NewPending holds messages to their entity's settings, and publishes nothing.
func NewPending(ctx context.Context, s *Sender, messages []broker.Message) (*Pending, error) {
	if _, err := s.prepare(ctx, messages); err != nil {
		return nil, s.tr.Explain(s, err)
	}
	return &Pending{sender: s, messages: messages}, nil
}

// Number gives the messages their sequence numbers now, and returns those. Otherwise they get them when they are sent.
func (p *Pending) Number() []int64 {
	p.sender.tr.Process.Sequencer.Stamp(p.messages)
	p.isNumbered = true
	sequences := make([]int64, len(p.messages))
	for i := range p.messages {
		sequences[i] = p.messages[i].Sequence
	}
	return sequences
}

// Send is [Sender.Send].
func (p *Pending) Send(ctx context.Context) error {
	s := p.sender
	if !p.isNumbered {
		return s.Send(ctx, p.messages)
	}
	e, err := s.prepare(ctx, p.messages)
	if err == nil {
		err = s.sendStamped(ctx, e, p.messages)
	}
	return s.tr.Explain(s, err)
}
