package reconcile

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Differences compares two definitions of one entity. A queue type that either leaves open is no difference.
func Differences(have, want mapping.Definition) []view.Difference {
	if have.Settings.QueueType == "" || want.Settings.QueueType == "" {
		have.Settings.QueueType = want.Settings.QueueType
	}
	var all []view.Difference
	from, to := reflect.ValueOf(spelledOut(have.Settings)), reflect.ValueOf(spelledOut(want.Settings))
	for i := range from.NumField() {
		if before, after := settingText(from.Field(i)), settingText(to.Field(i)); before != after {
			name := from.Type().Field(i).Name // A topology file's key, but for its first letter.
			all = append(all, view.Difference{Type: "setting", Name: strings.ToLower(name[:1]) + name[1:], From: before, To: after})
		}
	}

	haveRules, wantRules := have.Definition().Rules, want.Definition().Rules
	for _, rule := range haveRules {
		i := slices.IndexFunc(wantRules, func(r filter.Rule) bool { return r.Name == rule.Name })
		if i < 0 {
			all = append(all, view.Difference{Type: "rule", Name: rule.Name, From: ruleText(rule), To: ""})
		} else if !onlyRule(rule).Equal(onlyRule(wantRules[i])) {
			all = append(all, view.Difference{Type: "rule", Name: rule.Name, From: ruleText(rule), To: ruleText(wantRules[i])})
		}
	}
	for _, rule := range wantRules {
		if !slices.ContainsFunc(haveRules, func(r filter.Rule) bool { return r.Name == rule.Name }) {
			all = append(all, view.Difference{Type: "rule", Name: rule.Name, From: "", To: ruleText(rule)})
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
