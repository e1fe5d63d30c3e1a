package bus

import (
	"cmp"
	"context"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/wire"
)

// verb is what a client does with a locked message.
type verb uint8

const (
	release verb = iota
	complete
	abandon
	setAside
	deadLetter
)

// settlement is a client's wish for a locked message, from a link or from $management.
type settlement struct {
	verb                verb
	reason, description string
	properties          map[string]any
}

// settlementOf reads a delivery's outcome.
func settlementOf(state codec.Composite) (s settlement, err error) {
	switch state := state.(type) {
	case nil, *codec.Released:
	case *codec.Accepted:
		s.verb = complete
	case *codec.Modified:
		if s.verb = abandon; state.UndeliverableHere {
			s.verb = setAside
		}
		err = s.setProperties(state.Annotations)
	case *codec.Rejected:
		fault := orZero(state.Error)
		s.verb, err = deadLetter, s.setProperties(fault.Info)
		s.reason, _ = codec.Text(fault.Info.Get(deadLetterReason))
		s.description, _ = codec.Text(fault.Info.Get(deadLetterDescription))
		delete(s.properties, deadLetterReason)
		delete(s.properties, deadLetterDescription)
		if fault.Condition != "com.microsoft:dead-letter" { // It is no SDK's.
			s.reason, s.description = cmp.Or(s.reason, string(fault.Condition), wire.ReasonRejected), cmp.Or(s.description, fault.Description)
		}
	default:
		err = argumentError("a %T is no outcome of a message", state)
	}
	return s, err
}

// setProperties refuses at once what could not be stored, which in a transaction would otherwise fail after its sends.
func (s *settlement) setProperties(m codec.Map) (err error) {
	if s.properties, _, err = propertiesToGo(m); err == nil {
		err = new(wire.Draft).SetProperties(s.properties)
	}
	if err != nil {
		return codec.Errorf(codec.NotAllowed, "the properties to modify cannot be stored: %v", err)
	}
	return nil
}

// outcome is the state that tells of success. It repeats no error, which the SDKs would take for a failure.
func (s settlement) outcome() codec.Composite {
	switch s.verb {
	case complete:
		return &codec.Accepted{}
	case abandon, setAside:
		return &codec.Modified{UndeliverableHere: s.verb == setAside}
	case deadLetter:
		return &codec.Rejected{}
	default:
		return &codec.Released{}
	}
}

func (s settlement) apply(ctx context.Context, r *receive.Receiver, token receive.Token) error {
	switch s.verb {
	case complete:
		return r.Complete(ctx, token)
	case abandon:
		return r.Abandon(ctx, token, s.properties)
	case setAside:
		return r.Defer(ctx, token, s.properties)
	case deadLetter:
		return r.DeadLetter(ctx, token, s.reason, s.description, s.properties)
	default:
		return r.Release(ctx, token)
	}
}

// step returns the settlement as a step of a transaction, unless it is sure to fail. The message stays locked meanwhile.
func (s settlement) step(ctx context.Context, a address, r *receive.Receiver, token receive.Token) (step, error) {
	if s.verb == deadLetter && a.isDeadLetters {
		return step{}, codec.Errorf(codec.NotAllowed, "the message is dead-lettered already: complete or abandon it")
	}
	return step{
		settles: token,
		size:    len(s.reason) + len(s.description) + len(codec.Append(nil, fromGo(s.properties))),
		// A lock that is only checked might expire while the transaction's messages are sent.
		prepare: func(ctx context.Context) error { _, err := r.Renew(ctx, token); return err },
		do:      func(ctx context.Context) error { return s.apply(ctx, r, token) },
	}, r.CheckLock(ctx, token)
}
