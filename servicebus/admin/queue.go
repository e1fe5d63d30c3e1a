package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/mapping"
)

// QueueProperties are a queue's settings. A nil one has its default.
type QueueProperties struct {
	// LockDuration is how long a received message stays locked: 1 minute by default, 5 at most.
	LockDuration *string
	// MaxSizeInMegabytes is read back, and has no effect. The default is 1024.
	MaxSizeInMegabytes *int32
	// RequiresDuplicateDetection ignores a MessageID that was sent within the
	// window. While it is true, an update must not leave it nil.
	RequiresDuplicateDetection *bool
	// RequiresSession has messages received by session. It is fixed at creation.
	RequiresSession *bool
	// DefaultMessageTimeToLive caps the life of each message. The default is never.
	DefaultMessageTimeToLive *string
	// DeadLetteringOnMessageExpiration is true by default, unlike in Azure.
	// False discards expired messages. It is fixed at creation.
	DeadLetteringOnMessageExpiration *bool
	// DuplicateDetectionHistoryTimeWindow is 10 minutes by default, and 7 days at most.
	DuplicateDetectionHistoryTimeWindow *string
	// MaxDeliveryCount is the number of failed deliveries that dead-letters a message. The default is 10.
	MaxDeliveryCount *int32
	// EnableBatchedOperations is read back, and has no effect. The default is true.
	EnableBatchedOperations *bool
	Status                  *EntityStatus
	// AutoDeleteOnIdle deletes the entity, with its messages, once no client
	// has used it for so long. The default is never.
	AutoDeleteOnIdle *string
	// EnablePartitioning is read back, and has no effect.
	EnablePartitioning *bool
	// ForwardTo is the queue or topic that gets the messages instead. It may be
	// given as a URL, and is read back as it was given.
	ForwardTo *string
	// ForwardDeadLetteredMessagesTo is ForwardTo for the dead letters, those that wait already included.
	ForwardDeadLetteredMessagesTo *string
	// UserMetadata is any text, to be read back.
	UserMetadata *string
	// AuthorizationRules must be empty.
	AuthorizationRules []AuthorizationRule
	// MaxMessageSizeInKilobytes refuses larger messages. The default, and the most, is 16384.
	MaxMessageSizeInKilobytes *int64
}

// QueueRuntimeProperties are a queue's statistics. The size, and the number of messages that
// other processes have locked, come from the management API: they can be some seconds old.
// Without it the counts leave those messages out. If any other message cannot
// be counted, as when a queue is down, the call fails.
type QueueRuntimeProperties struct {
	// SizeInBytes is -1 if it is unknown: without the management API, with its
	// metrics collector off, or for some seconds after a queue was empty.
	SizeInBytes int64
	// CreatedAt and UpdatedAt are zero unless the entity has stored settings.
	CreatedAt time.Time
	UpdatedAt time.Time
	// AccessedAt is the present while a receiver is at work, and else UpdatedAt: RabbitMQ does not record it.
	AccessedAt time.Time
	// TotalMessageCount adds up the active, dead and scheduled messages.
	TotalMessageCount int64
	// ActiveMessageCount includes the locked and the deferred messages.
	ActiveMessageCount     int32
	DeadLetterMessageCount int32
	ScheduledMessageCount  int32
	// TransferDeadLetterMessageCount and TransferMessageCount are 0: forwarding has no queue of its own.
	TransferDeadLetterMessageCount int32
	TransferMessageCount           int32
}

// QueueItem is a queue in a list.
type QueueItem struct {
	QueueName string
	QueueProperties
}

// QueueRuntimePropertiesItem is a queue's statistics in a list.
type QueueRuntimePropertiesItem struct {
	QueueName string
	QueueRuntimeProperties
}

func queueItem(e catalog.Entity) QueueItem {
	return QueueItem{e.Name, propertiesOf(e.Settings).QueueProperties}
}

func queueRuntimeItem(e catalog.Entity, counts count.Counts) QueueRuntimePropertiesItem {
	return QueueRuntimePropertiesItem{e.Name, QueueRuntimeProperties{
		SizeInBytes:            size(counts),
		CreatedAt:              e.CreatedAt,
		UpdatedAt:              e.UpdatedAt,
		AccessedAt:             accessedAt(e, counts),
		TotalMessageCount:      total(counts),
		ActiveMessageCount:     clamp(active(counts)),
		DeadLetterMessageCount: clamp(counts.Dead),
		ScheduledMessageCount:  clamp(counts.Scheduled),
	}}
}

// CreateQueueOptions configures [Client.CreateQueue].
type CreateQueueOptions struct {
	Properties *QueueProperties
}

// CreateQueueResponse is the queue as it was created.
type CreateQueueResponse struct {
	QueueName string
	QueueProperties
}

