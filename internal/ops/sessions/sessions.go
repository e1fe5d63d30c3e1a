// Package sessions shows an operator the sessions of an entity: their depths, owners and states.
//
// It locks no session and counts no delivery. It asks the entity's keeper, and becomes that for a moment if there is none.
package sessions

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

const (
	// MaxPage is the most sessions on a page.
	MaxPage = 5000
	// MaxListedState is the size of the largest state whose value a page has.
	MaxListedState = 1 << 10
)

// Lister gives the pages of one entity's sessions. It goes through the messages once, before the first. It needs no closing.
type Lister struct {
	ref    mapping.Ref
	survey *session.Survey
}

// NewLister checks that the entity has sessions. Progress is told how many messages have been gone through.
func NewLister(ctx context.Context, conn ops.Conn, ref mapping.Ref, progress ops.Progress) (*Lister, error) {
	e, err := conn.Describe(ctx, ref)
	switch {
	case err != nil:
		return nil, err
	case ref.Kind == mapping.KindTopic:
		return nil, ops.Invalidf("%v has no sessions: name a subscription, as in %q", ref, ref.Name+"/SUBSCRIPTION")
	case !e.Settings.RequiresSession:
		return nil, ops.Invalidf("%v has no sessions: it lacks the setting RequiresSession", ref)
	}
	bus, err := conn.Bus()
	if err != nil {
		return nil, err
	}
	return &Lister{ref, bus.Sessions.Survey(ref, session.SurveyOptions{StepTimeout: conn.Timeout, Progress: progress})}, nil
}

// Page returns up to limit sessions: the first ones, or those after an earlier page's Next.
func (l *Lister) Page(ctx context.Context, after *string, limit int) (view.SessionPage, error) {
	if limit < 1 || limit > MaxPage {
		return view.SessionPage{}, ops.Invalidf("a page has 1 to %d sessions, not %d", MaxPage, limit)
	}
	var from string
	if after != nil {
		from = *after + "\x00"
	}
	overview, err := l.survey.Describe(ctx, from, limit, MaxListedState)
	if err != nil {
		return view.SessionPage{}, err
	}
	page := view.SessionPage{Sessions: make([]view.Session, len(overview.Sessions)), Total: overview.Total, Warning: l.Warning()}
	for i, summary := range overview.Sessions {
		page.Sessions[i] = show(summary, time.Now())
	}
	if overview.Left > 0 {
		page.Next = new(string(page.Sessions[len(page.Sessions)-1].ID))
	}
	return page, nil
}

// Get returns one session, with its whole state.
func (l *Lister) Get(ctx context.Context, id string) (view.Session, error) {
	overview, err := l.survey.Describe(ctx, id, 1, wire.MaxBodySize)
	if err != nil {
		return view.Session{}, err
	}
	if len(overview.Sessions) == 0 || string(overview.Sessions[0].ID) != id {
		return view.Session{}, ops.NotFoundf("%v has no session %q with a message, an owner or a state", l.ref, id)
	}
	return show(overview.Sessions[0], time.Now()), nil
}

// Warning says what the answers so far have left out, or is "".
func (l *Lister) Warning() string {
	switch {
	case l.survey.HasFirstRelease:
		return "the sessions that the first release of relbus keeps are left out, until a later client accepts one of this entity"
	case l.survey.IsPartial:
		return "some messages lie too deep in the queue to be counted: receive or purge some"
	}
	return ""
}

// List is [Lister.Page] for one page.
func List(ctx context.Context, conn ops.Conn, ref mapping.Ref, after *string, limit int) (view.SessionPage, error) {
	l, err := NewLister(ctx, conn, ref, nil)
	if err != nil {
		return view.SessionPage{}, err
	}
	return l.Page(ctx, after, limit)
}

// Get is [Lister.Get] for one session.
func Get(ctx context.Context, conn ops.Conn, ref mapping.Ref, id string) (view.Session, error) {
	l, err := NewLister(ctx, conn, ref, nil)
	if err != nil {
		return view.Session{}, err
	}
	return l.Get(ctx, id)
}

func show(summary protocol.Summary, now time.Time) view.Session {
	s := view.Session{ID: jsonl.Text(summary.ID), Messages: summary.Messages, Locked: summary.Out}
	if summary.First != 0 {
		s.Oldest = jsonl.Time(wire.SequenceTime(summary.First))
	}
	if summary.LockLeft > 0 {
		s.Owner = &view.SessionOwner{Client: string(summary.Owner), LockedUntil: jsonl.Time(now.Add(summary.LockLeft).Truncate(time.Millisecond))}
	}
	if summary.StateSet != 0 {
		s.State = &view.SessionState{Bytes: summary.StateBytes, Updated: jsonl.Time(wire.SequenceTime(summary.StateSet))}
		if len(summary.State) == summary.StateBytes {
			s.State.Value = new(jsonl.Text(summary.State))
		}
	}
	return s
}
