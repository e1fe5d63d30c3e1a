package integration_test

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// operateUntil runs a command until it prints text, as the management API's figures lag.
func (f *fixture) operateUntil(u cliUser, text string, args ...string) {
	f.t.Helper()
	var output []byte
	defer func() {
		if f.t.Failed() {
			f.t.Logf("its last output:\n%s", output)
		}
	}()
	f.until(fmt.Sprintf("%q prints %q", args, text), func() bool {
		output, _ = u.command(args...).Output()
		if strings.Contains(strings.Join(strings.Fields(string(output)), " "), text) {
			return true
		}
		<-f.within(silence).Done()
		return false
	})
}

func TestCLIStatus(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(servicebus.Queue{Name: "jobs"}, servicebus.Subscription{Topic: "orders", Name: "audit"})
	f.send("jobs", texts("a", "b", "c", "d")...)
	r := f.receiver("jobs")
	f.ok(errors.Join(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil), r.Close(f.ctx)))
	u.ok("status", "--exact", "j*").prints("jobs queue 3 ").omits("orders")
	ch := f.plainChannel()
	f.ok(ch.Qos(1, 0, false))
	_, err := ch.Consume("jobs", "", false, false, false, false, nil)
	f.ok(err)
	f.operateUntil(u, "jobs queue 2 1 1 0 0 1", "status")

	u.ok("status", "--max-active", "2", "--max-dead", "1", "--max-locked", "1")
	u.exits(3, "status", "--max-active", "1", "--max-dead", "0", "--alerts-only").prints("active > 1, dead > 0").omits("orders")
	u.exits(3, "status", "orders", "--min-consumers", "1").prints("orders/audit", "consumers < 1", "2 entities, 1 with alerts")
	u.exits(4, "status", "jbos").says(`did you mean "jobs"`)
	u.exits(2, "status", "--max-dead", "-1")

	watch := u.command("status", "jobs", "--watch", "--interval", "50ms", "--json")
	output, err := watch.StdoutPipe()
	f.ok(errors.Join(err, watch.Start()))
	lines := bufio.NewScanner(output)
	for range 2 {
		var look struct{ Entities []struct{ Active, Dead int } }
		lines.Scan()
		f.ok(json.Unmarshal(lines.Bytes(), &look))
		f.equal(fmt.Sprint(look), "{[{2 1}]}")
	}
	f.ok(watch.Process.Signal(os.Interrupt))
	f.fails(watch.Wait(), "130")
}

func TestCLIStatusPages(t *testing.T) {
	u, f := cliOnBroker(t)
	const subscriptions = 260 // With their dead-letter queues, more than a page.
	var entities []servicebus.Entity
	for i := range subscriptions {
		entities = append(entities, servicebus.Subscription{Topic: "t", Name: fmt.Sprintf("s%03d", i), Settings: servicebus.Settings{QueueType: "classic"}})
	}
	f.ensure(entities...)
	f.send("t", about("a"))
	u.exits(3, "status", "--exact", "--max-active", "0").prints("t/s000 subscription 1 ", "t/s259 subscription 1 ", "261 entities, 260 with alerts")
}

func TestCLIVerifyRepairsWithoutGuessing(t *testing.T) {
	u, f := cliOnBroker(t)
	ch := f.topoRelativity()
	file := u.file("bus.yaml", u.ok("export").stdout)
	whole := f.objects()
	_, err := ch.QueueDelete("conversions_RP1_Agent_Priority1-DLQ", false, false, false)
	f.ok(errors.Join(err,
		ch.ExchangeUnbind("conversions_RP1-FE", "", "conversions_RP1", false, nil),
		ch.QueueUnbind("conversions_RP1_Agent_Priority2", "2", "conversions_RP1-FE", nil)))
	u.exits(3, "verify").prints("missing", `queue "conversions_RP1_Agent_Priority1-DLQ"`, "unbound subscription conversions_RP1/Agent_Priority2", "--repair restores 3 objects")
	u.exits(3, "verify", "--repair").prints("restored", "unbound", "1 problem")
	f.equal(f.objects(), without(whole, "-FE -> conversions_RP1_Agent_Priority2"))
	u.ok("export").says("Agent_Priority2", "left out")

	u.ok("verify", file, "--repair").prints("restored", `with key "2"`)
	f.equal(f.objects(), whole)
	f.ok(ch.ExchangeDelete("resourcepoolstatus", false, false))
	u.exits(3, "verify", "--repair").prints(`unbound queue "resourcepoolstatus_monitor_7"`)
	u.ok("verify", file, "--repair")
	f.equal(f.objects(), whole)

	_, err = ch.QueueDelete("resourcepoolstatus_monitor_7", false, false, false)
	f.ok(errors.Join(err, ch.QueueBind("conversions_RP1_Agent_Priority1", "9", "conversions_RP1-FE", false, nil)))
	u.exits(3, "verify").prints(`orphaned queue "resourcepoolstatus_monitor_7-DLQ"`, `orphaned exchange "resourcepoolstatus_monitor_7-DLE"`)
	var report struct {
		Problems []struct {
			Finding string
			Object  struct{ Key string }
		}
	}
	u.exits(3, "verify", file, "--repair", "--json").decode(&report)
	f.equal(fmt.Sprint(report), "{[{stray {9}}]}")
}

