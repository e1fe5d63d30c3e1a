package admin

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/mapping"
)

// TopicProperties are a topic's settings. Those that a queue has too are described in [QueueProperties].
type TopicProperties struct {
	MaxSizeInMegabytes                  *int32
	RequiresDuplicateDetection          *bool
	DefaultMessageTimeToLive            *string
	DuplicateDetectionHistoryTimeWindow *string
	EnableBatchedOperations             *bool
	Status                              *EntityStatus
	AutoDeleteOnIdle                    *string
	EnablePartitioning                  *bool
	// SupportOrdering is read back, and has no effect: order is always kept. The default is true.
	SupportOrdering           *bool
	UserMetadata              *string
	AuthorizationRules        []AuthorizationRule
	MaxMessageSizeInKilobytes *int64
}

func fromTopic(t TopicProperties) properties {
	return properties{supportOrdering: t.SupportOrdering, QueueProperties: QueueProperties{
		MaxSizeInMegabytes:                  t.MaxSizeInMegabytes,
		RequiresDuplicateDetection:          t.RequiresDuplicateDetection,
		DefaultMessageTimeToLive:            t.DefaultMessageTimeToLive,
		DuplicateDetectionHistoryTimeWindow: t.DuplicateDetectionHistoryTimeWindow,
		EnableBatchedOperations:             t.EnableBatchedOperations,
		Status:                              t.Status,
		AutoDeleteOnIdle:                    t.AutoDeleteOnIdle,
		EnablePartitioning:                  t.EnablePartitioning,
		UserMetadata:                        t.UserMetadata,
		AuthorizationRules:                  t.AuthorizationRules,
		MaxMessageSizeInKilobytes:           t.MaxMessageSizeInKilobytes,
	}}
}

func (p properties) topic() TopicProperties {
	return TopicProperties{
		MaxSizeInMegabytes:                  p.MaxSizeInMegabytes,
		RequiresDuplicateDetection:          p.RequiresDuplicateDetection,
		DefaultMessageTimeToLive:            p.DefaultMessageTimeToLive,
		DuplicateDetectionHistoryTimeWindow: p.DuplicateDetectionHistoryTimeWindow,
		EnableBatchedOperations:             p.EnableBatchedOperations,
		Status:                              p.Status,
		AutoDeleteOnIdle:                    p.AutoDeleteOnIdle,
		EnablePartitioning:                  p.EnablePartitioning,
		SupportOrdering:                     p.supportOrdering,
		UserMetadata:                        p.UserMetadata,
		MaxMessageSizeInKilobytes:           p.MaxMessageSizeInKilobytes,
	}
}

// TopicRuntimeProperties are a topic's statistics. Its times are as in [QueueRuntimeProperties].
type TopicRuntimeProperties struct {
	// SizeInBytes includes the subscriptions' messages. It can be some seconds old, and is -1 if it is unknown.
	SizeInBytes       int64
	CreatedAt         time.Time
	UpdatedAt         time.Time
	AccessedAt        time.Time
	SubscriptionCount int32
	// SQLFilterCount counts the subscriptions' rules that have no [CorrelationFilter].
	SQLFilterCount         int32
	CorrelationFilterCount int32
	ScheduledMessageCount  int32
}

// TopicItem is a topic in a list.
type TopicItem struct {
	TopicProperties
	TopicName string
}

// TopicRuntimePropertiesItem is a topic's statistics in a list.
type TopicRuntimePropertiesItem struct {
	TopicRuntimeProperties
	TopicName string
}

func topicItem(e catalog.Entity) TopicItem {
	return TopicItem{propertiesOf(e.Settings).topic(), e.Name}
}

// topicRuntimeItems is a view that sums up each topic's subscriptions.
func topicRuntimeItems(ctx context.Context, bus *core.Bus, topics []catalog.Entity) ([]TopicRuntimePropertiesItem, error) {
	items, err := counted(func(e catalog.Entity, counts count.Counts) TopicRuntimePropertiesItem {
		return TopicRuntimePropertiesItem{TopicRuntimeProperties{
			SizeInBytes: size(counts), CreatedAt: e.CreatedAt, UpdatedAt: e.UpdatedAt, AccessedAt: e.UpdatedAt,
			ScheduledMessageCount: clamp(counts.Scheduled),
		}, e.Name}
	})(ctx, bus, topics)
	if err != nil {
		return nil, err
	}
	byName := map[string]*TopicRuntimePropertiesItem{}
	for i := range items {
		byName[items[i].TopicName] = &items[i]
	}
	entities, _, err := bus.Entities.List(ctx)
	if err != nil {
		return nil, err
	}
	entities = slices.DeleteFunc(entities, func(e catalog.Entity) bool { return byName[e.Topic] == nil })
	counts, err := bus.Counter.Counts(ctx, entities, false)
	if err != nil {
		return nil, err
	}
	for i, e := range entities {
		byName[e.Topic].addSubscription(e, counts[i])
	}
	return items, nil
}

func (t *TopicRuntimeProperties) addSubscription(e catalog.Entity, counts count.Counts) {
	t.SubscriptionCount++
	if at := accessedAt(e, counts); at.After(t.AccessedAt) {
		t.AccessedAt = at
	}
	if t.SizeInBytes == unknownSize || size(counts) == unknownSize {
		t.SizeInBytes = unknownSize
	} else {
		t.SizeInBytes += counts.Bytes
	}
	for _, rule := range e.Rules {
		if _, ok := filterOf(rule.Filter).(*CorrelationFilter); ok {
			t.CorrelationFilterCount++
		} else {
			t.SQLFilterCount++
		}
	}
}

