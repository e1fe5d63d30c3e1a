package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/rabbit"
)

const queueLimitEffect = "At the limit no entity can be made, and schedules, delayed retries, deferral and sessions fail when they need a new queue."

var errStatisticsOff = errors.New("the broker's statistics are off")

// quota is a limit of the virtual host or of the user.
type quota struct {
	key, noun string
	// spare is the least room in which one more client can work.
	spare  int64
	count  func() (int, error)
	effect string
}

// checkLimits compares the limits that the management API shows with what is in use.
func checkLimits(ctx context.Context, x *examination, queues int) {
	const twoEach = "Each client needs two."
	vhost, user := x.endpoint.VHost, x.endpoint.User
	checkQuotas(ctx, x, "vhost", vhost, []quota{
		{"max-queues", "queues", 2, func() (int, error) { return queues, nil }, queueLimitEffect},
		{"max-connections", "connections", 2, func() (int, error) { return countListed(ctx, x, "", "vhosts", vhost, "connections") }, twoEach},
	})
	if user != "" { // With a client certificate, only the broker knows the name.
		checkQuotas(ctx, x, "user", user, []quota{
			{"max-connections", "connections", 2, func() (int, error) { return countListed(ctx, x, user, "connections") }, twoEach},
			{
				"max-channels", "channels", 6, func() (int, error) { return countListed(ctx, x, user, "channels") },
				"Each entity that is being received from needs one, or more with sessions, and past the limit the broker closes the whole connection.",
			},
		})
	}
	if len(x.checks[stepLimits]) == 0 {
		x.add(stepLimits, OK, "neither the virtual host nor the user has a limit", "")
	}
}

// checkQuotas checks the limits of one owner, whose kind is "vhost" or "user".
func checkQuotas(ctx context.Context, x *examination, kind, owner string, quotas []quota) {
	var rows []struct {
		Value management.Arguments `json:"value"`
	}
	// A user from LDAP or OAuth is not found, and can have no limits.
	if err := x.get(ctx, "", &rows, kind+"-limits", owner); err != nil && !management.IsNotFound(err) {
		x.cannotTell(stepLimits, err)
	}
	if len(rows) == 0 {
		return
	}
	for _, q := range quotas {
		limit, isSet := rows[0].Value[q.key].(int64)
		if !isSet || limit < 0 {
			continue
		}
		used, err := q.count()
		if err != nil {
			x.add(stepLimits, Warning, fmt.Sprintf("%s %q may have %d %s, and how many it has is unknown: %v", kind, owner, limit, q.noun, err),
				"Count them with `rabbitmqctl list_"+q.noun+"`.")
			continue
		}
		detail := fmt.Sprintf("%s %q has %d of the %d %s that it may have", kind, owner, used, limit, q.noun)
		if room := limit - int64(used); room < q.spare || room <= limit/5 {
			x.add(stepLimits, Warning, detail, fmt.Sprintf("%s Raise %s with `rabbitmqctl set_%s_limits`.", q.effect, q.key, kind))
		} else {
			x.add(stepLimits, OK, detail, "")
		}
	}
}

// countListed counts the connections or channels of a listing: those of one user, or all if that is "".
func countListed(ctx context.Context, x *examination, user string, path ...string) (n int, err error) {
	if x.statisticsOff {
		return 0, errStatisticsOff
	}
	var rows []struct {
		User string `json:"user"`
	}
	err = x.get(ctx, "user", &rows, path...)
	for _, row := range rows {
		if user == "" || row.User == user {
			n++
		}
	}
	return n, err
}

// reachedLimit reports whether err comes from a connection or channel limit, and records that.
func reachedLimit(x *examination, err error) bool {
	detail, ok := rabbit.ReachedLimit(err)
	if ok && !x.hasFailed(stepLimits) {
		addReachedLimit(x, Failed, detail, "No further client can work until the limit is raised or others leave.")
	}
	return ok
}

// addReachedLimit records a refusal by the broker, which outweighs what its statistics said.
func addReachedLimit(x *examination, status Status, detail, advice string) {
	x.checks[stepLimits] = slices.DeleteFunc(x.checks[stepLimits], func(c Check) bool { return c.Status == OK })
	x.add(stepLimits, status, detail, advice)
}
