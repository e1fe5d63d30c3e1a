package mapping

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/format/typed"
)

// Equal reports whether two definitions mean the same: a default that is
// spelled out equals one that is not, and the order of rules and values is ignored.
func (d Definition) Equal(other Definition) bool {
	return d.Ref == other.Ref &&
		reflect.DeepEqual(d.Settings.plain(), other.Settings.plain()) &&
		slices.Equal(d.ruleIdentities(), other.ruleIdentities())
}

// IsDefault reports whether the documented layout alone says all there is to
// say about the entity, so that nothing need be stored for it.
func (d Definition) IsDefault() bool {
	d = d.Definition()
	settings := d.Settings.plain()
	settings.QueueType = ""
	if !reflect.ValueOf(settings).IsZero() {
		return false
	}
	if d.Kind != KindSubscription {
		return true
	}
	if len(d.Rules) != 1 || d.Rules[0].Name != filter.DefaultRule || d.Rules[0].Action != nil {
		return false
	}
	switch d.Rules[0].Filter.(type) {
	case filter.All, filter.Values:
		return true
	default:
		return false
	}
}

// plain zeroes the fields that are set to their default.
func (s Settings) plain() Settings {
	if s.LockDuration == DefaultLockDuration {
		s.LockDuration = 0
	}
	if s.MaxDeliveryCount == DefaultMaxDeliveryCount {
		s.MaxDeliveryCount = 0
	}
	if len(s.Metadata) == 0 {
		s.Metadata = nil
	}
	return s
}

func (d Definition) ruleIdentities() []string {
	var identities []string
	for _, rule := range d.Definition().Rules {
		identity := fmt.Sprintf("%q %T ", rule.Name, rule.Filter)
		switch f := rule.Filter.(type) {
		case filter.Values:
			identity += fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(f))))
		case filter.Pattern:
			identity += fmt.Sprintf("%q", string(f))
		case filter.Correlation:
			identity += fmt.Sprintf("%q %s", f.System, valuesIdentity(f.Properties))
		case filter.SQL:
			identity += fmt.Sprintf("%q %s", f.Expression, valuesIdentity(f.Parameters))
		}
		if rule.Action != nil {
			identity += fmt.Sprintf(" %q %s", rule.Action.Expression, valuesIdentity(rule.Action.Parameters))
		}
		identities = append(identities, identity)
	}
	slices.Sort(identities)
	return identities
}

// valuesIdentity uses the stored form, so that values equal what is read back for them.
func valuesIdentity(values map[string]any) string {
	if len(values) == 0 {
		return ""
	}
	text, err := json.Marshal(typed.Map(values))
	if err != nil {
		return fmt.Sprintf("%#v", values)
	}
	return string(text)
}
