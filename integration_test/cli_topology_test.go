package integration_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/topology"
)

// topoEverything has every kind of rule, and every setting but partitions, which need a plugin.
const topoEverything = `version: 1
topics:
  - name: orders
    timeToLive: 1h
    duplicateWindow: 10m
    captureUnrouted: true
    maxMessageSize: 100000
    metadata: {owner: "a\u202eb"}
    subscriptions:
      - {name: urgent, value: high}
      - {name: none, rules: []}
      - name: europe
        queueType: classic
        rules: [{name: eu, pattern: "eu.#"}, {name: two, values: [a, b]}]
      - name: typed
        rules:
          - {name: c, correlation: {subject: high, properties: {n: 1, f: 1.5, b: true}}}
          - {name: h, correlation: {contentType: text/xml}}
      - name: large
        lockDuration: 2m
        dropOnRuleError: true
        rules:
          - {name: over, sql: total > @least, parameters: {"@least": 100}, action: SET tier = 'gold'}
      - {name: onward, value: high, forwardTo: invoices}
queues:
  - {name: invoices, maxDeliveryCount: 3, forwardDeadLettersTo: graveyard, autoDeleteOnIdle: 1h}
  - {name: graveyard, status: SendDisabled, dropExpired: true}
  - {name: chats, requiresSession: true, queueType: classic}
`

func (f *fixture) topoAPI(method string, body any, kind string, names ...string) {
	f.t.Helper()
	e := testbroker.Endpoint(f.t, f.url)
	f.ok(management.New(e).Do(f.ctx, method, body, nil, append([]string{kind, e.VHost}, names...)...))
}

// topoRelativity declares a layout as Relativity might, with a plain client.
func (f *fixture) topoRelativity() *amqp.Channel {
	f.t.Helper()
	ch := f.plainChannel()
	exchange := func(name, kind string) { f.ok(ch.ExchangeDeclare(name, kind, true, false, false, false, nil)) }
	subscription := func(topic, name, value string) {
		queue, source := topic+"_"+name, topic
		exchange(topic, "fanout")
		exchange(queue+"-DLE", "direct")
		if value != "" {
			source += "-FE"
			exchange(source, "direct")
			f.ok(ch.ExchangeBind(source, "", topic, false, nil))
		}
		_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-dead-letter-exchange": queue + "-DLE", "x-dead-letter-routing-key": "dead"})
		_, deadErr := ch.QueueDeclare(queue+"-DLQ", true, false, false, false, nil)
		f.ok(errors.Join(err, deadErr, ch.QueueBind(queue, value, source, false, nil), ch.QueueBind(queue+"-DLQ", "dead", queue+"-DLE", false, nil)))
	}
	subscription("conversions_RP1", "Agent_Priority1", "1")
	subscription("conversions_RP1", "Agent_Priority2", "2")
	subscription("resourcepoolstatus", "monitor_7", "")
	return ch
}

func TestCLICheck(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, "")
	u.ok("check", u.file("bus.yaml", topoEverything)).prints("1 topic, 6 subscriptions and 3 queues")
	u.ok("check", u.file("key.yaml", "version: 1\ntopics: [{name: t, subscriptions: [{name: s, value: a..B}]}]")).prints("warning: key.yaml:2:")
	bad := u.file("bad.yaml", "version: 1\nqueues:\n  - name: q\n    lockDuraton: 1m\n")
	u.exits(3, "check", bad).prints("error: bad.yaml:4:5", `did you mean "lockDuration"`)
	var result struct {
		Errors []struct{ Place struct{ Line int } }
	}
	if u.exits(3, "check", bad, "--json").decode(&result); len(result.Errors) != 1 || result.Errors[0].Place.Line != 4 {
		t.Errorf("got %+v, want one error on line 4", result)
	}
	u.exits(1, "graph", bad).says("bad.yaml:4:5")
	u.exits(1, "check", "absent.yaml").says("absent.yaml")

	arm := u.file("arm.json", `{"parameters": {"q": {"type": "string"}}, "resources": [
		{"type": "Microsoft.ServiceBus/namespaces/queues", "name": "[concat('ns/', parameters('q'))]"}]}`)
	u.exits(3, "check", arm).prints(`"q"`)
	u.ok("export", arm, "--parameter", "q=by-flag").prints("by-flag")
	u.ok("graph", arm, "--parameters", u.file("p.json", `{"parameters": {"q": {"value": "by-file"}}}`)).prints("by-file-DLQ")
	u.exits(2, "check", arm, "--parameter", "secret").omits("secret")
	u.exits(2, "graph", "--vhost", "x").says("FILE")
	u.exits(2, "graph", arm, "--format", "png").says("mermaid")
}

