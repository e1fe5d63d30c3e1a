package entitypages

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/manage"
	"github.com/relbus/relbus/mapping"
)

// formPages create, delete and repair an entity.
type formPages struct{ parts }

// readNew reads the form of a new entity. The definition has its kind even if there is an error.
func readNew(form url.Values) (mapping.Definition, error) {
	d := mapping.Definition{Ref: mapping.Ref{Kind: mapping.Kind(form.Get("kind")), Name: strings.TrimSpace(form.Get("name"))}}
	err := manage.WithSettings(form.Get, true)(&d)
	switch d.Kind {
	case mapping.KindQueue, mapping.KindTopic:
	case mapping.KindSubscription:
		d.Topic = form.Get("in")
		err = errors.Join(err, manage.PutRule("", readRule(form))(&d))
	default:
		d.Kind, err = mapping.KindQueue, ops.Invalidf("the kind must be queue, topic or subscription")
	}
	return d, err
}

func (p formPages) showNew(r *shell.Request) (shell.Response, error) {
	d, err := readNew(r.Form)
	if r.WantsPreview() {
		if r.Failed = err; err == nil {
			preview, err := manage.PreviewCreate(r.Context(), p.site.Conn, d)
			if r.Failed = err; err == nil {
				return r.Previewed(shell.Confirm{
					Question: "Create the " + nameOf(d.Ref) + "?", Details: p.templates.With("preview", preview),
					Button: "Create the " + string(d.Kind), Cancel: shell.SectionEntities,
				}), nil
			}
		}
	}
	return shell.Page{Title: "New " + string(d.Kind), Section: shell.SectionEntities, Body: p.templates.With("new-form", map[string]any{
		"Ref": d.Ref, "Kinds": []mapping.Kind{mapping.KindQueue, mapping.KindTopic, mapping.KindSubscription},
		"Settings": settingsOf(r, mapping.Definition{Ref: d.Ref}, true),
		"Rule":     ruleOf(r, manage.RuleForm{Name: filter.DefaultRule, Type: manage.AllFilter}),
	})}, nil
}

func (p formPages) create(r *shell.Request) (shell.Done, error) {
	d, err := readNew(r.Form)
	if err == nil {
		err = manage.Create(r.Context(), p.site.Conn, d)
	}
	if err != nil {
		return shell.Done{}, err
	}
	return shell.Done{Text: "Created the " + nameOf(d.Ref) + ".", Next: shell.URL(shell.TabSummary, d.Ref)}, nil
}

func (p formPages) showDelete(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	d, err := manage.PreviewDelete(r.Context(), p.site.Conn, e)
	if err != nil {
		return nil, err
	}
	c := manage.Consent{Messages: d.Total.Messages.N + d.Total.DeadLetters.N, SessionStates: d.Total.SessionStates, Subscriptions: len(d.Rows) - 1}
	return shell.Confirm{
		Question: "Delete the " + nameOf(e.Ref) + "?", Entity: &e, Tab: shell.TabSummary, Destroys: true,
		Details: p.templates.With("deletion", map[string]any{"Deletion": d, "Rows": d.Rows[:min(len(d.Rows), pageSize)], "Unlisted": max(len(d.Rows)-pageSize, 0)}),
		Button:  "Delete the " + string(e.Kind) + withLosses(c),
		Fields:  url.Values{"messages": {strconv.Itoa(c.Messages)}, "states": {strconv.Itoa(c.SessionStates)}, "subscriptions": {strconv.Itoa(c.Subscriptions)}},
		Cancel:  shell.URL(shell.TabSummary, e.Ref),
	}, nil
}

// withLosses ends a sentence about a deletion, as in " with 2 subscriptions and 40 messages".
func withLosses(c manage.Consent) string {
	var losses []string
	add := func(n int, noun string) {
		if n > 0 {
			losses = append(losses, shell.Count(n, noun))
		}
	}
	add(c.Subscriptions, "subscription")
	add(c.Messages, "message")
	add(c.SessionStates, "session state")
	if len(losses) == 0 {
		return ""
	}
	return " with " + strings.Join(losses, " and ")
}

func (p formPages) delete(r *shell.Request) (shell.Done, error) {
	e, err := r.Entity()
	if err != nil {
		return shell.Done{}, err
	}
	c := manage.Consent{AnyMessages: r.Form.Has("any")}
	for name, agreed := range map[string]*int{"messages": &c.Messages, "states": &c.SessionStates, "subscriptions": &c.Subscriptions} {
		if *agreed, err = strconv.Atoi(r.Form.Get(name)); err != nil {
			return shell.Done{}, ops.Invalidf("nothing was deleted: confirm it first")
		}
	}
	lost, err := manage.Delete(r.Context(), p.site.Conn, e, c)
	if err != nil {
		return shell.Done{}, err
	}
	return shell.Done{Text: fmt.Sprintf("Deleted the %s%s.", nameOf(e.Ref), withLosses(lost)), Next: shell.SectionEntities}, nil
}

func (p formPages) showRepair(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	back := shell.URL(shell.TabLayout, e.Ref)
	l, err := manage.ReadLayout(r.Context(), p.site.Conn, e.Definition)
	if err != nil || l.Repairable == 0 {
		return shell.Redirect(back), err
	}
	return shell.Confirm{
		Question: "Repair the " + nameOf(e.Ref) + "?", Entity: &e, Tab: shell.TabLayout,
		Text:    "What is missing is declared again. Nothing is removed, and messages that were lost do not come back.",
		Details: p.templates.With("repairs", l.Problems), Button: "Restore " + shell.Count(l.Repairable, "object"), Cancel: back,
	}, nil
}

func (p formPages) repair(r *shell.Request) (shell.Done, error) {
	e, err := r.Entity()
	if err == nil {
		err = manage.Repair(r.Context(), p.site.Conn, e.Ref)
	}
	if err != nil {
		return shell.Done{}, err
	}
	return shell.Done{Text: "Restored what the " + nameOf(e.Ref) + " lacked.", Next: shell.URL(shell.TabLayout, e.Ref)}, nil
}
