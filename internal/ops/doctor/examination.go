package doctor

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/management"
)

// examination is what the checks share: the way to the broker, and the results so far.
type examination struct {
	endpoint endpoint.Endpoint
	api      *management.Client
	timeout  time.Duration
	checks   map[string][]Check
	// version is known once there is a connection.
	version broker.Version
	// statisticsOff is known once checkConsumers has run.
	statisticsOff bool
}

// add records one result of a step.
func (x *examination) add(step string, status Status, detail, advice string) {
	x.checks[step] = append(x.checks[step], Check{Step: step, Status: status, Detail: detail, Advice: advice})
}

// cannotTell records that a step could not be checked.
func (x *examination) cannotTell(step string, err error) {
	x.add(step, Warning, "it could not be checked: "+err.Error(), "Give the user the monitoring tag, with `rabbitmqctl set_user_tags`.")
}

// hasFailed reports whether a step has a failed result.
func (x *examination) hasFailed(step string) bool {
	return slices.ContainsFunc(x.checks[step], func(c Check) bool { return c.Status == Failed })
}

// get reads a path of the management API into out.
func (x *examination) get(ctx context.Context, columns string, out any, path ...string) error {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	query := url.Values{}
	if columns != "" {
		query.Set("columns", columns)
	}
	return x.api.Get(ctx, query, out, path...)
}
