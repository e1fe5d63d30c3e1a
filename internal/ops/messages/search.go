package messages

import (
	"context"
	"errors"
	"slices"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/mapping"
)

// Part is where in an entity messages lie.
type Part string

// The parts.
const (
	// Active messages wait for a receiver. Those that one holds are out of sight, unless they belong to a session.
	Active    Part = "active"
	Deferred  Part = "deferred"
	Scheduled Part = "scheduled"
	// Dead is the dead letters or, of a topic, the unrouted messages that it has captured.
	Dead Part = "dead"
)

var scannedParts = map[Part]receive.Part{Active: receive.Active, Deferred: receive.Deferred, Scheduled: receive.Scheduled, Dead: receive.Dead}

// ErrTooDeep is wrapped by the error of a search that has gone as far as it can, and has found all that lies before.
var ErrTooDeep = receive.ErrScanTooDeep

var errEnough = errors.New("enough messages were found")

// ParsePart reads the name of a part.
func ParsePart(name string) (Part, error) {
	if _, known := scannedParts[Part(name)]; !known {
		return "", ops.Invalidf("messages are active, deferred, scheduled or dead, not %.40q", name)
	}
	return Part(name), nil
}

// PartsOf lists the parts that an entity of a kind can have.
func PartsOf(kind mapping.Kind) []Part {
	switch kind {
	case mapping.KindTopic:
		return []Part{Scheduled, Dead}
	case mapping.KindSubscription:
		return []Part{Active, Deferred, Dead}
	default:
		return []Part{Active, Deferred, Scheduled, Dead}
	}
}

// Query says which of an entity's messages to look at.
type Query struct {
	Part Part
	// Selector may be nil, for all.
	Selector *selector.Selector
	// Progress is told how many messages have been gone through.
	Progress ops.Progress
}

// Search passes the selected messages to visit, in the order in which they lie, and says how many. It ends at visit's first error.
//
// It removes nothing, counts no delivery, locks no session, and keeps no message in memory that it has passed. But those are
// hidden from receivers until it ends, so visit must not dawdle, nor call another operation on the same messages.
func Search(ctx context.Context, conn ops.Conn, ref mapping.Ref, q Query, visit func(Message) error) (found int, err error) {
	if err := q.check(ref); err != nil {
		return 0, err
	}
	bus, err := conn.Bus()
	if err != nil {
		return 0, err
	}
	picks, limit := q.Selector.Picks, q.Selector.Most()
	if q.Part == Dead {
		picks = q.Selector.PicksDead
	}
	options := receive.ScanOptions{StepTimeout: conn.Timeout, Expected: limit, Progress: q.Progress}
	err = bus.Receivers.Scan(ctx, ref, scannedParts[q.Part], options, func(r receive.Received) error {
		if !picks(r.Message) {
			return nil
		}
		if err := visit(Message{r, q.Part == Dead}); err != nil {
			return err
		}
		if found++; found == limit {
			return errEnough
		}
		return nil
	})
	switch {
	case errors.Is(err, errEnough):
		return found, nil
	case errors.Is(err, ErrTooDeep):
		return found, ops.Blockedf("%w", err)
	case ref.Kind == mapping.KindTopic && q.Part == Dead && buserr.HasCode(err, buserr.CodeNotFound):
		return found, ops.NotFoundf("%v has no captured messages: it lacks the setting CaptureUnrouted; dead letters belong to its subscriptions", ref)
	}
	return found, err
}

func (q Query) check(ref mapping.Ref) error {
	if _, err := ParsePart(string(q.Part)); err != nil || slices.Contains(PartsOf(ref.Kind), q.Part) {
		return err
	}
	if ref.Kind == mapping.KindTopic {
		return ops.Invalidf("%v holds no %s messages: name a subscription, as in %q", ref, q.Part, ref.Name+"/SUBSCRIPTION")
	}
	return ops.Invalidf("%v gets a scheduled message only when it is due: name its topic, %q", ref, ref.Topic)
}
