package integration_test

import (
	"fmt"
	"testing"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// An election leaves the broker in these states only now and then, so the tests put one node into them.

// A channel that begins to consume from a stream sends a command to the streams' coordinator. If an election loses
// that, the channel does nothing more until the command times out. These expressions hold one channel there, and let it go.
const (
	holdNextStreamConsumer = `sys:install(rabbit_stream_coordinator, {fun
		(_, {in, {{call, {Channel, _}}, Command}, _}, _) ->
			case binary:match(term_to_binary(Command), <<"local_member">>) of
				nomatch -> waiting;
				_ -> erlang:suspend_process(Channel), persistent_term:put(held_channel, Channel), done
			end;
		(_, _, _) -> waiting
	end, waiting}).`
	// This fails if no channel was held.
	releaseStreamConsumer = `Channel = persistent_term:get(held_channel),
		sys:replace_state(rabbit_stream_coordinator, fun(State) -> erlang:resume_process(Channel), State end), ok.`
)

// faultStreamCommandLost has the broker stall a read of the settings, which all of a client's receivers wait for.
func faultStreamCommandLost(f *fixture, node *testbroker.Node) {
	f.queue(servicebus.Settings{MaxDeliveryCount: 3}, "a")
	node.Ctl("eval", holdNextStreamConsumer)
	defer node.Ctl("eval", releaseStreamConsumer)
	other := newFixture(f.t, f.url)
	other.holds(other.receiver("q"), "a")
	other.ok(other.Close(other.within(faultPromptly)))
}

// faultOnlyHeartbeats stops the broker's end of a client's connections, as if that were waiting for a stuck channel to end.
func faultOnlyHeartbeats(t *testing.T, node *testbroker.Node) {
	f := newFixture(t, testbroker.VHostOn(t, node.URL())+"&heartbeat=2")
	receiver := f.queue(servicebus.Settings{}, "a")
	node.Ctl("eval", fmt.Sprintf(`[_ | _] = Held = [C || C <- rabbit_networking:local_connections(), (catch rabbit_reader:info(C, [vhost])) == [{vhost, <<%q>>}]],
		persistent_term:put(held_connections, Held), lists:foreach(fun sys:suspend/1, Held).`, testbroker.Endpoint(t, f.url).VHost))
	defer node.Ctl("eval", `lists:foreach(fun sys:resume/1, persistent_term:get(held_connections)).`)
	f.equal(bodiesOf(f.receive(receiver, 1)), []string{"a"})
}
