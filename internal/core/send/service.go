// Package send is the way in: senders, duplicate detection, capture of unrouted messages, forwarding and redrive.
//
// A nil error from [Sender.Send] means that the broker has confirmed every message, and
// that each has reached a queue, unless it was sent to a topic that may drop it or is a known duplicate.
//
// seenIDs.mu, batcher.mu and relay.mu guard their own fields. None is held during I/O.
package send

import (
	"cmp"
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/cancelled"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/dlq"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// Deps are the parts that sending stands on.
type Deps struct {
	Transport   *transport.Transport
	Policies    *policies.Reader
	Catalog     *catalog.Catalog
	Finder      catalog.Finder
	Usage       *catalog.Usage
	Cancelled   *cancelled.List
	Gate        *admission.Gate
	Queues      *browse.Queues
	Delays      *delay.Chains
	DeadLetters *dlq.Writer
}

// Service is what a client's senders share.
type Service struct {
	// Relays forwards what no binding can.
	Relays *Relays

	deps          Deps
	deduplicators syncx.Cache[*deduplicator]
	seenPages     journal.PageCache
}

// NewService returns a Service.
func NewService(deps Deps) *Service {
	s := &Service{deps: deps, deduplicators: syncx.NewCache[*deduplicator](), seenPages: journal.NewPageCache(seenCacheBytes)}
	s.Relays = &Relays{deps: &s.deps, byEntity: syncx.NewCache[*relay]()}
	return s
}

// NewSender checks the name and does no I/O.
func (s *Service) NewSender(queueOrTopic string) (*Sender, error) {
	if s.deps.Transport.Tasks.IsClosing() {
		return nil, buserr.ErrClosed
	}
	if err := naming.CheckTopic(queueOrTopic); err != nil {
		return nil, err
	}
	return &Sender{service: s, tr: s.deps.Transport, target: target{Deps: &s.deps, name: queueOrTopic}}, nil
}

// DeclareDuplicateDetection declares what an entity with a DuplicateWindow would get at its first send.
func (s *Service) DeclareDuplicateDetection(ctx context.Context, d mapping.Definition) error {
	return cmp.Or(s.deduplicator(d).journal.Declare(ctx), s.deps.Transport.Objects.DeclareWitness(ctx, seenWitness(d.Ref)))
}

func (s *Service) deduplicator(d mapping.Definition) *deduplicator {
	return s.deduplicators.GetOrAdd(d.String(), func() *deduplicator { return newDeduplicator(s.deps.Transport, d.Ref, s.seenPages) })
}

// Redrive gives dead messages a new start in one entity, and reports for each
// whether it is safe there. It is not if a topic still has no subscription for it.
func (s *Service) Redrive(ctx context.Context, ref mapping.Ref, dead []broker.Message) ([]bool, error) {
	tr := s.deps.Transport
	if err := s.deps.Catalog.Refresh(ctx, catalog.ReceiverMaxAge); err != nil {
		return nil, tr.Explain(ref, err)
	}
	exchange := redriveExchange(s.deps.Catalog.Stored(ref))
	now, messages := time.Now(), make([]broker.Message, len(dead))
	for i := range dead {
		d := wire.Redraft(&dead[i])
		d.Revive(now)
		if exchange == "" && ref.Kind != mapping.KindTopic {
			messages[i] = d.ForQueue(ref.Queue())
		} else {
			messages[i] = d.ForExchange()
		}
	}

	var (
		untaken []broker.Message
		err     error
	)
	switch {
	case ref.Kind == mapping.KindTopic:
		untaken, err = (&target{Deps: &s.deps, name: ref.Name}).offer(ctx, messages)
	case exchange == "":
		err = tr.Publisher.Deliver(ctx, messages...)
	default:
		untaken, err = tr.Publisher.Publish(ctx, exchange, messages, true)
	}
	if err != nil {
		return nil, tr.Explain(ref, err)
	}
	left := map[int64]bool{}
	for _, m := range untaken {
		left[m.Sequence] = true
	}
	safe := make([]bool, len(messages))
	for i, m := range messages {
		safe[i] = !left[m.Sequence]
	}
	return safe, nil
}

// redriveExchange leads to where an entity's messages belong, and to no other entity's queue. It is "" if that is the entity's own queue.
func redriveExchange(e *catalog.Entry) string {
	switch {
	case e == nil:
		return ""
	case e.Settings.ForwardTo != "" && !e.Relayed:
		return e.Settings.ForwardTo
	case e.Settings.Partitions > 0:
		return names.Helper(naming.RolePartition, "", e.Queue())
	default:
		return ""
	}
}
