package messagepages

import (
	"context"
	"net/url"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/sessions"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// sessionPages lists an entity's sessions, and shows one.
type sessionPages struct{ env }

func (p sessionPages) register() {
	p.site.Read(shell.TabSessions, p.showList)
	p.site.Look(shell.TabSessions, p.readList)
	p.site.Read(pathSession, p.showSession)
	p.site.Look(pathSession, p.readSession)
	p.site.Read(pathState, p.downloadState)
}

// sessionsLink leaves in an "after" that is empty, since that is an id like any other.
func sessionsLink(ref mapping.Ref, after *string, previous string) string {
	link := shell.URL(shell.TabSessions, ref, "previous", previous)
	if after != nil {
		link += "&after=" + url.QueryEscape(*after)
	}
	return link
}

func afterOf(form url.Values) *string {
	if !form.Has("after") {
		return nil
	}
	return new(form.Get("after"))
}

type sessionListPage struct {
	Ref                  mapping.Ref
	Read                 reading
	Page                 *view.SessionPage
	Link, Previous, Next string
}

func (p sessionPages) showList(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	previous := r.Form.Get("previous")
	data := sessionListPage{Ref: e.Ref, Link: sessionsLink(e.Ref, afterOf(r.Form), previous), Previous: p.reads.link(previous)}
	data.Read = p.reads.findFor(r, e.Ref, data.Link)
	if data.Page, _ = data.Read.Value.(*view.SessionPage); data.Page != nil && data.Page.Next != nil {
		data.Next = sessionsLink(e.Ref, data.Page.Next, data.Read.ID)
	}
	return shell.Page{Title: "Sessions", Entity: &e, Tab: shell.TabSessions, Body: p.templates.With("sessions.html", data)}, nil
}

func (p sessionPages) readList(r *shell.Request) (shell.Response, error) {
	ref, err := r.Ref()
	if err != nil {
		return nil, err
	}
	after := afterOf(r.Form)
	return p.reads.start(ref, sessionsLink(ref, after, r.Form.Get("previous")), func(ctx context.Context, progress ops.Progress) (jobs.Result, error) {
		lister, err := sessions.NewLister(ctx, p.site.Conn, ref, progress)
		if err != nil {
			return jobs.Result{}, err
		}
		page, err := lister.Page(ctx, after, pageSize)
		if err != nil {
			return jobs.Result{}, err
		}
		return jobs.Result{Value: &page, Bytes: 2 * sessions.MaxListedState * len(page.Sessions)}, nil
	})
}

type sessionPage struct {
	Ref      mapping.Ref
	ID, Link string
	Read     reading
	Session  *view.Session
}

func (p sessionPages) locate(r *shell.Request, ref mapping.Ref) sessionPage {
	data := sessionPage{Ref: ref, ID: r.Form.Get("id")}
	data.Link = shell.URL(pathSession, ref, "id", data.ID)
	data.Read = p.reads.findFor(r, ref, data.Link)
	data.Session, _ = data.Read.Value.(*view.Session)
	return data
}

func (p sessionPages) showSession(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	return shell.Page{Title: "Session", Entity: &e, Tab: shell.TabSessions, Body: p.templates.With("session.html", p.locate(r, e.Ref))}, nil
}

func (p sessionPages) readSession(r *shell.Request) (shell.Response, error) {
	ref, err := r.Ref()
	if err != nil {
		return nil, err
	}
	data := p.locate(r, ref)
	return p.reads.start(ref, data.Link, func(ctx context.Context, _ ops.Progress) (jobs.Result, error) {
		session, err := sessions.Get(ctx, p.site.Conn, ref, data.ID)
		if err != nil {
			return jobs.Result{}, err
		}
		result := jobs.Result{Value: &session}
		if session.State != nil {
			result.Bytes = session.State.Bytes
		}
		return result, nil
	})
}

func (p sessionPages) downloadState(r *shell.Request) (shell.Response, error) {
	ref, err := r.Ref()
	if err != nil {
		return nil, err
	}
	session := p.locate(r, ref).Session
	if session == nil || session.State == nil || session.State.Value == nil {
		return nil, errReadGone
	}
	return download("session-state.bin", string(*session.State.Value)), nil
}
