package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/mapping"
)

// SubscriptionProperties are a subscription's settings. Those that a queue has
// too are described in [QueueProperties].
type SubscriptionProperties struct {
	LockDuration                     *string
	RequiresSession                  *bool
	DefaultMessageTimeToLive         *string
	DeadLetteringOnMessageExpiration *bool
	// EnableDeadLetteringOnFilterEvaluationExceptions is true by default. False
	// discards a message on which a rule fails.
	EnableDeadLetteringOnFilterEvaluationExceptions *bool

	MaxDeliveryCount              *int32
	Status                        *EntityStatus
	AutoDeleteOnIdle              *string
	ForwardTo                     *string
	ForwardDeadLetteredMessagesTo *string
	EnableBatchedOperations       *bool
	UserMetadata                  *string
	// DefaultRule is the rule that a subscription is created with, so that it
	// never has the [TrueFilter] named $Default. It is nil when read. An update
	// changes no rule, and refuses one that the subscription does not have.
	DefaultRule *RuleProperties
}

func fromSubscription(s SubscriptionProperties) properties {
	return properties{deadLetterOnRuleError: s.EnableDeadLetteringOnFilterEvaluationExceptions, QueueProperties: QueueProperties{
		LockDuration:                     s.LockDuration,
		RequiresSession:                  s.RequiresSession,
		DefaultMessageTimeToLive:         s.DefaultMessageTimeToLive,
		DeadLetteringOnMessageExpiration: s.DeadLetteringOnMessageExpiration,
		MaxDeliveryCount:                 s.MaxDeliveryCount,
		Status:                           s.Status,
		AutoDeleteOnIdle:                 s.AutoDeleteOnIdle,
		ForwardTo:                        s.ForwardTo,
		ForwardDeadLetteredMessagesTo:    s.ForwardDeadLetteredMessagesTo,
		EnableBatchedOperations:          s.EnableBatchedOperations,
		UserMetadata:                     s.UserMetadata,
	}}
}

func (p properties) subscription() SubscriptionProperties {
	return SubscriptionProperties{
		LockDuration:                     p.LockDuration,
		RequiresSession:                  p.RequiresSession,
		DefaultMessageTimeToLive:         p.DefaultMessageTimeToLive,
		DeadLetteringOnMessageExpiration: p.DeadLetteringOnMessageExpiration,
		MaxDeliveryCount:                 p.MaxDeliveryCount,
		Status:                           p.Status,
		AutoDeleteOnIdle:                 p.AutoDeleteOnIdle,
		ForwardTo:                        p.ForwardTo,
		ForwardDeadLetteredMessagesTo:    p.ForwardDeadLetteredMessagesTo,
		EnableBatchedOperations:          p.EnableBatchedOperations,
		UserMetadata:                     p.UserMetadata,

		EnableDeadLetteringOnFilterEvaluationExceptions: p.deadLetterOnRuleError,
	}
}

// SubscriptionRuntimeProperties are a subscription's statistics, as described in
// [QueueRuntimeProperties]. The active messages include those that a SQL rule
// will turn away when they are received.
type SubscriptionRuntimeProperties struct {
	TotalMessageCount              int64
	ActiveMessageCount             int32
	DeadLetterMessageCount         int32
	TransferMessageCount           int32
	TransferDeadLetterMessageCount int32
	AccessedAt                     time.Time
	CreatedAt                      time.Time
	UpdatedAt                      time.Time
}

// SubscriptionPropertiesItem is a subscription in a list.
type SubscriptionPropertiesItem struct {
	SubscriptionProperties
	TopicName        string
	SubscriptionName string
}

// SubscriptionRuntimePropertiesItem is a subscription's statistics in a list.
type SubscriptionRuntimePropertiesItem struct {
	SubscriptionRuntimeProperties
	TopicName        string
	SubscriptionName string
}

func subscriptionItem(e catalog.Entity) SubscriptionPropertiesItem {
	return SubscriptionPropertiesItem{propertiesOf(e.Settings).subscription(), e.Topic, e.Name}
}