func TestCLIApplyExportPlan(t *testing.T) {
	u, f := cliOnBroker(t)
	file := u.file("bus.yaml", topoEverything)
	u.exits(3, "plan", file, "--exit-code").prints("+ create subscription orders/urgent", "10 to create")
	f.equal(f.objects(), []string{})
	u.ok("apply", file).prints("Applied.")
	u.ok("plan", file, "--exit-code", "--prune").prints("No changes")
	u.ok("verify", file).prints("0 problems, 0 notes")
	u.ok("verify").prints("10 entities: 0 problems, 0 notes")
	for _, format := range []string{"yaml", "json"} {
		exported := u.ok("export", "--format", format).omits("\u202e").stdout
		f.equal(exported, u.ok("export", file, "--format", format).stdout)
		u.ok("plan", u.file("exported", exported), "--exit-code", "--prune").prints("No changes")
	}

	other := newFixture(t, testbroker.VHost(t))
	definitions := u.ok("export", "--format", "definitions", "--to-vhost", testbroker.Endpoint(t, other.url).VHost).says("cannot store its settings")
	other.topoAPI(http.MethodPost, json.RawMessage(definitions.stdout), "definitions")
	f.equal(other.objects(), without(f.objects(), "relbus.settings", "relbus.idle"))

	changed := strings.NewReplacer("name: urgent, value: high", "name: urgent, value: top", "lockDuration: 2m", "lockDuration: 3m").Replace(topoEverything)
	f.send("orders", about("high"))
	u.ok("apply", u.file("bus.yaml", changed)).prints("~ update subscription orders/large", "lockDuration: 2m0s → 3m0s", `rule "$Default"`,
		`- binding "orders-FE" → queue "orders_urgent" with key "high"`, "0 to create, 2 to update")
	f.send("orders", about("high"), about("top"))
	f.holds(f.receiver("orders/urgent"), "high", "top")

	u.ok("apply", u.file("one.yaml", "version: 1\nqueues: [{name: last}]"), "--prune", "--discard-messages").prints("10 to remove")
	f.equal(without(f.objects(), "last", "relbus.settings"), []string{})
}

func TestCLIExportsAForeignLayout(t *testing.T) {
	u, f := cliOnBroker(t)
	f.topoRelativity()
	before := f.objects()
	file := u.file("bus.yaml", u.ok("export").prints("conversions_RP1", "Agent_Priority2", "monitor_7").stdout)
	u.ok("plan", file, "--exit-code", "--prune").prints("No changes")
	u.ok("apply", file)
	f.equal(f.objects(), before)
	u.ok("verify").prints("0 problems", "x-dead-letter-routing-key is dead", "its type is direct")

	collides := u.file("c.yaml", "version: 1\ntopics: [{name: conversions, subscriptions: [{name: RP1_Agent_Priority1}]}]")
	u.exits(3, "plan", collides).prints("conflict:", `"conversions_RP1_Agent_Priority1"`)
	u.exits(3, "apply", collides).says("nothing was changed")
	f.equal(f.objects(), before)
	u.ok("apply", collides, "--prune")
	u.ok("plan", collides, "--prune", "--exit-code")
}

