package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/management"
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
	Policy         string               `json:"policy"`
	OperatorPolicy string               `json:"operator_policy"`
	Definition     management.Arguments `json:"effective_policy_definition"`
}

func (in *inspector) QueuePolicy(ctx context.Context, queue string) (broker.QueuePolicy, error) {
	var row governedRow
	err := in.api.Get(ctx, url.Values{"disable_stats": {"true"}}, &row, "queues", in.vhost, queue)
	if management.IsNotFound(err) {
		err = refusef(broker.CodeNotFound, "no queue %q", queue)
	}
	if err != nil {
		return broker.QueuePolicy{}, err
	}
	governed := broker.QueuePolicy{Queue: row.queue(), Policy: row.Policy, OperatorPolicy: row.OperatorPolicy, Definition: row.Definition}
	if row.Policy+row.OperatorPolicy != "" && row.Definition == nil {
		governed.Definition, err = in.definitionByNames(ctx, row)
	}
	return governed, err
}

// definitionByNames is for RabbitMQ 3, which names a queue's policies but leaves out what they say.
func (in *inspector) definitionByNames(ctx context.Context, row governedRow) (routing.Table, error) {
	policies, err := in.Policies(ctx)
	if err != nil {
		// The statistics tell any user, once they have caught up with the queue.
		if in.api.Get(ctx, nil, &row, "queues", in.vhost, row.Name) == nil && row.Definition != nil {
			return row.Definition, nil
		}
		return nil, fmt.Errorf("reading the policy of queue %q: %w", row.Name, err)
	}
	definition := routing.Table{}
	for _, policy := range policies { // Operator policies come last. They win, but cannot raise a limit.
		if policy.Operator && policy.Name != row.OperatorPolicy || !policy.Operator && policy.Name != row.Policy {
			continue
		}
		for key, value := range policy.Definition {
			earlier, isLimit := definition[key].(int64)
			if later, ok := value.(int64); !ok || !isLimit || later < earlier {
				definition[key] = value
			}
		}
	}
	return definition, nil
}
