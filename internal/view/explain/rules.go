package explain

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// RuleVerdict is one rule's answer to a message.
type RuleVerdict struct {
	Name    string `json:"name"`
	Matched bool   `json:"matched"`
	// Reason is one line that is safe to print.
	Reason string `json:"reason"`
}

// selection is what a subscription's rules make of a message.
type selection struct {
	rules  []RuleVerdict
	copies []*broker.Message
	failed bool
}

func selectBy(rules []filter.Rule, m *broker.Message) selection {
	var s selection
	view, hasOriginal := wire.ForRules(m), false
	for _, rule := range rules {
		v := RuleVerdict{Name: rule.Name, Reason: fmt.Sprintf("matches (%v)", rule.Filter)}
		results, err := evaluate(rule, view)
		changed := wire.Redraft(m)
		if len(results) > 0 && rule.Action != nil {
			err = changed.Rewrite(results[0])
		}
		switch {
		case err != nil:
			s.failed, v.Reason = true, fmt.Sprintf("fails (%v): %s", rule.Filter, oneLine(err))
		case len(results) == 0:
			v.Reason = fmt.Sprintf("does not match (%v)%s", rule.Filter, mismatch(rule.Filter, view))
		case rule.Action != nil:
			v.Matched, v.Reason = true, fmt.Sprintf("%s and changes a copy (%v)", v.Reason, rule.Action)
			s.copies = append(s.copies, new(changed.ForExchange()))
		default:
			if v.Matched = true; !hasOriginal {
				s.copies, hasOriginal = append(s.copies, m), true
			}
		}
		s.rules = append(s.rules, v)
	}
	return s
}

func evaluate(rule filter.Rule, view filter.Message) ([]filter.Message, error) {
	set, err := filter.Compile(rule)
	if err != nil {
		return nil, err
	}
	return set.Evaluate(view)
}

// reason tells of the rules that match or, if none does, of all.
func (s selection) reason() string {
	var parts []string
	for _, rule := range s.rules {
		if rule.Matched || len(s.copies) == 0 {
			parts = append(parts, fmt.Sprintf("rule %q %s", rule.Name, rule.Reason))
		}
	}
	if len(parts) == 0 {
		return "it has no rule or binding"
	}
	return strings.Join(parts, "; ")
}

// mismatch says what the message has where a filter wants something else.
func mismatch(f filter.Filter, view filter.Message) string {
	field := func(name filter.Field) string {
		if value, ok := view.System[name]; ok {
			return fmt.Sprintf(": the message's %s is %q", name, value)
		}
		return fmt.Sprintf(": the message has no %s", name)
	}
	switch f := f.(type) {
	case filter.Values, filter.Pattern:
		return field(filter.Subject)
	case filter.Correlation:
		for _, name := range slices.Sorted(maps.Keys(f.System)) {
			if view.System[name] != f.System[name] {
				return field(name)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(f.Properties)) {
			value, ok := view.Properties[name]
			if !ok {
				return fmt.Sprintf(": the message has no property %q", name)
			}
			alone := filter.Correlation{Properties: map[string]any{name: f.Properties[name]}}
			if results, _ := evaluate(filter.Rule{Name: filter.DefaultRule, Filter: alone}, view); len(results) == 0 {
				return fmt.Sprintf(": the message's %q is the %T %q", name, value, fmt.Sprint(value))
			}
		}
	}
	return ""
}

func oneLine(err error) string {
	quoted := strconv.Quote(err.Error())
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
