package manage

import (
	"errors"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

// FilterType names a kind of [filter.Filter].
type FilterType string

// The kinds of filter.
const (
	AllFilter         FilterType = "all"
	NoneFilter        FilterType = "none"
	SQLFilter         FilterType = "sql"
	SubjectsFilter    FilterType = "subjects"
	PatternFilter     FilterType = "pattern"
	CorrelationFilter FilterType = "correlation"
)

// SystemFields are those that a correlation can test.
var SystemFields = []filter.Field{
	filter.Subject, filter.CorrelationID, filter.MessageID, filter.ContentType, filter.To,
	filter.ReplyTo, filter.SessionID, filter.ReplyToSessionID, filter.PartitionKey,
}

// RuleForm is a rule as text. Of the filter's fields, only those of its Type count.
// Parameters and Properties are JSON objects, in the form of package typed.
type RuleForm struct {
	Name string
	Type FilterType

	SQL, Parameters string
	// Subjects has one on each line.
	Subjects, Pattern string
	System            map[filter.Field]string
	Properties        string

	Action, ActionParameters string
}

// FormOf writes a rule as text.
func FormOf(rule filter.Rule) RuleForm {
	form := RuleForm{Name: rule.Name}
	switch f := rule.Filter.(type) {
	case filter.All:
		form.Type = AllFilter
	case filter.None:
		form.Type = NoneFilter
	case filter.SQL:
		form.Type, form.SQL, form.Parameters = SQLFilter, f.Expression, jsonOf(typed.Map(f.Parameters))
	case filter.Values:
		form.Type, form.Subjects = SubjectsFilter, strings.Join(f, "\n")
	case filter.Pattern:
		form.Type, form.Pattern = PatternFilter, string(f)
	case filter.Correlation:
		form.Type, form.System, form.Properties = CorrelationFilter, f.System, jsonOf(typed.Map(f.Properties))
	}
	if rule.Action != nil {
		form.Action, form.ActionParameters = rule.Action.Expression, jsonOf(typed.Map(rule.Action.Parameters))
	}
	return form
}

// Rule reads the form. Whether the rule compiles is checked with its subscription.
func (form RuleForm) Rule() (filter.Rule, error) {
	var errs []error
	table := func(label, text string) (m typed.Map) {
		if strings.TrimSpace(text) != "" {
			if err := m.UnmarshalJSON([]byte(text)); err != nil {
				errs = append(errs, ops.Invalidf(`%s must be a JSON object, as in {"region": "eu", "priority": 1}: %w`, label, err))
			}
		}
		return m
	}
	rule := filter.Rule{Name: strings.TrimSpace(form.Name)}
	if rule.Name == "" {
		errs = append(errs, ops.Invalidf("the rule needs a name"))
	}
	switch form.Type {
	case AllFilter:
		rule.Filter = filter.All{}
	case NoneFilter:
		rule.Filter = filter.None{}
	case SQLFilter:
		rule.Filter = filter.SQL{Expression: plainLines(form.SQL), Parameters: table("the filter's parameters", form.Parameters)}
	case SubjectsFilter:
		rule.Filter = filter.Values(strings.FieldsFunc(plainLines(form.Subjects), func(r rune) bool { return r == '\n' }))
	case PatternFilter:
		rule.Filter = filter.Pattern(form.Pattern)
	case CorrelationFilter:
		rule.Filter = filter.Correlation{System: form.System, Properties: table("the properties", form.Properties)}
	default:
		errs = append(errs, ops.Invalidf("%.40q is no kind of filter", form.Type))
	}
	if strings.TrimSpace(form.Action+form.ActionParameters) != "" {
		rule.Action = &filter.Action{Expression: plainLines(form.Action), Parameters: table("the action's parameters", form.ActionParameters)}
	}
	return rule, errors.Join(errs...)
}

// plainLines undoes what a browser does to the line ends of a form.
func plainLines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// FindRule returns the index of a subscription's rule.
func FindRule(d mapping.Definition, name string) (int, error) {
	if i := slices.IndexFunc(d.Rules, func(r filter.Rule) bool { return r.Name == name }); i >= 0 {
		return i, nil
	}
	return 0, ops.NotFoundf("%v has no rule %.100q", d.Ref, name)
}

// PutRule replaces the rule called old, or adds one if old is empty.
func PutRule(old string, form RuleForm) Edit {
	return func(d *mapping.Definition) error {
		rule, err := form.Rule()
		switch _, notFound := FindRule(*d, rule.Name); {
		case err != nil:
			return err
		case d.Kind != mapping.KindSubscription:
			return ops.Invalidf("%v has no rules: only a subscription does", d.Ref)
		case notFound == nil && rule.Name != old:
			return ops.Invalidf("there is a rule %q already: choose another name, or change that one", rule.Name)
		case old == "":
			d.Rules = append(d.Rules, rule)
			return nil
		}
		i, err := FindRule(*d, old)
		if err == nil {
			d.Rules[i] = rule
		}
		return err
	}
}

// RemoveRule deletes a rule.
func RemoveRule(name string) Edit {
	return func(d *mapping.Definition) error {
		i, err := FindRule(*d, name)
		if err == nil {
			d.Rules = slices.Delete(d.Rules, i, i+1)
		}
		return err
	}
}