func TestCLIVerifyRestoresFromStoredSettings(t *testing.T) {
	u, f := cliOnBroker(t)
	const text = "version: 1\ntopics: [{name: t, subscriptions: [{name: s, value: v, lockDuration: 2m, queueType: classic}]}]"
	u.ok("apply", u.file("bus.yaml", text))
	whole, ch := f.objects(), f.plainChannel()
	_, err := ch.QueueDelete("t_s", false, false, false)
	f.ok(errors.Join(err, ch.ExchangeDelete("t", false, false)))
	u.exits(3, "verify", u.file("other.yaml", strings.Replace(text, "value: v", "value: w", 1)), "--repair").prints("differs").omits(`restored subscription`)
	u.ok("verify", "--repair").prints(`restored subscription t/s: queue "t_s"`)
	f.equal(f.objects(), whole)
	u.ok("plan", "bus.yaml", "--exit-code")
}

// operateURL is f.url with a change.
func (f *fixture) operateURL(change func(*url.URL)) string {
	f.t.Helper()
	parsed, err := url.Parse(f.url)
	f.ok(err)
	change(parsed)
	return parsed.String()
}

func TestCLIDoctorNamesTheStepThatFails(t *testing.T) {
	u, f := cliOnBroker(t)
	u.ok("doctor").prints("ok name", "ok port", "ok login", "ok vhost", "ok rights the user may configure, read, write", "ok management", "ok alarms", "ok consumers", "ok policies")
	f.equal(f.objects(), []string{})

	fails := func(change func(*url.URL), args ...string) cliResult {
		t.Helper()
		return u.exits(5, append([]string{"doctor", "--url", f.operateURL(change)}, args...)...).prints("skipped policies")
	}
	fails(func(u *url.URL) { u.Host = strings.Repeat("x", 64) + ".invalid" }).prints("failed name") // Too long to be asked of any server.
	fails(func(u *url.URL) { u.Host = fmt.Sprint("127.0.0.1:", testbroker.FreePort(t)) }).prints("ok name", "failed port", "firewall")
	fails(func(u *url.URL) { u.User = url.UserPassword("nobody", "hunter2") }).prints("failed login").omits("hunter2")
	fails(func(u *url.URL) { u.Path, u.RawPath = "/absent-"+rand.Text(), "" }).prints("ok login", "failed vhost", "does not exist")

	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	secure := func(query string) func(*url.URL) {
		return func(u *url.URL) { u.Scheme, u.Host, u.RawQuery = "amqps", server.Listener.Addr().String(), query }
	}
	ca := u.file("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	fails(secure("")).prints("failed tls", "--ca-file")
	fails(secure("server_name_indication=other.invalid"), "--ca-file", ca).prints("failed tls", "SAN")
	fails(secure(""), "--ca-file", ca, "--timeout", "1s").prints("ok tls", "failed login")

	api, user := management.New(testbroker.Endpoint(t, f.url)), "relbus-test-"+rand.Text()
	f.ok(api.Do(f.ctx, http.MethodPut, map[string]string{"password": "p", "tags": ""}, nil, "users", user))
	defer func() { f.ok(api.Do(f.ctx, http.MethodDelete, nil, nil, "users", user)) }()
	asUser := func(u *url.URL) { u.User = url.UserPassword(user, "p") }
	fails(asUser).prints("ok login", "failed vhost", "closed to user")
	f.topoAPI(http.MethodPut, map[string]string{"configure": "", "write": "", "read": ".*"}, "permissions", user)
	u.exits(3, "doctor", "--url", f.operateURL(asUser)).prints("may not configure or write", "warning management", "skipped consumers")
}

func TestCLIDoctorFindsRisks(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(servicebus.Queue{Name: "jobs"})
	u.ok("doctor")
	f.topoAPI(http.MethodPut, map[string]any{"pattern": "^jobs", "apply-to": "queues", "definition": map[string]int{"expires": 86400000}}, "policies", "daily")
	conn, err := amqp.DialConfig(strings.Split(f.url, "?")[0], amqp.Config{Properties: amqp.Table{"connection_name": "sleepy-agent"}})
	f.ok(err)
	defer conn.Close()
	ch, err := conn.Channel()
	f.ok(err)
	_, err = ch.QueueDeclare("theirs-DLQ", true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-max-length": 5})
	f.ok(err)
	f.send("jobs", texts("a", "b")...)
	_, err = ch.Consume("jobs", "", false, false, false, false, nil)
	f.ok(err)

	f.operateUntil(u, `holds 2 unacknowledged from "jobs"`, "doctor")
	r := u.exits(3, "doctor").prints("sleepy-agent", `expires=86400000 of policy "daily" can drop dead messages in "jobs-DLQ"`, `x-max-length=5 can drop dead messages in "theirs-DLQ"`)
	f.equal(strings.Contains(r.stdout, "default delivery limit of 20"), !strings.Contains(r.stdout, "management  RabbitMQ 3."))
}

func TestCLIDoctorFindsAnAlarm(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{Config: "disk_free_limit.absolute = 1000000GB"})
	u, f := newCLIUser(t, node.URL()), newFixture(t, node.URL())
	f.operateUntil(u, "is short of disk space", "doctor")
	u.exits(3, "doctor").prints("failed alarms")
	u.exits(3, "doctor", "--url", f.withoutManagement().url, "--timeout", "1s").prints("failed alarms the broker blocks publishers")
}
