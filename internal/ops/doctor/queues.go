package doctor

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

type queueRow struct {
	Name           string               `json:"name"`
	Type           string               `json:"type"`
	Arguments      management.Arguments `json:"arguments"`
	Policy         string               `json:"policy"`
	OperatorPolicy string               `json:"operator_policy"`
	Definition     management.Arguments `json:"effective_policy_definition"`
}

// queue has the type among its arguments.
func (q queueRow) queue() routing.Queue {
	arguments := routing.Table{}
	maps.Copy(arguments, q.Arguments)
	arguments["x-queue-type"] = cmp.Or(q.Type, "classic")
	return routing.Queue{Name: q.Name, Arguments: arguments}
}

// policies picks the queue's policies from all. One that is not there is made
// up from what the queue shows, which is what its two policies say together.
func (q queueRow) policies(all []broker.Policy) (governing []broker.Policy) {
	for _, p := range []broker.Policy{{Name: q.Policy}, {Name: q.OperatorPolicy, Operator: true}} {
		if p.Name == "" {
			continue
		}
		if i := slices.IndexFunc(all, func(other broker.Policy) bool { return other.Name == p.Name && other.Operator == p.Operator }); i >= 0 {
			governing = append(governing, all[i])
			continue
		}
		p.Definition = maps.Clone(routing.Table(q.Definition))
		if p.Operator && q.Policy != "" {
			allowed := slices.Concat(timeKeys, lengthKeys, []string{policy.DeliveryLimit, policy.Overflow})
			maps.DeleteFunc(p.Definition, func(key string, _ any) bool { return !slices.Contains(allowed, key) })
		}
		governing = append(governing, p)
	}
	return governing
}

func listPolicies(ctx context.Context, x *examination) ([]broker.Policy, error) {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	return rabbit.NewInspector(x.endpoint).Policies(ctx)
}

// listQueues lists exclusive queues too, since they count towards the limit.
func listQueues(ctx context.Context, x *examination, needsDefinitions bool) ([]queueRow, error) {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	query := url.Values{"columns": {"name,type,arguments,policy,operator_policy,effective_policy_definition"}, "disable_stats": {"true"}}
	if needsDefinitions && !x.version.AtLeast(broker.Version{4}) {
		query.Del("disable_stats") // RabbitMQ 3 has them only among its statistics, some seconds late.
	}
	return management.List[queueRow](ctx, x.api, query, "queues", x.endpoint.VHost)
}

// listEntityExchanges names the exchanges that can be those of topics and queues.
func listEntityExchanges(ctx context.Context, x *examination) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	query := url.Values{"columns": {"name,type"}, "disable_stats": {"true"}}
	rows, err := management.List[struct {
		Name string               `json:"name"`
		Type routing.ExchangeType `json:"type"`
	}](ctx, x.api, query, "exchanges", x.endpoint.VHost)
	for _, row := range rows {
		_, isHelper := naming.ParseHelper(row.Name)
		if row.Type == routing.Fanout && !isHelper && !strings.HasPrefix(row.Name, "amq.") && !strings.HasSuffix(row.Name, naming.DeadLetterExchange("")) {
			names = append(names, row.Name)
		}
	}
	return names, err
}