func subscriptionRuntimeItem(e catalog.Entity, counts count.Counts) SubscriptionRuntimePropertiesItem {
	return SubscriptionRuntimePropertiesItem{SubscriptionRuntimeProperties{
		TotalMessageCount:      total(counts),
		ActiveMessageCount:     clamp(active(counts)),
		DeadLetterMessageCount: clamp(counts.Dead),
		CreatedAt:              e.CreatedAt,
		UpdatedAt:              e.UpdatedAt,
		AccessedAt:             accessedAt(e, counts),
	}, e.Topic, e.Name}
}

// CreateSubscriptionOptions configures [Client.CreateSubscription].
type CreateSubscriptionOptions struct {
	Properties *SubscriptionProperties
}

// CreateSubscriptionResponse is the subscription as it was created.
type CreateSubscriptionResponse struct {
	SubscriptionName string
	TopicName        string
	SubscriptionProperties
}

// CreateSubscription creates a subscription that does not exist yet, in a topic
// that does. With a DefaultRule that is a [CorrelationFilter] on Subject alone,
// it is a FilteredSubscription of the documented layout.
func (c *Client) CreateSubscription(ctx context.Context, topicName, subscriptionName string, options *CreateSubscriptionOptions) (CreateSubscriptionResponse, error) {
	ref, props := mapping.SubscriptionRef(topicName, subscriptionName), orZero(orZero(options).Properties)
	rule, err := toRule(orZero(props.DefaultRule))
	if err != nil {
		return CreateSubscriptionResponse{}, c.responseError(request{http.MethodPut, ref}, refused(ref, err))
	}
	p, err := c.create(ctx, mapping.Definition{Ref: ref, Rules: []filter.Rule{rule}}, fromSubscription(props))
	if err != nil {
		return CreateSubscriptionResponse{}, err
	}
	return CreateSubscriptionResponse{subscriptionName, topicName, p.subscription()}, nil
}

// GetSubscriptionOptions has no options yet.
type GetSubscriptionOptions struct{}

// GetSubscriptionResponse is the result of [Client.GetSubscription].
type GetSubscriptionResponse struct {
	SubscriptionName string
	TopicName        string
	SubscriptionProperties
}

// GetSubscription returns a subscription's properties, or nil if it or its topic does not exist.
func (c *Client) GetSubscription(ctx context.Context, topicName, subscriptionName string, _ *GetSubscriptionOptions) (*GetSubscriptionResponse, error) {
	item, err := get(ctx, c, mapping.SubscriptionRef(topicName, subscriptionName), each(subscriptionItem))
	if item == nil {
		return nil, err
	}
	return &GetSubscriptionResponse{subscriptionName, topicName, item.SubscriptionProperties}, nil
}

// GetSubscriptionRuntimePropertiesOptions has no options yet.
type GetSubscriptionRuntimePropertiesOptions struct{}

// GetSubscriptionRuntimePropertiesResponse is the result of [Client.GetSubscriptionRuntimeProperties].
type GetSubscriptionRuntimePropertiesResponse struct {
	TopicName        string
	SubscriptionName string
	SubscriptionRuntimeProperties
}

// GetSubscriptionRuntimeProperties returns a subscription's statistics, or nil if it does not exist.
func (c *Client) GetSubscriptionRuntimeProperties(ctx context.Context, topicName, subscriptionName string, _ *GetSubscriptionRuntimePropertiesOptions) (*GetSubscriptionRuntimePropertiesResponse, error) {
	item, err := get(ctx, c, mapping.SubscriptionRef(topicName, subscriptionName), counted(subscriptionRuntimeItem))
	if item == nil {
		return nil, err
	}
	return &GetSubscriptionRuntimePropertiesResponse{topicName, subscriptionName, item.SubscriptionRuntimeProperties}, nil
}

// UpdateSubscriptionOptions has no options yet.
type UpdateSubscriptionOptions struct{}

// UpdateSubscriptionResponse is the subscription as it is after an update.
type UpdateSubscriptionResponse struct {
	TopicName        string
	SubscriptionName string
	SubscriptionProperties
}

