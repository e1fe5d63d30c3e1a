package integration_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

func TestCLIStatusOfANewQueue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		f.cli(0, "status", "--max-active", "0", "--max-locked", "0", "--max-dead", "0", "--min-consumers", "0").prints("q queue 0 0 0 0 0 0")
		f.cli(0, "status", "--json").prints(`"active": 0`).omits("unknown", "null")
	})
}

func TestCLIWithoutStatistics(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{
		Config: "management_agent.disable_metrics_collector = true", Plugins: []string{"rabbitmq_consistent_hash_exchange"},
	})
	for _, queueType := range []string{"quorum", "classic"} {
		t.Run("Partitions/"+queueType, func(t *testing.T) { cliKeepsAPartition(faultOn(t, node, queueType)) })
		t.Run("FiguresAreFound/"+queueType, func(t *testing.T) { statisticsAreFound(faultOn(t, node, queueType)) })
	}
	t.Run("ExpiringQueue", func(t *testing.T) { statisticsOfAnExpiringQueue(faultOn(t, node, "classic")) })
	t.Run("StoppedQueue", func(t *testing.T) {
		statisticsOfASilentQueue(faultOn(t, node, "quorum"), node, "ra:stop_server(quorum_queues, Server)", "ra:restart_server(quorum_queues, Server)")
	})
	t.Run("StalledQueue", func(t *testing.T) {
		statisticsOfASilentQueue(faultOn(t, node, "quorum"), node, "sys:suspend(Server)", "sys:resume(Server)")
	})
}

func statisticsAreFound(f *fixture) {
	f.cliDeadLetter()
	f.send("q", texts("a", "b", "c")...)
	f.send("q", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().Add(time.Hour))})
	f.cli(3, "status", "--max-active", "2", "--max-dead", "0", "--min-consumers", "1").prints("q queue 3 0 1 0 1 0 active > 2, dead > 0, consumers < 1")
	ch := f.plainChannel()
	f.ok(ch.Qos(1, 0, false))
	deliveries, err := ch.Consume("q", "", false, false, false, false, nil)
	f.ok(err)
	<-deliveries
	f.cliKeepsAll()
	f.until("the lock shows", func() bool {
		return strings.Contains(strings.Join(strings.Fields(f.cli(0, "status").stdout), " "), "q queue 2 1 1 0 1 1")
	})
	f.cli(3, "status", "--max-locked", "0").prints("locked > 0")
	f.cli(0, "dlq", "list").prints("q (none) 1")
	f.cli(0, "verify")

	runtime, err := f.admin().GetQueueRuntimeProperties(f.ctx, "q", nil)
	f.ok(err)
	f.equal([]int64{int64(runtime.ActiveMessageCount), runtime.TotalMessageCount, runtime.SizeInBytes}, []int64{3, 5, -1})
	f.cli(0, "purge", "q", "--yes").prints("Purged 2 messages")
	f.ensure(servicebus.Queue{Name: "empty"})
	f.cli(0, "prune", "*", "--empty", "--yes").prints("Deleted 1 entity")
}

// Only a passive declare tells the consumers, and it would keep this queue from expiring.
func statisticsOfAnExpiringQueue(f *fixture) {
	f.topoAPI(http.MethodPut, map[string]any{"pattern": "^q$", "apply-to": "queues", "definition": map[string]any{"expires": 3_600_000}}, "policies", "idle")
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", about("a"))
	f.cli(0, "status", "--max-active", "1").prints("q queue 1 0 0 0 0 unknown")
	var status struct{ Entities []map[string]any }
	f.cli(3, "status", "--min-consumers", "0", "--json").decode(&status)
	f.equal(status.Entities, []map[string]any{{
		"entity": "q", "kind": "queue", "active": 1.0, "locked": 0.0, "dead": 0.0, "deferred": 0.0, "scheduled": 0.0,
		"consumers": nil, "unknown": []any{"consumers"}, "alerts": []any{"consumers unknown"},
	}})
	f.cli(0, "status", "--min-consumers", "0", "--exact").prints("q queue 1 0 0 0 0 0")
}

// A quorum queue that has no leader, or is slow, answers a passive declare with zeros.
func statisticsOfASilentQueue(f *fixture, node *testbroker.Node, halt, restore string) {
	f.cliDeadLetter()
	find := `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"` + testbroker.Endpoint(f.t, f.url).VHost + `">>, queue, <<"q-DLQ">>)), Server = amqqueue:get_pid(Q), `
	node.Ctl("eval", find+halt+".")
	f.cli(3, "status", "--max-dead", "5").prints("q queue 0 0 unknown", "dead unknown")
	f.cli(3, "status", "--max-dead", "5", "--exact").prints("dead unknown")
	f.cliKeepsAll()
	f.cli(0, "prune", "q", "--yes", "--json").prints(`"deadLetters": null`, `it may be in use: queue \"q-DLQ\" does not answer`)
	_, err := f.admin().GetQueueRuntimeProperties(f.ctx, "q", nil)
	f.fails(err, "cannot be counted")
	node.Ctl("eval", find+restore+".")
	f.holds(f.deadReceiver("q"), "a")
}
