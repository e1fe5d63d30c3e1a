package integration_test

import (
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/testenv/testbroker"
)

// logBrokerState shows where the messages of a stall are. A stranded one is
// unacked with a consumer whose status is "cancelled", or with none that is listed.
func (r *chaosRun) logBrokerState() {
	e := testbroker.Endpoint(r.t, r.url)
	i := slices.IndexFunc(r.nodes, func(n *testbroker.Node) bool { return canConsume(r.plainURL(n), nil) })
	if i < 0 {
		return
	}
	list := func(command string, columns ...string) string {
		return r.nodes[i].Ctl(slices.Concat([]string{command, "--quiet", "-p", e.VHost}, columns)...)
	}
	queues := slices.Collect(strings.Lines(list("list_queues", "name", "leader", "state", "messages_ready", "messages_unacknowledged", "consumers")))
	queues = slices.DeleteFunc(queues, func(row string) bool { return strings.HasSuffix(row, "\trunning\t0\t0\t0\n") })
	r.t.Logf("the queues that are in use or not running:\n%s", strings.Join(queues, ""))
	r.t.Logf("their consumers:\n%s", list("list_consumers", "queue_name", "channel_pid", "consumer_tag", "prefetch_count", "activity_status"))
}