func TestCLIApplyKeepsMessagesUnlessTold(t *testing.T) {
	for name, tc := range map[string]struct {
		fill func(*fixture)
		says string
	}{
		"active": {func(f *fixture) { f.send("q", about("a")) }, "1 active message"},
		"locked": {func(f *fixture) { f.send("q", about("a")); f.receiveOne(f.receiver("q")) }, "which has"},
		"got": {func(f *fixture) {
			f.send("q", about("a"))
			_, ok, err := f.plainChannel().Get("q", false)
			f.ok(err)
			f.equal(ok, true)
		}, "which has"},
		"dead": {func(f *fixture) {
			f.send("q", about("a"))
			r := f.receiver("q")
			f.ok(errors.Join(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil), r.Close(f.ctx)))
		}, "1 dead letter"},
		"deferred": {func(f *fixture) {
			f.send("q", about("a"))
			r := f.receiver("q")
			f.ok(errors.Join(r.DeferMessage(f.ctx, f.receiveOne(r), nil), r.Close(f.ctx)))
		}, "1 deferred message"},
		"scheduled": {func(f *fixture) {
			f.send("q", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().Add(time.Minute))})
		}, "1 scheduled message"},
	} {
		t.Run(name, func(t *testing.T) {
			onBroker(t, func(t *testing.T, f *fixture) {
				u := newCLIUser(t, f.url)
				f.ensure(servicebus.Queue{Name: "q"})
				tc.fill(f)
				u.exits(3, "apply", u.file("other.yaml", "version: 1\nqueues: [{name: other}]"), "--prune").says(tc.says, "--discard-messages")
				sessions := u.file("sessions.yaml", "version: 1\nqueues: [{name: q, requiresSession: true}]")
				u.exits(3, "apply", sessions).prints("! recreate queue q").says("nothing was changed")
				u.ok("apply", sessions, "--discard-messages")
				u.ok("plan", sessions, "--exit-code")
			})
		})
	}
}

func TestCLIApplyRecreatesAndPrunesWhatIsEmpty(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(servicebus.Queue{Name: "q"}, servicebus.Subscription{Topic: "t", Name: "kept"}, servicebus.Subscription{Topic: "t", Name: "old"})
	file := u.file("bus.yaml", "version: 1\nqueues: [{name: q, queueType: classic}]\nsubscriptions: [{topic: t, name: kept}]")
	u.ok("apply", file).prints("queueType: quorum → classic", "also has 1 entity")
	_, err := f.plainChannel().QueueDelete("t_old", false, false, false) // As after a crash in mid-deletion.
	f.ok(err)
	var plan struct {
		Steps   []struct{ Action, Entity string }
		Applied bool
	}
	u.ok("apply", file, "--prune", "--json").decode(&plan)
	f.equal(fmt.Sprint(plan), "{[{remove t/old}] true}")
	u.ok("verify").prints("3 entities: 0 problems")

	u.exits(3, "plan", u.file("f.yaml", "version: 1\nqueues: [{name: a, forwardTo: nowhere}]")).prints("would not exist")
	u.exits(2, "apply", u.file("empty.yaml", "version: 1"), "--prune").says("would remove all")
}

func TestCLIApplyGoesOnAfterAKill(t *testing.T) {
	var text strings.Builder
	text.WriteString("version: 1\nqueues:\n")
	for i := range 8 {
		fmt.Fprintf(&text, "  - {name: q_%d}\n", i)
	}
	text.WriteString("subscriptions:\n  - {topic: t_s, name: sql, rules: [{sql: n > 1}]}\n")
	for i := range 8 {
		fmt.Fprintf(&text, "  - {topic: t, name: s_%d, value: v%d}\n", i, i)
	}
	for _, killAt := range []string{"fanout ", "queue q_", "binding "} {
		t.Run(killAt, func(t *testing.T) {
			u, f := cliOnBroker(t)
			file := u.file("bus.yaml", text.String())
			proxy := testbroker.NewProxy(t, f.url)
			proxy.Delay(15 * time.Millisecond)
			cmd := u.command("apply", file, "--url", proxy.URL()+"&queue_type=classic")
			f.ok(cmd.Start())
			f.until("apply has begun on "+killAt, func() bool { objects := f.objects(); return len(without(objects, killAt)) < len(objects) })
			f.ok(cmd.Process.Kill())
			f.fails(cmd.Wait(), "killed")

			u.exits(3, "plan", file, "--exit-code").omits("conflict")
			u.ok("apply", file, "--url", f.url+"&queue_type=classic")
			u.ok("plan", file, "--exit-code", "--prune")
			u.ok("verify").prints("19 entities: 0 problems")
			f.send("t", about("v3"), about("v4"))
			f.holds(f.receiver("t/s_3"), "v3")
		})
	}
}