// CreateTopicOptions configures [Client.CreateTopic].
type CreateTopicOptions struct {
	Properties *TopicProperties
}

// CreateTopicResponse is the topic as it was created.
type CreateTopicResponse struct {
	TopicName string
	TopicProperties
}

// CreateTopic creates a topic that does not exist yet.
func (c *Client) CreateTopic(ctx context.Context, topicName string, options *CreateTopicOptions) (CreateTopicResponse, error) {
	p, err := c.create(ctx, mapping.Topic{Name: topicName}.Definition(), fromTopic(orZero(orZero(options).Properties)))
	if err != nil {
		return CreateTopicResponse{}, err
	}
	return CreateTopicResponse{topicName, p.topic()}, nil
}

// GetTopicOptions has no options yet.
type GetTopicOptions struct{}

// GetTopicResponse is the result of [Client.GetTopic].
type GetTopicResponse struct {
	TopicName string
	TopicProperties
}

// GetTopic returns a topic's properties, or nil if it does not exist.
func (c *Client) GetTopic(ctx context.Context, topicName string, _ *GetTopicOptions) (*GetTopicResponse, error) {
	item, err := get(ctx, c, mapping.TopicRef(topicName), each(topicItem))
	if item == nil {
		return nil, err
	}
	return &GetTopicResponse{topicName, item.TopicProperties}, nil
}

// GetTopicRuntimePropertiesOptions has no options yet.
type GetTopicRuntimePropertiesOptions struct{}

// GetTopicRuntimePropertiesResponse is the result of [Client.GetTopicRuntimeProperties].
type GetTopicRuntimePropertiesResponse struct {
	TopicName string
	TopicRuntimeProperties
}

// GetTopicRuntimeProperties returns a topic's statistics, or nil if it does not exist.
func (c *Client) GetTopicRuntimeProperties(ctx context.Context, topicName string, _ *GetTopicRuntimePropertiesOptions) (*GetTopicRuntimePropertiesResponse, error) {
	item, err := get(ctx, c, mapping.TopicRef(topicName), topicRuntimeItems)
	if item == nil {
		return nil, err
	}
	return &GetTopicRuntimePropertiesResponse{topicName, item.TopicRuntimeProperties}, nil
}

// UpdateTopicOptions has no options yet.
type UpdateTopicOptions struct{}

// UpdateTopicResponse is the topic as it is after an update.
type UpdateTopicResponse struct {
	TopicName string
	TopicProperties
}

// UpdateTopic replaces all of a topic's properties, and keeps its subscriptions.
func (c *Client) UpdateTopic(ctx context.Context, topicName string, props TopicProperties, _ *UpdateTopicOptions) (UpdateTopicResponse, error) {
	d, err := c.edit(ctx, http.MethodPut, mapping.TopicRef(topicName), fromTopic(props).update)
	if err != nil {
		return UpdateTopicResponse{}, err
	}
	return UpdateTopicResponse{topicName, propertiesOf(d.Settings).topic()}, nil
}

// DeleteTopicOptions has no options yet.
type DeleteTopicOptions struct{}

// DeleteTopicResponse is the result of [Client.DeleteTopic].
type DeleteTopicResponse struct {
	// Value is nil.
	Value *TopicProperties
}

// DeleteTopic deletes a topic with its subscriptions and their messages. It is
// refused while another entity forwards to it.
func (c *Client) DeleteTopic(ctx context.Context, topicName string, _ *DeleteTopicOptions) (DeleteTopicResponse, error) {
	return DeleteTopicResponse{}, c.delete(ctx, mapping.TopicRef(topicName))
}

// ListTopicsOptions configures [Client.NewListTopicsPager].
type ListTopicsOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListTopicsResponse is a page of topics.
type ListTopicsResponse struct {
	Topics []TopicItem
}

// NewListTopicsPager lists, by name, the topics that exist when the first page is fetched.
func (c *Client) NewListTopicsPager(options *ListTopicsOptions) *runtime.Pager[ListTopicsResponse] {
	return newEntityPager(c, scope{kind: mapping.KindTopic}, orZero(options).MaxPageSize, each(topicItem),
		func(items []TopicItem) ListTopicsResponse { return ListTopicsResponse{items} })
}

// ListTopicsRuntimePropertiesOptions configures [Client.NewListTopicsRuntimePropertiesPager].
type ListTopicsRuntimePropertiesOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListTopicsRuntimePropertiesResponse is a page of topics' statistics.
type ListTopicsRuntimePropertiesResponse struct {
	TopicRuntimeProperties []TopicRuntimePropertiesItem
}

// NewListTopicsRuntimePropertiesPager is [Client.NewListTopicsPager] for statistics, which it takes page by page.
func (c *Client) NewListTopicsRuntimePropertiesPager(options *ListTopicsRuntimePropertiesOptions) *runtime.Pager[ListTopicsRuntimePropertiesResponse] {
	return newEntityPager(c, scope{kind: mapping.KindTopic}, orZero(options).MaxPageSize, topicRuntimeItems,
		func(items []TopicRuntimePropertiesItem) ListTopicsRuntimePropertiesResponse {
			return ListTopicsRuntimePropertiesResponse{items}
		})
}
