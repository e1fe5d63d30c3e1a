package atom

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus/admin"
)

// entities answers the requests for queues, topics and subscriptions.
type entities struct{ bus *core.Bus }

var feedTitles = map[mapping.Kind]string{mapping.KindQueue: "Queues", mapping.KindTopic: "Topics", mapping.KindSubscription: "Subscriptions"}

func (s entities) list(ctx context.Context, r request) (feed, error) {
	if r.listed == mapping.KindSubscription {
		if _, err := s.bus.Entities.Describe(ctx, r.entity); err != nil {
			return feed{}, err
		}
	}
	all, _, err := s.bus.Entities.List(ctx)
	if err != nil {
		return feed{}, err
	}
	listed, more := cut(slices.DeleteFunc(all, func(e catalog.Entity) bool { return e.Kind != r.listed || e.Topic != r.entity.Name }), r.page)
	entries, err := s.describe(ctx, r.host, listed)
	return newFeed(r, feedTitles[r.listed], entries, more), err
}

// get answers for an absent queue or topic as Azure does: not with 404, but with an empty feed of this title.
func (s entities) get(ctx context.Context, r request) (any, error) {
	e, err := s.find(ctx, r.entity)
	if buserr.HasCode(err, buserr.CodeNotFound) && r.entity.Kind != mapping.KindSubscription {
		return newFeed(r, "Publicly Listed Services", nil, false), nil
	} else if err != nil {
		return nil, err
	}
	entries, err := s.describe(ctx, r.host, []catalog.Entity{e})
	if err != nil {
		return nil, err
	}
	return entries[0], nil
}

func (s entities) find(ctx context.Context, ref mapping.Ref) (catalog.Entity, error) {
	e, err := s.bus.Entities.Describe(ctx, ref)
	if queue := mapping.QueueRef(ref.Name); ref.Kind != mapping.KindSubscription && buserr.HasCode(err, buserr.CodeNotFound) && queue.Check() == nil {
		return s.bus.Entities.Describe(ctx, queue)
	}
	return e, err
}

// describe gives an entry, with settings and counts, for each of some entities of one kind and topic.
func (s entities) describe(ctx context.Context, host string, listed []catalog.Entity) ([]entry, error) {
	if len(listed) == 0 {
		return nil, nil
	}
	var (
		client   = lend(s.bus, listed)
		size     = int32(len(listed))
		contents []content
	)
	switch listed[0].Kind {
	case mapping.KindQueue:
		settings, err := client.NewListQueuesPager(&admin.ListQueuesOptions{MaxPageSize: size}).NextPage(ctx)
		counts, countErr := client.NewListQueuesRuntimePropertiesPager(&admin.ListQueuesRuntimePropertiesOptions{MaxPageSize: size}).NextPage(ctx)
		if err := cmp.Or(err, countErr); err != nil {
			return nil, err
		}
		for i, q := range settings.Queues {
			d := describeQueue(host, q.QueueProperties).withQueueCounts(counts.QueueRuntimeProperties[i].QueueRuntimeProperties)
			contents = append(contents, content{Queue: d})
		}
	case mapping.KindTopic:
		settings, err := client.NewListTopicsPager(&admin.ListTopicsOptions{MaxPageSize: size}).NextPage(ctx)
		counts, countErr := client.NewListTopicsRuntimePropertiesPager(&admin.ListTopicsRuntimePropertiesOptions{MaxPageSize: size}).NextPage(ctx)
		if err := cmp.Or(err, countErr); err != nil {
			return nil, err
		}
		for i, t := range settings.Topics {
			d := describeTopic(t.TopicProperties).withTopicCounts(counts.TopicRuntimeProperties[i].TopicRuntimeProperties)
			contents = append(contents, content{Topic: d})
		}
	default:
		topic := listed[0].Topic
		settings, err := client.NewListSubscriptionsPager(topic, &admin.ListSubscriptionsOptions{MaxPageSize: size}).NextPage(ctx)
		counts, countErr := client.NewListSubscriptionsRuntimePropertiesPager(topic, &admin.ListSubscriptionsRuntimePropertiesOptions{MaxPageSize: size}).NextPage(ctx)
		if err := cmp.Or(err, countErr); err != nil {
			return nil, err
		}
		for i, sub := range settings.Subscriptions {
			d := describeSubscription(host, sub.SubscriptionProperties).withSubscriptionCounts(counts.SubscriptionRuntimeProperties[i].SubscriptionRuntimeProperties)
			contents = append(contents, content{Subscription: d})
		}
	}
	entries := make([]entry, len(listed))
	for i, e := range listed {
		entries[i] = newEntry(host, pathOf(e.Ref), e.Name, contents[i])
	}
	return entries, nil
}