// CreateQueue creates a queue that does not exist yet.
func (c *Client) CreateQueue(ctx context.Context, queueName string, options *CreateQueueOptions) (CreateQueueResponse, error) {
	p, err := c.create(ctx, mapping.Queue{Name: queueName}.Definition(), properties{QueueProperties: orZero(orZero(options).Properties)})
	if err != nil {
		return CreateQueueResponse{}, err
	}
	return CreateQueueResponse{queueName, p.QueueProperties}, nil
}

// GetQueueOptions has no options yet.
type GetQueueOptions struct{}

// GetQueueResponse is the result of [Client.GetQueue].
type GetQueueResponse struct {
	QueueName string
	QueueProperties
}

// GetQueue returns a queue's properties, or nil if it does not exist.
func (c *Client) GetQueue(ctx context.Context, queueName string, _ *GetQueueOptions) (*GetQueueResponse, error) {
	item, err := get(ctx, c, mapping.QueueRef(queueName), each(queueItem))
	return (*GetQueueResponse)(item), err
}

// GetQueueRuntimePropertiesOptions has no options yet.
type GetQueueRuntimePropertiesOptions struct{}

// GetQueueRuntimePropertiesResponse is the result of [Client.GetQueueRuntimeProperties].
type GetQueueRuntimePropertiesResponse struct {
	QueueName string
	QueueRuntimeProperties
}

// GetQueueRuntimeProperties returns a queue's statistics, or nil if it does not exist.
func (c *Client) GetQueueRuntimeProperties(ctx context.Context, queueName string, _ *GetQueueRuntimePropertiesOptions) (*GetQueueRuntimePropertiesResponse, error) {
	item, err := get(ctx, c, mapping.QueueRef(queueName), counted(queueRuntimeItem))
	return (*GetQueueRuntimePropertiesResponse)(item), err
}

// UpdateQueueOptions has no options yet.
type UpdateQueueOptions struct{}

// UpdateQueueResponse is the queue as it is after an update.
type UpdateQueueResponse struct {
	QueueName string
	QueueProperties
}

// UpdateQueue replaces all of a queue's properties, and keeps its messages.
func (c *Client) UpdateQueue(ctx context.Context, queueName string, props QueueProperties, _ *UpdateQueueOptions) (UpdateQueueResponse, error) {
	d, err := c.edit(ctx, http.MethodPut, mapping.QueueRef(queueName), properties{QueueProperties: props}.update)
	if err != nil {
		return UpdateQueueResponse{}, err
	}
	return UpdateQueueResponse{queueName, propertiesOf(d.Settings).QueueProperties}, nil
}

// DeleteQueueOptions has no options yet.
type DeleteQueueOptions struct{}

// DeleteQueueResponse is empty.
type DeleteQueueResponse struct{}

// DeleteQueue deletes a queue with its messages. It is refused while another entity forwards to it.
func (c *Client) DeleteQueue(ctx context.Context, queueName string, _ *DeleteQueueOptions) (DeleteQueueResponse, error) {
	return DeleteQueueResponse{}, c.delete(ctx, mapping.QueueRef(queueName))
}

// ListQueuesOptions configures [Client.NewListQueuesPager].
type ListQueuesOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListQueuesResponse is a page of queues.
type ListQueuesResponse struct {
	Queues []QueueItem
}

// NewListQueuesPager lists, by name, the queues that exist when the first page is fetched.
func (c *Client) NewListQueuesPager(options *ListQueuesOptions) *runtime.Pager[ListQueuesResponse] {
	return newEntityPager(c, scope{kind: mapping.KindQueue}, orZero(options).MaxPageSize, each(queueItem),
		func(items []QueueItem) ListQueuesResponse { return ListQueuesResponse{items} })
}

// ListQueuesRuntimePropertiesOptions configures [Client.NewListQueuesRuntimePropertiesPager].
type ListQueuesRuntimePropertiesOptions struct {
	// MaxPageSize is 100 by default.
	MaxPageSize int32
}

// ListQueuesRuntimePropertiesResponse is a page of queues' statistics.
type ListQueuesRuntimePropertiesResponse struct {
	QueueRuntimeProperties []QueueRuntimePropertiesItem
}

// NewListQueuesRuntimePropertiesPager is [Client.NewListQueuesPager] for statistics, which it takes page by page.
func (c *Client) NewListQueuesRuntimePropertiesPager(options *ListQueuesRuntimePropertiesOptions) *runtime.Pager[ListQueuesRuntimePropertiesResponse] {
	return newEntityPager(c, scope{kind: mapping.KindQueue}, orZero(options).MaxPageSize, counted(queueRuntimeItem),
		func(items []QueueRuntimePropertiesItem) ListQueuesRuntimePropertiesResponse {
			return ListQueuesRuntimePropertiesResponse{items}
		})
}
