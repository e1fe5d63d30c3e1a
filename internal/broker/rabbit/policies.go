package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/routing"
)

type policyRow struct {
	Name       string               `json:"name"`
	Pattern    string               `json:"pattern"`
	ApplyTo    string               `json:"apply-to"`
	Priority   int                  `json:"priority"`
	Definition management.Arguments `json:"definition"`
}

func (in *inspector) Policies(ctx context.Context) ([]broker.Policy, error) {
	var policies []broker.Policy
	for _, kind := range []string{"policies", "operator-policies"} {
		var rows []policyRow
		if err := in.api.Get(ctx, nil, &rows, kind, in.vhost); err != nil {
			return nil, in.explain(err)
		}
		slices.SortFunc(rows, func(a, b policyRow) int { return cmp.Compare(a.Name, b.Name) })
		for _, row := range rows {
			policies = append(policies, broker.Policy{
				Name: row.Name, Pattern: row.Pattern, ApplyTo: row.ApplyTo, Priority: row.Priority,
				Operator: kind != "policies", Definition: row.Definition,
			})
		}
	}
	return policies, nil
}

type governedRow struct {
	queueRow
	Policy         string `json:"policy"`
	OperatorPolicy string `json:"operator_policy"`
	// Definition is nil on RabbitMQ 3, which says nothing here of a queue's policies.
	Definition *management.Arguments `json:"effective_policy_definition"`
}

func (in *inspector) QueuePolicy(ctx context.Context, queue string) (broker.QueuePolicy, error) {
	var row governedRow
	err := in.api.Get(ctx, url.Values{"disable_stats": {"true"}}, &row, "queues", in.vhost, queue)
	switch {
	case management.IsNotFound(err):
		return broker.QueuePolicy{}, refusef(broker.CodeNotFound, "no queue %q", queue)
	case err != nil:
		return broker.QueuePolicy{}, err
	case row.Definition == nil:
		return in.matchPolicies(ctx, row.queue())
	}
	return broker.QueuePolicy{Queue: row.queue(), Policy: row.Policy, OperatorPolicy: row.OperatorPolicy, Definition: *row.Definition}, nil
}

// matchPolicies does for RabbitMQ 3 what later versions tell.
func (in *inspector) matchPolicies(ctx context.Context, queue routing.Queue) (broker.QueuePolicy, error) {
	governed := broker.QueuePolicy{Queue: queue}
	all, err := in.Policies(ctx)
	if err != nil {
		return governed, err
	}
	matcher := policy.NewMatcher(all, broker.Version{3})
	queueType, _ := queue.Arguments["x-queue-type"].(string)
	for _, p := range matcher.Governing(queue.Name, queueType) {
		if governed.Definition == nil {
			governed.Definition = routing.Table{}
		}
		if p.Operator {
			governed.OperatorPolicy = p.Name
		} else {
			governed.Policy = p.Name
		}
		// Operator policies come last. They win, but cannot raise a limit.
		for key, value := range p.Definition {
			earlier, isLimit := governed.Definition[key].(int64)
			if later, ok := value.(int64); !ok || !isLimit || later < earlier {
				governed.Definition[key] = value
			}
		}
	}
	for p, reason := range matcher.Untried() {
		return governed, fmt.Errorf("%w: it does not say whether policy %q governs queue %q: %w", broker.ErrNoManagement, p.Name, queue.Name, reason)
	}
	return governed, nil
}
