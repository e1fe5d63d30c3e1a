package entitypages

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops/manage"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// update is one way to change an entity that exists.
type update struct {
	tab string
	// template is the form, and fill gives its data. Without them the preview comes at once.
	template string
	fill     func(*shell.Request, mapping.Definition) (any, error)
	edit     func(url.Values) manage.Edit
	// words name the change, as in "Delete the rule x" and "Deleted the rule x".
	words func(url.Values) (do, done string)
}

var settingsUpdate = update{
	tab: shell.TabSummary, template: "settings-form",
	fill:  func(r *shell.Request, d mapping.Definition) (any, error) { return settingsOf(r, d, false), nil },
	edit:  func(form url.Values) manage.Edit { return manage.WithSettings(form.Get, false) },
	words: func(url.Values) (do, done string) { return "Change the settings", "Changed the settings" },
}

var statusUpdate = update{
	tab: shell.TabSummary, template: "status-form",
	fill: func(r *shell.Request, d mapping.Definition) (any, error) {
		if r.Posted {
			d.Settings.Status = mapping.Status(r.Form.Get("status"))
		}
		return d, nil
	},
	edit: func(form url.Values) manage.Edit { return manage.SetStatus(mapping.Status(form.Get("status"))) },
	words: func(form url.Values) (do, done string) {
		text := "Set the status to " + cmp.Or(form.Get("status"), "Active")
		return text, text
	},
}

var ruleUpdate = update{
	tab: shell.TabRules, template: "rule-form",
	fill: func(r *shell.Request, d mapping.Definition) (any, error) {
		if r.Posted || r.Form.Get("rule") == "" {
			return ruleOf(r, manage.RuleForm{Type: manage.SQLFilter}), nil
		}
		i, err := manage.FindRule(d, r.Form.Get("rule"))
		if err != nil {
			return nil, err
		}
		return ruleOf(r, manage.FormOf(d.Rules[i])), nil
	},
	edit: func(form url.Values) manage.Edit { return manage.PutRule(form.Get("rule"), readRule(form)) },
	words: func(form url.Values) (do, done string) {
		if old := form.Get("rule"); old != "" {
			return "Change the rule " + old, "Changed the rule " + old
		}
		return "Add the rule " + form.Get("ruleName"), "Added the rule " + form.Get("ruleName")
	},
}

var ruleRemoval = update{
	tab:  shell.TabRules,
	edit: func(form url.Values) manage.Edit { return manage.RemoveRule(form.Get("rule")) },
	words: func(form url.Values) (do, done string) {
		return "Delete the rule " + form.Get("rule"), "Deleted the rule " + form.Get("rule")
	},
}

// updatePage leads from an update's form to its preview, and applies it.
type updatePage struct {
	parts
	update
}

func (p updatePage) show(r *shell.Request) (shell.Response, error) {
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	back := shell.URL(p.tab, e.Ref)
	if p.template == "" || r.WantsPreview() {
		preview, err := manage.PreviewUpdate(r.Context(), p.site.Conn, e.Ref, r.Form.Get("version"), p.edit(r.Form))
		do, _ := p.words(r.Form)
		c := shell.Confirm{Question: do + "?", Entity: &e, Tab: p.tab, Details: p.templates.With("preview", preview), Button: do, Cancel: back}
		switch {
		case p.template == "":
			c.Fields = url.Values{"version": {preview.Version}}
			return c, err
		case err != nil:
			r.Failed = err
		case preview.Action == "":
			r.Notice = "That would change nothing."
		default:
			return r.Previewed(c), nil
		}
	}
	fields, err := p.fill(r, e.Definition)
	// A form keeps the version that it was filled from, or it would undo what others have changed since.
	version := cmp.Or(r.Form.Get("version"), manage.Version(e.Definition))
	return shell.Page{Title: "Change", Entity: &e, Tab: p.tab, Body: p.templates.With(p.template, map[string]any{
		"Fields": fields, "Version": version, "Cancel": back, "Rule": r.Form.Get("rule"),
	})}, err
}

func (p updatePage) apply(r *shell.Request) (shell.Done, error) {
	ref, err := r.Ref()
	if err != nil {
		return shell.Done{}, err
	}
	changes, err := manage.Update(r.Context(), p.site.Conn, ref, r.Form.Get("version"), p.edit(r.Form))
	if err != nil {
		return shell.Done{}, err
	}
	_, done := p.words(r.Form)
	details := make([]string, len(changes)) // So that the log says what there was before.
	for i, change := range changes {
		details[i] = change.String()
	}
	return shell.Done{Text: fmt.Sprintf("%s in the %s.", done, nameOf(ref)), Detail: strings.Join(details, "; "), Next: shell.URL(p.tab, ref)}, nil
}

type settingFields struct {
	List  []view.Setting
	IsNew bool
}

// settingsOf has what was posted, or else what d has.
func settingsOf(r *shell.Request, d mapping.Definition, isNew bool) settingFields {
	settings := manage.Settings(d)
	for i, s := range settings {
		if r.Posted && (isNew || !s.Fixed) {
			settings[i].Value = r.Form.Get(s.Name)
		}
	}
	return settingFields{settings, isNew}
}

type ruleFields struct {
	manage.RuleForm
	SystemFields []filter.Field
}

// ruleOf has what was posted, or else initial.
func ruleOf(r *shell.Request, initial manage.RuleForm) ruleFields {
	if r.Posted {
		initial = readRule(r.Form)
	}
	return ruleFields{initial, manage.SystemFields}
}

func readRule(form url.Values) manage.RuleForm {
	rule := manage.RuleForm{
		Name: form.Get("ruleName"), Type: manage.FilterType(form.Get("filter")), SQL: form.Get("sql"), Parameters: form.Get("parameters"),
		Subjects: form.Get("subjects"), Pattern: form.Get("pattern"), System: map[filter.Field]string{}, Properties: form.Get("properties"),
		Action: form.Get("action"), ActionParameters: form.Get("actionParameters"),
	}
	for _, field := range manage.SystemFields {
		if value := form.Get("sys." + string(field)); value != "" {
			rule.System[field] = value
		}
	}
	return rule
}
