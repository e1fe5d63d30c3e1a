package azure

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/relbus/relbus/filter"
)

// rulesOf never returns nil for a subscription that has no rule, and so takes nothing.
func rulesOf(listed []admin.RuleProperties) ([]filter.Rule, error) {
	rules := make([]filter.Rule, len(listed))
	for i, r := range listed {
		if rules[i] = (filter.Rule{Name: r.Name, Filter: filterOf(r.Filter)}); rules[i].Filter == nil {
			return nil, fmt.Errorf("rule %q has a kind of filter that the SDK does not know", r.Name)
		}
		switch action := r.Action.(type) {
		case nil:
		case *admin.SQLAction:
			if strings.TrimSpace(action.Expression) != "" {
				rules[i].Action = new(filter.Action(*action))
			}
		default:
			return nil, fmt.Errorf("rule %q has a kind of action that the SDK does not know", r.Name)
		}
	}
	return rules, nil
}

// filterOf returns nil for an unknown kind.
func filterOf(f admin.RuleFilter) filter.Filter {
	switch f := f.(type) {
	case *admin.TrueFilter:
		return filter.All{}
	case *admin.FalseFilter:
		return filter.None{}
	case *admin.SQLFilter:
		return sqlOf(f)
	case *admin.CorrelationFilter:
		c := filter.Correlation{System: map[filter.Field]string{}, Properties: f.ApplicationProperties}
		for field, value := range map[filter.Field]*string{
			filter.Subject: f.Subject, filter.MessageID: f.MessageID, filter.CorrelationID: f.CorrelationID, filter.ContentType: f.ContentType,
			filter.To: f.To, filter.ReplyTo: f.ReplyTo, filter.SessionID: f.SessionID, filter.ReplyToSessionID: f.ReplyToSessionID,
		} {
			if orZero(value) != "" {
				c.System[field] = *value
			}
		}
		return c
	default:
		return nil
	}
}

// subjectPattern is how the gateway shows a filter that Azure lacks.
var subjectPattern = regexp.MustCompile(`^sys\.Label MATCHES '((?:[^']|'')*)'$`)

func sqlOf(f *admin.SQLFilter) filter.Filter {
	if match := subjectPattern.FindStringSubmatch(f.Expression); match != nil {
		return filter.Pattern(strings.ReplaceAll(match[1], "''", "'"))
	}
	switch strings.Join(strings.Fields(f.Expression), "") {
	case "1=1":
		return filter.All{}
	case "1=0":
		return filter.None{}
	default:
		return filter.SQL(*f)
	}
}
