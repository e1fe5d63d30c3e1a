package entitypages

import (
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/manage"
	"github.com/relbus/relbus/internal/ops/watch"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// entityPages show one entity.
type entityPages struct{ parts }

// figures is the part of a summary that comes from the shared poll.
type figures struct {
	watch.State
	Ref mapping.Ref
	// Row is nil if the poll has not met the entity.
	Row *watch.Row
	// Subscriptions are the first of a topic's, of which there are SubscriptionCount.
	Subscriptions     []watch.Row
	SubscriptionCount int
}

func (p entityPages) figuresOf(r *shell.Request, ref mapping.Ref) (figures, error) {
	f := figures{State: p.state(r), Ref: ref}
	if f.Survey == nil {
		return f, nil
	}
	if f.Row = f.Survey.Row(ref); ref.Kind != mapping.KindTopic {
		return f, nil
	}
	rows, err := f.Find(watch.Query{Topic: ref.Name})
	f.Subscriptions, f.SubscriptionCount = rows[:min(len(rows), pageSize)], len(rows)
	return f, err
}

func (p entityPages) figures(r *shell.Request) (shell.Response, error) {
	ref, err := r.Ref()
	if err != nil {
		return nil, err
	}
	f, err := p.figuresOf(r, ref)
	return p.templates.With("figures", f), err
}

type consumers struct {
	Ref  mapping.Ref
	List []view.Consumer
	Err  error
}

func (p entityPages) consumers(r *shell.Request) (shell.Response, error) {
	ref, err := r.Ref()
	if err != nil {
		return nil, err
	}
	e, err := r.Entity()
	if err != nil {
		return p.templates.With("consumers", consumers{Ref: ref, Err: err}), nil
	}
	return p.templates.With("consumers", p.consumersOf(r, e)), nil
}

func (p entityPages) consumersOf(r *shell.Request, e catalog.Entity) consumers {
	c := consumers{Ref: e.Ref}
	if e.Kind != mapping.KindTopic {
		c.List, c.Err = manage.Consumers(r.Context(), p.site.Conn, e.Definition)
	}
	return c
}

func (p entityPages) summary(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	f, err := p.figuresOf(r, e.Ref)
	return shell.Page{Title: "Summary", Entity: &e, Tab: shell.TabSummary, Body: p.templates.With("summary.html", map[string]any{
		"Entity": e, "Figures": f, "Settings": manage.Settings(e.Definition), "Consumers": p.consumersOf(r, e),
	})}, err
}

func (p entityPages) rules(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	if e.Kind != mapping.KindSubscription {
		return nil, ops.NotFoundf("%v has no rules: only a subscription does", e.Ref)
	}
	rules := make([]manage.RuleForm, len(e.Rules))
	for i, rule := range e.Rules {
		rules[i] = manage.FormOf(rule)
	}
	return shell.Page{Title: "Rules", Entity: &e, Tab: shell.TabRules, Body: p.templates.With("rules.html", map[string]any{
		"Ref": e.Ref, "Rules": rules, "Unknown": e.Rules == nil, "OnReceipt": e.EvaluatesOnReceipt(),
	})}, nil
}

func (p entityPages) layout(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	l, err := manage.ReadLayout(r.Context(), p.site.Conn, e.Definition)
	return shell.Page{Title: "Layout", Entity: &e, Tab: shell.TabLayout, Body: p.templates.With("layout.html", struct {
		manage.Layout
		Ref mapping.Ref
	}{l, e.Ref})}, err
}