// put answers without counts, so that a change that was made is never reported as failed for want of them.
func (s entities) put(ctx context.Context, r request) (entry, error) {
	var (
		answer         content
		isSubscription = r.entity.Kind == mapping.KindSubscription
	)
	err := cmp.Or(r.body.Queue, r.body.Topic, r.body.Subscription, &description{}).check()
	switch {
	case err != nil:
	case r.body.Queue != nil && !isSubscription:
		answer.Queue, err = s.putQueue(ctx, r)
	case r.body.Topic != nil && !isSubscription:
		answer.Topic, err = s.putTopic(ctx, r)
	case r.body.Subscription != nil && r.body.Queue == nil && isSubscription:
		answer.Subscription, err = s.putSubscription(ctx, r)
	default:
		err = refuse(http.StatusBadRequest, "the entry does not fit %.300q: put a QueueDescription or a TopicDescription to a name, "+
			"and a SubscriptionDescription to TOPIC/Subscriptions/NAME", r.path)
	}
	return newEntry(r.host, pathOf(r.entity), r.entity.Name, answer), err
}

func (s entities) putQueue(ctx context.Context, r request) (*description, error) {
	client, props := lend(s.bus, nil), r.body.Queue.queue()
	if r.isUpdate {
		updated, err := client.UpdateQueue(ctx, r.entity.Name, props, nil)
		return describeQueue(r.host, updated.QueueProperties), err
	}
	created, err := client.CreateQueue(ctx, r.entity.Name, &admin.CreateQueueOptions{Properties: &props})
	return describeQueue(r.host, created.QueueProperties), err
}

func (s entities) putTopic(ctx context.Context, r request) (*description, error) {
	client, props := lend(s.bus, nil), r.body.Topic.topic()
	if r.isUpdate {
		updated, err := client.UpdateTopic(ctx, r.entity.Name, props, nil)
		return describeTopic(updated.TopicProperties), err
	}
	created, err := client.CreateTopic(ctx, r.entity.Name, &admin.CreateTopicOptions{Properties: &props})
	return describeTopic(created.TopicProperties), err
}

func (s entities) putSubscription(ctx context.Context, r request) (*description, error) {
	client, props := lend(s.bus, nil), r.body.Subscription.subscription()
	if d := r.body.Subscription.DefaultRuleDescription; d != nil {
		rule, err := d.properties()
		if err != nil {
			return nil, err
		}
		props.DefaultRule = &rule
	}
	if r.isUpdate {
		updated, err := client.UpdateSubscription(ctx, r.entity.Topic, r.entity.Name, props, nil)
		return describeSubscription(r.host, updated.SubscriptionProperties), err
	}
	created, err := client.CreateSubscription(ctx, r.entity.Topic, r.entity.Name, &admin.CreateSubscriptionOptions{Properties: &props})
	return describeSubscription(r.host, created.SubscriptionProperties), err
}

func (s entities) delete(ctx context.Context, r request) error {
	e, err := s.find(ctx, r.entity)
	if err != nil {
		return err
	}
	return s.bus.Entities.Delete(ctx, e.Ref)
}
