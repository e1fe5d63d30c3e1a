package brokertest

import (
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var inspectorCases = []testCase{
	{"Layout", layout},
	{"ListedBindingsCanBeUnbound", listedBindingsCanBeUnbound},
	{"Queues", queues},
}

func (f *fixture) layout() routing.Layout {
	f.Helper()
	listed, err := f.inspector.Layout(f.ctx)
	f.must(err)
	return listed
}

func layout(f *fixture) {
	version, err := f.inspector.Version(f.ctx)
	f.must(err)
	f.equal("the version is empty", version == "", false)
	f.equal("the empty layout", f.layout(), routing.Layout{})

	const awkward = "b/c?d#%é +"
	want := routing.Layout{
		Exchanges: []routing.Exchange{
			{Name: "Z", Type: routing.Fanout},
			{Name: "a", Type: routing.Topic, Arguments: routing.Table{"alternate-exchange": "Z"}},
		},
		Queues: []routing.Queue{
			{Name: "a", Arguments: f.arguments(routing.Table{"x-message-ttl": int64(8_640_000_000)})},
			{Name: awkward, Arguments: f.arguments(nil)},
			{Name: "untyped"},
		},
		Bindings: []routing.Binding{
			{Source: "Z", Destination: "a", ToExchange: true},
			{Source: "a", Destination: "a", Key: "#"},
			{Source: "a", Destination: awkward, Key: "x.*"},
		},
	}
	for _, exchange := range want.Exchanges {
		f.must(f.conn.DeclareExchange(f.ctx, exchange))
	}
	for _, queue := range want.Queues {
		f.must(errOf(f.conn.DeclareQueue(f.ctx, queue)))
	}
	for _, binding := range want.Bindings {
		f.must(f.conn.Bind(f.ctx, binding))
	}
	f.must(f.conn.DeclareExclusive(f.ctx, "lock"))
	f.bind("Z", "lock", "")
	want.Queues[2].Arguments = routing.Table{"x-queue-type": "classic"}
	f.equal("the layout", f.layout(), want)

	for queue, bindings := range map[string][]routing.Binding{"a": want.Bindings[1:2], awkward: want.Bindings[2:], "absent": nil} {
		got, err := f.inspector.Bindings(f.ctx, queue)
		f.must(err)
		f.equal("the bindings of "+queue, got, bindings)
	}

	f.must(f.conn.DeleteQueue(f.ctx, "a"))
	f.must(f.conn.DeleteExchange(f.ctx, "a", false))
	f.equal("after deleting", f.layout(), routing.Layout{Exchanges: want.Exchanges[:1], Queues: want.Queues[1:]})
}

func listedBindingsCanBeUnbound(f *fixture) {
	f.exchange("x", routing.Headers)
	f.queue("q", nil)
	for _, c := range []struct{ bound, listed any }{
		{"text", "text"},
		{"", ""},
		{"1", "1"},
		{true, true},
		{int8(1), int64(1)},
		{uint32(1 << 31), int64(1 << 31)},
		{int64(1<<62 + 1), int64(1<<62 + 1)},
		{0.1, 0.1},
		{2.0, 2.0},
		{1e21, 1e21},
		{float32(0.5), 0.5},
	} {
		binding := routing.Binding{Source: "x", Destination: "q", Arguments: routing.Table{"x-match": "any", "v": c.bound}}
		f.must(f.conn.Bind(f.ctx, binding))
		listed, err := f.inspector.Bindings(f.ctx, "q")
		f.must(err)
		binding.Arguments = routing.Table{"x-match": "any", "v": c.listed}
		f.equal("the listing", listed, []routing.Binding{binding})

		f.must(f.conn.Unbind(f.ctx, listed[0]))
		f.equal("what is left", f.layout().Bindings, []routing.Binding{})
	}
}

func queues(f *fixture) {
	for _, name := range []string{"a.(2", "a.(1", "A.(3", "ab(4", "za.("} {
		f.queue(name, nil)
	}
	list := func(prefix string) []broker.QueueInfo {
		infos, err := f.inspector.Queues(f.ctx, prefix)
		f.must(err)
		for i := range infos {
			infos[i].Unknown = 0 // On RabbitMQ a new queue has no statistics yet.
		}
		return infos
	}
	f.equal("the number of queues", len(list("")), 5)
	first := broker.QueueInfo{Queue: routing.Queue{Name: "a.(1", Arguments: f.arguments(nil)}}
	second := broker.QueueInfo{Queue: routing.Queue{Name: "a.(2", Arguments: f.arguments(nil)}}
	f.equal("queues", list("a.("), []broker.QueueInfo{first, second})

	f.fill("a.(1", 10, 15)
	f.reader(f.conn, "a.(1").consume(2)
	f.eventually("the statistics are up to date", func() bool {
		q := list("a.(1")[0]
		// From 4.3 a quorum queue counts each message's properties too.
		withProperties := f.queueType == "quorum" && f.atLeast(4, 3) && q.Bytes > 10 && q.Bytes%5 == 0
		return q.Ready == 3 && q.Unacked == 2 && q.Consumers == 1 && (q.Bytes == 10 || withProperties)
	})
}
