package integration_test

import (
	"net/http"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// A reply queue lives on one node. When that dies, the calls that wait are told, and later ones get a new queue.
func TestChaosInFullOfRepliesOnALostNode(t *testing.T) {
	if os.Getenv("RELBUS_CHAOS") == "" {
		t.Skip("it needs a cluster: run make chaos")
	}
	nodes := testbroker.StartCluster(t, 3, testbroker.Options{})
	f := newFixture(t, testbroker.ClusterURL(nodes...))
	f.ensure(servicebus.Queue{Name: "q"})
	sender := f.sender("q")
	var waiting errgroup.Group
	waiting.Go(func() error {
		return adminErr(servicebus.Request[int](f.ctx, sender, 1, &servicebus.RequestOptions{Timeout: 2 * receiveDeadline}))
	})
	f.awaitReady("q", 1)

	var queue struct{ Node string }
	e := testbroker.Endpoint(t, f.url)
	f.ok(management.New(e).Do(f.ctx, http.MethodGet, nil, &queue, "queues", e.VHost, f.replyQueues()[0]))
	nodes[slices.IndexFunc(nodes, func(n *testbroker.Node) bool { return n.Name() == queue.Node })].Kill()
	f.failsWith(waiting.Wait(), servicebus.CodeConnectionLost, "the reply cannot arrive")

	procOn(f, "q", &procOptions{Concurrency: 2}, servicebus.Respond(f.Client, echo[int]))
	got, err := servicebus.Request[int](f.within(2*receiveDeadline), sender, 2, nil)
	f.ok(err)
	f.equal(got, 2)
}