// UpdateSubscription replaces all of a subscription's properties, and keeps its rules and messages.
func (c *Client) UpdateSubscription(ctx context.Context, topicName, subscriptionName string, props SubscriptionProperties, _ *UpdateSubscriptionOptions) (UpdateSubscriptionResponse, error) {
	d, err := c.edit(ctx, http.MethodPut, mapping.SubscriptionRef(topicName, subscriptionName), func(d *mapping.Definition) error {
		if props.DefaultRule != nil {
			if err := checkHasRule(d.Rules, *props.DefaultRule); err != nil {
				return invalid(fmt.Errorf("DefaultRule: %w", err))
			}
		}
		return fromSubscription(props).update(d)
	})
	if err != nil {
		return UpdateSubscriptionResponse{}, err
	}
	return UpdateSubscriptionResponse{topicName, subscriptionName, propertiesOf(d.Settings).subscription()}, nil
}

// checkHasRule lets a program update with the properties that it created with.
func checkHasRule(rules []filter.Rule, props RuleProperties) error {
	want, err := toRule(props)
	if err != nil {
		return err
	}
	only := func(rule filter.Rule) mapping.Definition { return mapping.Definition{Rules: []filter.Rule{rule}} }
	if i := indexOfRule(rules, want.Name); i < 0 || !only(rules[i]).Equal(only(want)) {
		return errors.New("it applies at creation only: leave it nil, and call CreateRule or UpdateRule")
	}
	return nil
}

// DeleteSubscriptionOptions has no options yet.
type DeleteSubscriptionOptions struct{}

// DeleteSubscriptionResponse is empty.
type DeleteSubscriptionResponse struct{}

// DeleteSubscription deletes a subscription with its messages.
func (c *Client) DeleteSubscription(ctx context.Context, topicName, subscriptionName string, _ *DeleteSubscriptionOptions) (DeleteSubscriptionResponse, error) {
	return DeleteSubscriptionResponse{}, c.delete(ctx, mapping.SubscriptionRef(topicName, subscriptionName))
}

// ListSubscriptionsOptions configures [Client.NewListSubscriptionsPager].
type ListSubscriptionsOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListSubscriptionsResponse is a page of subscriptions.
type ListSubscriptionsResponse struct {
	Subscriptions []SubscriptionPropertiesItem
}

// NewListSubscriptionsPager lists, by name, the subscriptions that a topic has when the first page is fetched.
func (c *Client) NewListSubscriptionsPager(topicName string, options *ListSubscriptionsOptions) *runtime.Pager[ListSubscriptionsResponse] {
	return newEntityPager(c, scope{mapping.KindSubscription, topicName}, orZero(options).MaxPageSize, each(subscriptionItem),
		func(items []SubscriptionPropertiesItem) ListSubscriptionsResponse {
			return ListSubscriptionsResponse{items}
		})
}

// ListSubscriptionsRuntimePropertiesOptions configures [Client.NewListSubscriptionsRuntimePropertiesPager].
type ListSubscriptionsRuntimePropertiesOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListSubscriptionsRuntimePropertiesResponse is a page of subscriptions' statistics.
type ListSubscriptionsRuntimePropertiesResponse struct {
	SubscriptionRuntimeProperties []SubscriptionRuntimePropertiesItem
}

// NewListSubscriptionsRuntimePropertiesPager is [Client.NewListSubscriptionsPager] for statistics, which it takes page by page.
func (c *Client) NewListSubscriptionsRuntimePropertiesPager(topicName string, options *ListSubscriptionsRuntimePropertiesOptions) *runtime.Pager[ListSubscriptionsRuntimePropertiesResponse] {
	return newEntityPager(c, scope{mapping.KindSubscription, topicName}, orZero(options).MaxPageSize, counted(subscriptionRuntimeItem),
		func(items []SubscriptionRuntimePropertiesItem) ListSubscriptionsRuntimePropertiesResponse {
			return ListSubscriptionsRuntimePropertiesResponse{items}
		})
}