func TestCLIExplain(t *testing.T) {
	u, f := cliOnBroker(t)
	file := u.file("bus.yaml", topoEverything)
	offline := newCLIUser(t, "")
	offline.file(file, topoEverything)
	args := []string{"explain", "orders", "--subject", "high", "-P", "total=250", "-p", "n=1", "-P", "f=1.5", "-P", "b=true"}
	fromFile := offline.ok(append(args, file)...).prints("orders/urgent delivered", "orders/europe missed", `Subject is "high"`,
		`"n" is the string "1"`, "[evaluated on receipt]", "orders/onward forwarded", "→ invoices delivered", "reaches 3 entities")
	offline.ok("explain", "orders", file, "--subject", "x").prints("orders captured")
	offline.ok("explain", "chats", file).prints("refused", "no session id")
	offline.exits(4, "explain", "ordres", file).says(`did you mean "orders"`)
	offline.exits(2, "explain", "orders", file, "-P", "n=one").says("JSON")

	u.ok("apply", file)
	f.equal(u.ok(args...).stdout, fromFile.stdout)
	var result struct{ Reached []struct{ Entity string } }
	u.ok(append(args, "--json")...).decode(&result)
	f.equal(fmt.Sprint(result.Reached), "[{orders/large} {orders/urgent} {invoices}]")
	m := about("high")
	m.ApplicationProperties = map[string]any{"total": 250, "n": "1", "f": 1.5, "b": true}
	f.send("orders", m)
	for _, reached := range result.Reached {
		f.equal(f.take(f.receiver(reached.Entity), 1), []string{"high"})
	}
	f.holds(f.receiver("orders/typed"))

	f.ok(f.plainChannel().QueueUnbind("orders_urgent", "high", "orders-FE", nil))
	u.ok(args...).prints("orders/urgent missed", "binding or queue is missing")
}

func TestCLINamesStayText(t *testing.T) {
	u, f := cliOnBroker(t)
	const name = `a"]; x --> y %2F/..\N <b>&amp;#` + "`\u202e"
	definitions, _, err := topology.Marshal(servicebus.Topology{servicebus.FilteredSubscription{Topic: name, Name: "s?x=1", Value: "\x1b[2J\n\"|"}},
		topology.Definitions, &topology.MarshalOptions{VHost: testbroker.Endpoint(t, f.url).VHost})
	f.ok(err)
	f.topoAPI(http.MethodPost, json.RawMessage(definitions), "definitions")
	_, err = f.plainChannel().QueueDeclare("evil\x1b]0;x\a-DLQ", true, false, false, false, amqp.Table{"x-message-ttl": 1})
	f.ok(err)
	run := func(code int, args ...string) cliResult { return u.exits(code, args...).omits("\x1b", "\u202e", "\a") }
	for _, args := range [][]string{{"status"}, {"status", "--json"}, {"graph"}, {"graph", "--json"}, {"explain", name}} {
		run(0, args...).prints(`%2F/..`)
	}
	run(3, "verify").prints("orphaned", "evil")
	run(3, "doctor").prints("evil")
	run(0, "plan", u.file("bus.yaml", run(0, "export").stdout), "--exit-code")
	run(0, "graph", "--format", "mermaid").omits("<b>", "x --> y", "`", "%")
	dot := run(0, "graph", "--format", "dot").prints(`a\"]; x --> y %2F/..\\N <b>&amp;amp;`).stdout
	if _, err := exec.LookPath("dot"); err == nil {
		cmd := exec.Command("dot", "-Tplain")
		cmd.Stdin = strings.NewReader(dot)
		plain, err := cmd.Output()
		f.ok(err)
		layout, err := core.BusOf(f.Client).Transport.Inspector.Layout(f.ctx)
		f.ok(err)
		f.equal(strings.Count(string(plain), "\nnode "), len(layout.Exchanges)+len(layout.Queues))
	}
}
