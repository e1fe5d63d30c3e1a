package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// SurveyOptions configure a [Survey]. The zero value will do.
type SurveyOptions struct {
	// StepTimeout limits each wait for the broker or the keeper, unless it is 0.
	StepTimeout time.Duration
	// Progress is told how many messages have been sorted by session, and of how many. A total of 0 is unknown.
	Progress func(done, total int)
}

// Survey describes an entity's sessions to an operator, and takes none of them. It is for one goroutine.
type Survey struct {
	// IsPartial says that some messages lie too deep to be counted.
	IsPartial bool
	// HasFirstRelease says that the first release has kept sessions of the entity, which no later client has taken over. They are left out.
	HasFirstRelease bool

	service *Service
	ref     mapping.Ref
	options SurveyOptions
	isBegun bool
	// unkept has the sessions of an entity that has never had a keeper, and needs none for this. It is nil for any other.
	unkept []protocol.Summary
}

// Describe returns up to count sessions from an id on, with those states that have up to stateBytes.
func (s *Survey) Describe(ctx context.Context, from string, count, stateBytes int) (protocol.Overview, error) {
	if !s.isBegun {
		if err := s.begin(ctx); err != nil {
			return protocol.Overview{}, err
		}
		s.isBegun = true
	}
	if s.unkept != nil {
		first, _ := slices.BinarySearchFunc(s.unkept, from, func(s protocol.Summary, id string) int { return strings.Compare(string(s.ID), id) })
		end := min(first+count, len(s.unkept))
		return protocol.Overview{Sessions: s.unkept[first:end], Total: len(s.unkept), Left: len(s.unkept) - end}, nil
	}
	reply, err := s.ask(ctx, protocol.Request{Op: protocol.Describe, Session: protocol.Text(from), Count: count, StateBytes: stateBytes})
	if reply.Overview == nil {
		return protocol.Overview{}, err
	}
	return *reply.Overview, err
}

// begin has the messages sorted by session.
func (s *Survey) begin(ctx context.Context) error {
	tr, queue := s.service.tr, s.ref.Queue()
	step, cancel := syncx.Within(ctx, s.options.StepTimeout)
	defer cancel()
	isUnkept, err := s.service.rosters.unlessMade(step, queue, func() (err error) {
		s.HasFirstRelease, err = tr.Objects.QueueExists(step, names.TicketQueue(queue))
		return err
	})
	switch {
	case err != nil:
		return tr.Explain(s.ref, err)
	case isUnkept:
		return s.sortQueue(ctx)
	}
	for r := (protocol.Request{Op: protocol.ReadOn}); ; {
		reply, err := s.ask(ctx, r)
		if r.After, s.IsPartial = reply.Last, reply.Count > 0; err != nil || reply.Last == 0 {
			return err
		}
		if s.options.Progress != nil {
			s.options.Progress(reply.Counts.Waiting+reply.Counts.Out, 0)
		}
	}
}

func (s *Survey) sortQueue(ctx context.Context) error {
	byID := map[string]protocol.Summary{}
	options := receive.ScanOptions{StepTimeout: s.options.StepTimeout, Progress: s.options.Progress}
	err := s.service.deps.Receivers.Scan(ctx, s.ref, receive.Active, options, func(r receive.Received) error {
		if id, ok := wire.Text(r.Message, filter.SessionID); ok {
			summary, found := byID[id]
			if !found {
				summary = protocol.Summary{ID: protocol.Text(id), First: r.Message.Sequence}
			}
			summary.Messages++
			byID[id] = summary
		}
		return nil
	})
	if s.IsPartial = errors.Is(err, receive.ErrScanTooDeep); err != nil && !s.IsPartial {
		return err
	}
	s.unkept = slices.AppendSeq(make([]protocol.Summary, 0, len(byID)), maps.Values(byID))
	slices.SortFunc(s.unkept, func(a, b protocol.Summary) int { return cmp.Compare(a.ID, b.ID) })
	return nil
}

func (s *Survey) ask(ctx context.Context, r protocol.Request) (protocol.Reply, error) {
	ctx, cancel := syncx.Within(ctx, s.options.StepTimeout)
	defer cancel()
	return s.service.ask(ctx, s.ref, r)
}
