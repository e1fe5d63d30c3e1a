package servicebus

import (
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/mapping"
)

const sessionPageSize = 100

// ListSessionsOptions configures the listing of sessions.
type ListSessionsOptions struct {
	// SessionStateUpdatedAfter lists only the sessions whose state was set after it.
	SessionStateUpdatedAfter *time.Time
}

// ListSessionsResponse is one page of session ids.
type ListSessionsResponse struct {
	Sessions []string
}

// NewListSessionsForQueuePager lists, in order, the sessions that have messages,
// a state or an owner. It needs the management API.
func (c *Client) NewListSessionsForQueuePager(queueName string, options *ListSessionsOptions) *runtime.Pager[ListSessionsResponse] {
	return c.listSessions(mapping.QueueRef(queueName), orZero(options))
}

// NewListSessionsForSubscriptionPager is [Client.NewListSessionsForQueuePager] for a subscription.
func (c *Client) NewListSessionsForSubscriptionPager(topicName, subscriptionName string, options *ListSessionsOptions) *runtime.Pager[ListSessionsResponse] {
	return c.listSessions(mapping.SubscriptionRef(topicName, subscriptionName), orZero(options))
}

func (c *Client) listSessions(ref mapping.Ref, o ListSessionsOptions) *runtime.Pager[ListSessionsResponse] {
	var left []string
	return runtime.NewPager(runtime.PagingHandler[ListSessionsResponse]{
		More: func(ListSessionsResponse) bool { return len(left) > 0 },
		Fetcher: func(ctx context.Context, previous *ListSessionsResponse) (page ListSessionsResponse, err error) {
			if previous == nil {
				var entity mapping.Ref
				if entity, err = c.sessionEntity(ctx, ref); err == nil {
					left, err = c.bus.Sessions.List(ctx, entity, o.SessionStateUpdatedAfter)
				}
			}
			n := min(len(left), sessionPageSize)
			page.Sessions, left = left[:n:n], left[n:]
			return page, buserr.Coded(err)
		},
	})
}
