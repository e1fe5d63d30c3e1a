package azure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/mapping"
)

// Topology reads every entity with its settings and rules.
func (n *Namespace) Topology(ctx context.Context) (migrate.Namespace, error) {
	entities, err := n.entities(ctx)
	if err != nil {
		return migrate.Namespace{}, err
	}
	found := make([]migrate.Found, len(entities))
	err = each(ctx, len(entities), callsAtOnce, func(ctx context.Context, i int) (err error) {
		e, f := entities[i], &found[i]
		f.Ref = e.Ref
		if f.Settings, f.Warnings, f.Fault = e.properties.settings(e.Kind); e.Kind == mapping.KindSubscription && f.Fault == nil {
			err = n.readRules(ctx, f)
		}
		return err
	})
	if err != nil {
		return migrate.Namespace{}, err
	}
	matchSpellings(found)
	return migrate.Review(n.String(), found), nil
}

// entity is one as the admin client describes it.
type entity struct {
	mapping.Ref
	properties properties
}

// entities lists them all, in order.
func (n *Namespace) entities(ctx context.Context) (all []entity, _ error) {
	queues, err := list(ctx, n, n.admin.NewListQueuesPager(&admin.ListQueuesOptions{MaxPageSize: pageSize}),
		func(page admin.ListQueuesResponse) []admin.QueueItem { return page.Queues })
	if err != nil {
		return nil, err
	}
	topics, err := list(ctx, n, n.admin.NewListTopicsPager(&admin.ListTopicsOptions{MaxPageSize: pageSize}),
		func(page admin.ListTopicsResponse) []admin.TopicItem { return page.Topics })
	if err != nil {
		return nil, err
	}
	for _, q := range queues {
		all = append(all, entity{mapping.QueueRef(q.QueueName), properties{QueueProperties: q.QueueProperties}})
	}
	var mu sync.Mutex
	err = each(ctx, len(topics), callsAtOnce, func(ctx context.Context, i int) error {
		t := topics[i]
		subscriptions, err := list(ctx, n, n.admin.NewListSubscriptionsPager(t.TopicName, &admin.ListSubscriptionsOptions{MaxPageSize: pageSize}),
			func(page admin.ListSubscriptionsResponse) []admin.SubscriptionPropertiesItem {
				return page.Subscriptions
			})
		mu.Lock()
		defer mu.Unlock()
		all = append(all, entity{mapping.TopicRef(t.TopicName), ofTopic(t.TopicProperties)})
		for _, s := range subscriptions {
			all = append(all, entity{mapping.SubscriptionRef(t.TopicName, s.SubscriptionName), ofSubscription(s.SubscriptionProperties)})
		}
		return err
	})
	slices.SortFunc(all, func(a, b entity) int { return a.Compare(b.Ref) })
	return slices.CompactFunc(all, func(a, b entity) bool { return a.Ref == b.Ref }), err // Pages shift as entities come and go.
}

// find returns nil if there is no such entity.
func (n *Namespace) find(ctx context.Context, ref mapping.Ref) (*entity, error) {
	return ask(ctx, n, func(ctx context.Context) (*entity, error) {
		switch ref.Kind {
		case mapping.KindSubscription:
			s, err := n.admin.GetSubscription(ctx, ref.Topic, ref.Name, nil)
			if s == nil {
				return nil, err
			}
			return &entity{ref, ofSubscription(s.SubscriptionProperties)}, nil
		case mapping.KindTopic:
			t, err := n.admin.GetTopic(ctx, ref.Name, nil)
			if t == nil {
				return nil, err
			}
			return &entity{ref, ofTopic(t.TopicProperties)}, nil
		default:
			q, err := n.admin.GetQueue(ctx, ref.Name, nil)
			if q == nil || q.LockDuration == nil { // A topic has the same address.
				return nil, err
			}
			return &entity{ref, properties{QueueProperties: q.QueueProperties}}, nil
		}
	})
}

// readRules fails if the namespace does. A rule that cannot be read is the subscription's fault.
func (n *Namespace) readRules(ctx context.Context, f *migrate.Found) error {
	rules, err := list(ctx, n, n.admin.NewListRulesPager(f.Topic, f.Name, &admin.ListRulesOptions{MaxPageSize: pageSize}),
		func(page admin.ListRulesResponse) []admin.RuleProperties { return page.Rules })
	_, isRefused := errors.AsType[statusError](err)
	switch {
	case err == nil:
		f.Rules, f.Fault = rulesOf(rules)
	case isRefused, ctx.Err() != nil, ops.FailureOf(err) == ops.Unreachable:
		return fmt.Errorf("listing the rules of %v: %w", f.Ref, err)
	default:
		f.Fault = fmt.Errorf("the SDK cannot read its rules: %w", err)
	}
	return nil
}

// matchSpellings points each forwarding at the entity that it means in Azure, where names ignore case.
func matchSpellings(found []migrate.Found) {
	exact, folded := map[string]bool{}, map[string]string{}
	for _, f := range found {
		exact[f.Exchange()], folded[strings.ToLower(f.Exchange())] = true, f.Exchange()
	}
	for i := range found {
		for _, name := range []*string{&found[i].Settings.ForwardTo, &found[i].Settings.ForwardDeadLettersTo} {
			if spelled, ok := folded[strings.ToLower(*name)]; ok && !exact[*name] {
				*name = spelled
			}
		}
	}
}

// each calls do with the numbers below n, so many at once, until one call fails.
func each(ctx context.Context, n, atOnce int, do func(context.Context, int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := range n {
		group.Go(func() error {
			if err := running.Err(); err != nil {
				return err
			}
			return do(running, i)
		})
	}
	return group.Wait()
}
