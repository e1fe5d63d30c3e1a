package admin

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/mapping"
)

// Rule is a filter with its action. The client's methods take [RuleProperties], which adds the name.
type Rule struct {
	Filter RuleFilter
	Action RuleAction
}

// RuleProperties is a rule of a subscription. The matching rules without an
// action give one copy of a message, and each with an action adds its own.
type RuleProperties struct {
	// Name is "$Default" if it is empty. Its case is kept, and ignored.
	Name string
	// Filter is a [TrueFilter] if it is nil.
	Filter RuleFilter
	// Action may be nil.
	Action RuleAction
}

// CreateRuleOptions is the rule for [Client.CreateRule], with the defaults of [RuleProperties].
type CreateRuleOptions struct {
	Name   *string
	Filter RuleFilter
	Action RuleAction
}

// CreateRuleResponse is the rule as it was created.
type CreateRuleResponse struct {
	RuleProperties
}

// CreateRule adds a rule, for the messages sent from then on. A subscription
// takes every message for as long as it has its first rule, $Default.
func (c *Client) CreateRule(ctx context.Context, topicName, subscriptionName string, options *CreateRuleOptions) (CreateRuleResponse, error) {
	o := orZero(options)
	p, err := c.putRule(ctx, topicName, subscriptionName, RuleProperties{orZero(o.Name), o.Filter, o.Action},
		func(rules []filter.Rule, rule filter.Rule) ([]filter.Rule, error) {
			if indexOfRule(rules, rule.Name) >= 0 {
				return nil, fmt.Errorf("rule %q: %w", rule.Name, buserr.ErrExists)
			}
			return append(rules, rule), nil
		})
	return CreateRuleResponse{p}, err
}

// UpdateRuleOptions has no options yet.
type UpdateRuleOptions struct{}

// UpdateRuleResponse is the rule as it is after an update.
type UpdateRuleResponse struct {
	RuleProperties
}

// UpdateRule replaces a rule's filter and action, for the messages sent from then on.
func (c *Client) UpdateRule(ctx context.Context, topicName, subscriptionName string, props RuleProperties) (UpdateRuleResponse, error) {
	p, err := c.putRule(ctx, topicName, subscriptionName, props, func(rules []filter.Rule, rule filter.Rule) ([]filter.Rule, error) {
		i := indexOfRule(rules, rule.Name)
		if i < 0 {
			return nil, missingRule(rule.Name)
		}
		// A filter that is only shown as SQL stays what it is.
		if reflect.DeepEqual(filterOf(rules[i].Filter), props.Filter) {
			rule.Filter = rules[i].Filter
		}
		rule.Name = rules[i].Name
		rules[i] = rule
		return rules, nil
	})
	return UpdateRuleResponse{p}, err
}

// putRule has put place a rule among the others, and returns it as it is read back.
func (c *Client) putRule(
	ctx context.Context, topic, subscription string, props RuleProperties,
	put func([]filter.Rule, filter.Rule) ([]filter.Rule, error),
) (RuleProperties, error) {
	ref := mapping.SubscriptionRef(topic, subscription)
	rule, err := toRule(props)
	if err != nil {
		return RuleProperties{}, c.responseError(request{http.MethodPut, ref}, refused(ref, err))
	}
	d, err := c.edit(ctx, http.MethodPut, ref, func(d *mapping.Definition) (err error) {
		d.Rules, err = put(d.Rules, rule)
		return err
	})
	if err != nil {
		return RuleProperties{}, err
	}
	return rulePropertiesOf(d.Rules[indexOfRule(d.Rules, rule.Name)]), nil
}

// DeleteRuleOptions has no options yet.
type DeleteRuleOptions struct{}

// DeleteRuleResponse is empty.
type DeleteRuleResponse struct{}

// DeleteRule removes a rule. A subscription with none left keeps its messages, and takes no more.
func (c *Client) DeleteRule(ctx context.Context, topicName, subscriptionName, ruleName string, _ *DeleteRuleOptions) (DeleteRuleResponse, error) {
	_, err := c.edit(ctx, http.MethodDelete, mapping.SubscriptionRef(topicName, subscriptionName), func(d *mapping.Definition) error {
		i := indexOfRule(d.Rules, ruleName)
		if i < 0 {
			return missingRule(ruleName)
		}
		d.Rules = slices.Delete(d.Rules, i, i+1)
		return nil
	})
	return DeleteRuleResponse{}, err
}

// GetRuleOptions has no options yet.
type GetRuleOptions struct{}

// GetRuleResponse is the result of [Client.GetRule].
type GetRuleResponse struct {
	RuleProperties
}

// GetRule returns a rule, or nil if it or its subscription does not exist.
func (c *Client) GetRule(ctx context.Context, topicName, subscriptionName, ruleName string, _ *GetRuleOptions) (*GetRuleResponse, error) {
	ref := mapping.SubscriptionRef(topicName, subscriptionName)
	return call(ctx, c, request{ref: ref}, func(ctx context.Context, bus *core.Bus) (*GetRuleResponse, error) {
		rules, err := rulesOf(ctx, bus, ref)
		if i := indexOfRule(rules, ruleName); i >= 0 {
			return &GetRuleResponse{rulePropertiesOf(rules[i])}, nil
		} else if buserr.HasCode(err, buserr.CodeNotFound) {
			return nil, nil
		}
		return nil, err
	})
}

// ListRulesOptions configures [Client.NewListRulesPager].
type ListRulesOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListRulesResponse is a page of rules.
type ListRulesResponse struct {
	Rules []RuleProperties
}

// NewListRulesPager lists, by name, the rules that a subscription has when the first page is fetched.
func (c *Client) NewListRulesPager(topicName, subscriptionName string, options *ListRulesOptions) *runtime.Pager[ListRulesResponse] {
	ref := mapping.SubscriptionRef(topicName, subscriptionName)
	list := func(ctx context.Context, bus *core.Bus) ([]RuleProperties, error) {
		rules, err := rulesOf(ctx, bus, ref)
		var all []RuleProperties
		for _, rule := range rules {
			all = append(all, rulePropertiesOf(rule))
		}
		slices.SortFunc(all, func(a, b RuleProperties) int { return strings.Compare(a.Name, b.Name) })
		return all, err
	}
	return newPager(orZero(options).MaxPageSize,
		func(ctx context.Context) ([]RuleProperties, error) { return call(ctx, c, request{ref: ref}, list) },
		func(_ context.Context, rules []RuleProperties) (ListRulesResponse, error) {
			return ListRulesResponse{rules}, nil
		})
}

func rulesOf(ctx context.Context, bus *core.Bus, ref mapping.Ref) ([]filter.Rule, error) {
	e, err := bus.Entities.Describe(ctx, ref)
	if err != nil {
		return nil, err
	}
	if e.Rules == nil {
		return nil, fmt.Errorf("%v: its rules are in its bindings alone: %w", ref, broker.ErrNoManagement)
	}
	return e.Rules, nil
}

// indexOfRule ignores case, as the service bus does. Ensure can make rules that differ by case alone, so an exact match comes first.
func indexOfRule(rules []filter.Rule, name string) int {
	if i := slices.IndexFunc(rules, func(rule filter.Rule) bool { return rule.Name == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(rules, func(rule filter.Rule) bool { return strings.EqualFold(rule.Name, name) })
}

func missingRule(name string) error {
	return fmt.Errorf("rule %.60q: %w: NewListRulesPager shows those that exist", name, errNoRule)
}
