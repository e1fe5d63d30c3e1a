package reconcile

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
)

// Difference is a setting or rule that is to change. From or To is "" for a rule that comes or goes.
type Difference struct {
	// Type is "setting" or "rule".
	Type string `json:"type"`
	Name string `json:"name"`
	From string `json:"from"`
	To   string `json:"to"`
}

func (d Difference) String() string {
	name := d.Name
	if d.Type == "rule" {
		name = fmt.Sprintf("rule %q", d.Name)
	}
	return fmt.Sprintf("%s: %s → %s", name, cmp.Or(d.From, "(absent)"), cmp.Or(d.To, "(absent)"))
}

// differences compares two definitions of one entity. A queue type that either leaves open is no difference.
func differences(have, want mapping.Definition) []Difference {
	if have.Settings.QueueType == "" || want.Settings.QueueType == "" {
		have.Settings.QueueType = want.Settings.QueueType
	}
	var all []Difference
	from, to := reflect.ValueOf(spelledOut(have.Settings)), reflect.ValueOf(spelledOut(want.Settings))
	for i := range from.NumField() {
		if before, after := settingText(from.Field(i)), settingText(to.Field(i)); before != after {
			name := from.Type().Field(i).Name // A topology file's key, but for its first letter.
			all = append(all, Difference{"setting", strings.ToLower(name[:1]) + name[1:], before, after})
		}
	}

	haveRules, wantRules := have.Definition().Rules, want.Definition().Rules
	for _, rule := range haveRules {
		i := slices.IndexFunc(wantRules, func(r filter.Rule) bool { return r.Name == rule.Name })
		if i < 0 {
			all = append(all, Difference{"rule", rule.Name, ruleText(rule), ""})
		} else if !onlyRule(rule).Equal(onlyRule(wantRules[i])) {
			all = append(all, Difference{"rule", rule.Name, ruleText(rule), ruleText(wantRules[i])})
		}
	}
	for _, rule := range wantRules {
		if !slices.ContainsFunc(haveRules, func(r filter.Rule) bool { return r.Name == rule.Name }) {
			all = append(all, Difference{"rule", rule.Name, "", ruleText(rule)})
		}
	}
	return all
}

func spelledOut(s mapping.Settings) mapping.Settings {
	s.LockDuration = cmp.Or(s.LockDuration, mapping.DefaultLockDuration)
	s.MaxDeliveryCount = cmp.Or(s.MaxDeliveryCount, mapping.DefaultMaxDeliveryCount)
	s.Status = cmp.Or(s.Status, "Active")
	return s
}

func settingText(v reflect.Value) string {
	switch {
	case v.Kind() == reflect.Bool:
	case v.IsZero(), v.Kind() == reflect.Map && v.Len() == 0:
		return "none"
	case v.Kind() == reflect.Map:
		return strings.TrimPrefix(fmt.Sprintf("%q", v.Interface()), "map")
	case v.Type() == reflect.TypeFor[string]():
		return fmt.Sprintf("%q", v.String())
	}
	return fmt.Sprint(v.Interface())
}

func onlyRule(rule filter.Rule) mapping.Definition {
	return mapping.Definition{Ref: mapping.Ref{Kind: mapping.KindSubscription}, Rules: []filter.Rule{rule}}
}

func ruleText(rule filter.Rule) string {
	if rule.Action != nil {
		return fmt.Sprintf("%v, then %v", rule.Filter, rule.Action)
	}
	return fmt.Sprint(rule.Filter)
}
