package gosdk_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/sdktest/served"
	"github.com/relbus/relbus/servicebus"
)

func (f *fixture) download(url string) string {
	f.t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	f.ok(err)
	defer response.Body.Close()
	return string(get(io.ReadAll(response.Body))(f))
}

// exports waits for some samples, since a link's end is counted a moment after its client has seen it.
func (f *fixture) exports(url string, samples ...string) {
	f.t.Helper()
	ctx := f.within(30 * time.Second)
	for _, sample := range samples {
		for text := f.download(url); !strings.Contains(text, "\n"+sample+"\n"); text = f.download(url) {
			if time.Sleep(100 * time.Millisecond); ctx.Err() != nil {
				f.t.Fatalf("%s is not among:\n%s", sample, text)
			}
		}
	}
}

func TestMetricsCountWhatTheSDKDoes(t *testing.T) {
	conform(t, func(f *fixture) {
		g := served.Start(f.t, "--dev", "--url", f.url, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
		f.queue(mapping.Settings{})
		f.Client = f.connect(g.ConnectionString)
		sender := f.sender("q")
		batch := get(sender.NewMessageBatch(f.ctx, nil))(f)
		for _, m := range texts(numbered(5)...) {
			f.ok(batch.AddMessage(m, nil))
		}
		f.ok(sender.SendMessageBatch(f.ctx, batch, nil))
		f.ok(sender.SendMessage(f.ctx, texts("alone")[0], nil))
		receiver := f.receiver("q")
		got := f.receive(receiver, 6)
		for _, m := range got[:3] {
			f.ok(receiver.CompleteMessage(f.ctx, m, nil))
		}
		f.ok(receiver.DeadLetterMessage(f.ctx, got[3], nil))
		f.ok(receiver.DeferMessage(f.ctx, got[4], nil))
		f.ok(receiver.AbandonMessage(f.ctx, got[5], nil))
		f.failsWith(receiver.RenewMessageLock(f.ctx, got[0], nil), azservicebus.CodeLockLost)
		f.failsWith(f.sender("absent").SendMessage(f.ctx, texts("a")[0], nil), azservicebus.CodeNotFound)
		f.ensure(servicebus.Queue{Name: "sessions", Settings: mapping.Settings{RequiresSession: true}})
		f.fails(errorOf(f.receiver("sessions").ReceiveMessages(f.ctx, 1, nil)), "requires sessions")

		process := g.Metrics + "/process"
		f.exports(process,
			`relbus_gateway_connections 1`,
			`relbus_gateway_links{operation="send"} 1`,
			`relbus_gateway_links{operation="receive"} 1`,
			`relbus_gateway_messages_total{operation="send"} 6`,
			`relbus_gateway_messages_total{operation="receive"} 6`,
			`relbus_gateway_settlements_total{outcome="complete"} 3`,
			`relbus_gateway_settlements_total{outcome="dead_letter"} 1`,
			`relbus_gateway_settlements_total{outcome="defer"} 1`,
			`relbus_gateway_settlements_total{outcome="abandon"} 1`,
			`relbus_gateway_operation_duration_seconds_bucket{operation="send",le="20"} 2`,
			`relbus_gateway_operation_duration_seconds_bucket{operation="settle",le="20"} 6`,
			`relbus_gateway_errors_total{condition="com.microsoft:message-lock-lost",operation="management"} 1`,
			`relbus_gateway_errors_total{condition="amqp:not-found",operation="token"} 1`,
			`relbus_gateway_errors_total{condition="amqp:not-allowed",operation="receive"} 1`,
		)
		f.equal(strings.Contains(f.download(process), "relbus_entity"), false)
		f.exports(g.Metrics, `relbus_entity_dead_messages{entity="q",kind="queue",topic=""} 1`, `relbus_gateway_connections 1`)
		f.ok(f.Close(f.ctx))
		f.exports(process, `relbus_gateway_connections 0`, `relbus_gateway_closed_connections_total 1`, `relbus_gateway_links{operation="receive"} 0`)
	})
}

func TestMetricsCountWhoIsTurnedAway(t *testing.T) {
	f := offline(t, bus.Limits{})
	g := served.Start(t, "--dev", "--url", f.url, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--max-connections", "1")
	f.queue(mapping.Settings{})
	f.fails(errorOf(f.connect(regexp.MustCompile(`Key=[^;]+`).ReplaceAllString(g.ConnectionString, "Key=wrong")).AcceptNextSessionForQueue(f.ctx, "q", nil)))
	f.exports(g.Metrics, `relbus_gateway_errors_total{condition="amqp:unauthorized-access",operation="token"} 1`)
	f.fails(errorOf(f.connect(g.ConnectionString).AcceptNextSessionForQueue(f.ctx, "q", nil)))

	socket := must(net.Dial("tcp", g.Listen[0]))
	defer socket.Close()
	get(socket.Write([]byte("\x16 is how TLS begins, but this is none")))(f)
	// The gateway's own port must not tell the entities' names to whoever has no key.
	f.equal(strings.Contains(f.download("http://"+g.Listen[0]+"/metrics"), "relbus_"), false)
	f.exports(g.Metrics,
		`relbus_gateway_errors_total{condition="amqp:resource-limit-exceeded",operation="connect"} 1`,
		`relbus_gateway_refused_sockets_total{reason="greeting"} 1`,
		`relbus_gateway_admin_request_duration_seconds_count{code="401",method="get"} 1`,
	)
}

func TestAlertsAndTheManualNameWhatIsExported(t *testing.T) {
	f := offline(t, bus.Limits{})
	g := served.Start(t, "--dev", "--url", f.url, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
	f.queue(mapping.Settings{QueueType: mapping.Classic})
	f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
	f.Client = f.connect(g.ConnectionString)
	f.send("q", texts("a")...)
	f.queueHolds("q", "a")
	f.download("http://" + g.Listen[0] + "/q")
	var stamped broker.Message
	stamped.SetDetails(broker.Details{Timestamp: time.Now()})
	get(f.gatewayBus.Transport.Publisher.Publish(f.ctx, "q", []broker.Message{stamped}, true))(f)
	exported := f.download(g.Metrics)

	namesIn := func(text string) []string {
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`\brelbus_\w+`).FindAllString(text, -1))))
	}
	families := namesIn(strings.Join(regexp.MustCompile(`(?m)^# TYPE .*`).FindAllString(exported, -1), "\n"))
	manual := slices.DeleteFunc(namesIn(string(must(os.ReadFile("../../docs/metrics.md")))), func(name string) bool { return strings.HasSuffix(name, "_bucket") })
	f.equal(manual, families)

	selectors := regexp.MustCompile(`\b(relbus_\w+)(\{[^}]*\})?`).FindAllStringSubmatch(string(must(os.ReadFile("../../monitoring/alerts.yml"))), -1)
	f.equal(len(selectors) > 0, true)
	for _, selector := range selectors {
		samples := strings.Join(regexp.MustCompile(`(?m)^`+selector[1]+`[{ ].*`).FindAllString(exported, -1), "\n")
		wanted := []string{selector[1]}
		for _, matcher := range regexp.MustCompile(`(\w+)(=|=~|!=)"([^"]*)"`).FindAllStringSubmatch(selector[2], -1) {
			for value := range strings.SplitSeq(matcher[3], "|") {
				wanted = append(wanted, matcher[1]+`="`+value+`"`)
			}
		}
		for _, part := range wanted {
			if !strings.Contains(samples, part) {
				t.Errorf("an alert selects %s, and no sample has %s", selector[0], part)
			}
		}
	}
}
