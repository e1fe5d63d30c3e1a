package integration_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

type policyDefinition = map[string]any

// catchAll sets a policy on everything but amq.*. Its kind is "policies" or "operator-policies".
func (o operator) catchAll(kind, name, applyTo string, priority int, definition policyDefinition) {
	o.t.Helper()
	o.put(map[string]any{"pattern": `^(?!amq\.).*`, "apply-to": applyTo, "priority": priority, "definition": definition}, kind, o.vhost, name)
}

func (o operator) version() broker.Version {
	o.t.Helper()
	conn, err := dialBroker(o.t, o.url)
	o.ok(err)
	defer conn.Close()
	return conn.Version()
}

// runPrintedCommands has a shell read each command as doctor printed it, and
// gives the words that it makes of it to the node's rabbitmqctl.
func (o operator) runPrintedCommands(node *testbroker.Node, r cliResult, want int) {
	o.t.Helper()
	ran := 0
	for line := range strings.Lines(r.stdout) {
		if !strings.HasPrefix(strings.TrimSpace(line), "rabbitmqctl ") {
			continue
		}
		shell := exec.CommandContext(o.ctx, "sh", "-c", `rabbitmqctl() { printf '%s\0' "$@"; }`+"\n"+line)
		shell.Dir = o.t.TempDir()
		words, err := shell.Output()
		o.ok(err)
		node.Ctl(strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")...)
		ran++
	}
	if ran != want {
		o.t.Fatalf("want %d commands: %s", want, r)
	}
}

// withoutPolicyListing returns a connection string whose management API, as behind some gateways, does not list policies.
func (o operator) withoutPolicyListing() string {
	o.t.Helper()
	api, err := url.Parse(testbroker.Endpoint(o.t, o.url).Management[0])
	o.ok(err)
	proxy := httputil.NewSingleHostReverseProxy(api)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "policies/") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	o.t.Cleanup(gateway.Close)
	return o.operateURL(func(u *url.URL) { u.RawQuery = url.Values{"management": {gateway.URL}}.Encode() })
}

func TestDoctorsCommandsExemptTheQueues(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{})
	root := operatorOf(newFixture(t, node.URL()))
	const awkward = `-it's "a" $(b) ` + "`c` \\ */é"
	inVHost := func(name string) (operator, cliUser) {
		root.put(struct{}{}, "vhosts", name)
		root.put(map[string]string{"configure": ".*", "write": ".*", "read": ".*"}, "permissions", name, "guest")
		o := operatorOf(newFixture(t, root.operateURL(func(u *url.URL) { u.Path, u.RawPath = "/"+name, "/"+url.PathEscape(name) })))
		return o, newCLIUser(t, o.url)
	}

	o, u := inVHost(awkward + "\x1b")
	o.catchAll("policies", awkward, "all", 2000, policyDefinition{"expires": 600000, "message-ttl": 60000})
	o.catchAll("policies", "outranked", "queues", 1, policyDefinition{"max-length": 7})
	o.catchAll("policies", "retention", "streams", 0, policyDefinition{"max-age": "1D"})
	o.catchAll("operator-policies", awkward, "quorum_queues", 0, policyDefinition{"delivery-limit": 3})
	r := u.exits(3, "doctor").omits("outranked", "\x1b").prints(
		fmt.Sprintf(`expires=600000 of policy %q can drop dead messages in queues to come`, awkward),
		fmt.Sprintf(`delivery-limit=3 of operator policy %q makes relbus refuse partitions`, awkward),
		`max-age=1D of policy "retention" can erase stored settings`,
		"refuse longer schedules", "refuse deferral and session state", "refuse sessions")
	o.runPrintedCommands(node, r, 3)
	u.ok("doctor")
	// The broker agrees, now that it has queues to put under the policies.
	o.ensure(servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{DuplicateWindow: time.Minute}})
	_, err := o.sender("jobs").ScheduleMessages(o.ctx, texts("a"), time.Now().Add(100*time.Millisecond), nil)
	o.ok(err)
	o.holds(o.receiver("jobs"), "a")
	o.operateUntil(u, "ok consumers", "doctor")
	u.ok("doctor")

	o, u = inVHost("existing")
	o.ensure(servicebus.Queue{Name: "jobs"})
	_, err = o.plainChannel().QueueDeclare("relbus.schedule-sink.jobs", true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-max-length": 0})
	o.ok(err)
	for _, stream := range []string{"relbus.seen.jobs", "theirs"} {
		_, err = o.plainChannel().QueueDeclare(stream, true, false, false, false, amqp.Table{"x-queue-type": "stream"})
		o.ok(err)
	}
	o.catchAll("policies", "hosted", "all", 0, policyDefinition{"overflow": "reject-publish"})
	o.catchAll("operator-policies", "cap", "queues", 0, policyDefinition{"max-length": 100})
	o.catchAll("operator-policies", "disk", "streams", 0, policyDefinition{"max-length-bytes": 1000000})
	o.runPrintedCommands(node, u.exits(3, "doctor").prints(
		`overflow=reject-publish of policy "hosted" stalls the schedules`, `in "relbus.schedule-sink.jobs"`,
		`max-length=100 of operator policy "cap" can drop dead messages in "jobs-DLQ"`,
		`max-length-bytes=1000000 of operator policy "disk" can make duplicate detection forget ids in "relbus.seen.jobs"`).omits("theirs"), 3)
	u.ok("doctor")

	if o.version().AtLeast(broker.Version{4, 3}) {
		o, u = inVHost("retry")
		o.catchAll("policies", "later", "queues", 0, policyDefinition{"delayed-retry-type": "all", "delayed-retry-min": 1000})
		o.runPrintedCommands(node, u.exits(3, "doctor").prints(`delayed-retry-type=all of policy "later" makes relbus refuse partitions`), 1)
		u.ok("doctor")
	}
}

func TestDoctorOnOverflow(t *testing.T) {
	u, f := cliOnBroker(t)
	o := operatorOf(f)
	o.ensure(servicebus.Queue{Name: "jobs"})
	o.catchAll("policies", "hosted", "all", 0, policyDefinition{"overflow": "reject-publish"})
	u.ok("doctor").prints(`ok policies overflow=reject-publish of policy "hosted" is harmless`)
	o.catchAll("policies", "hosted", "all", 0, policyDefinition{"overflow": "drop-head"})
	u.exits(3, "doctor").prints(`overflow=drop-head of policy "hosted" overrides reject-publish`, `in "jobs"`, "relbus.schedule-", "Narrow the policy")
	var report struct{ Checks []struct{ Command string } }
	u.exits(3, "doctor", "--json").decode(&report)
	o.equal(strings.HasPrefix(report.Checks[len(report.Checks)-1].Command, "rabbitmqctl set_policy "), true)
}

func TestDoctorWithLessToGoOn(t *testing.T) {
	u, f := cliOnBroker(t)
	o := operatorOf(f)
	o.catchAll("policies", "daily", "queues", 0, policyDefinition{"message-ttl": 86400000})
	o.ensure(servicebus.Queue{Name: "jobs"})
	const drops = `message-ttl=86400000 of policy "daily" can drop dead messages in "jobs-DLQ"`
	blind := o.withoutPolicyListing()
	o.operateUntil(u, drops, "doctor", "--url", blind)
	u.exits(3, "doctor", "--url", blind).prints("only the queues that exist are checked", "rabbitmqctl set_policy").omits("queues to come")

	_, reader := o.newUser("management", "")
	u.exits(3, "doctor", "--url", reader).prints(drops, "may not configure what", "skipped streams", "ok limits")
	u.exits(3, "doctor", "--url", o.withoutManagement().url).prints("relbus cannot see policies", "skipped policies", "ok streams")
	u.exits(3, "doctor", "--url", o.url+"&streams=off").prints("warning streams", "streams=off",
		"stored settings", "sessions and partitions", "duplicate detection", "cancelling a schedule")
}

func TestDoctorOnLimits(t *testing.T) {
	u, f := cliOnBroker(t)
	o := operatorOf(f)
	o.ensure(servicebus.Queue{Name: "jobs"})
	o.limit(100, "vhost-limits", o.vhost, "max-queues")
	u.ok("doctor").prints("has 2 of the 100 queues")
	o.limit(3, "vhost-limits", o.vhost, "max-queues")
	u.exits(3, "doctor").prints("has 2 of the 3 queues", "Raise max-queues")
	o.limit(2, "vhost-limits", o.vhost, "max-queues")
	u.exits(3, "doctor").prints("has 2 of the 2 queues", "queue limit in vhost", "ok streams")
	o.limit(-1, "vhost-limits", o.vhost, "max-queues")

	user, limited := o.newUser("management", ".*")
	o.limit(30, "user-limits", user, "max-channels")
	conn, err := dialBroker(t, limited)
	o.ok(err)
	for range 24 {
		_, err := conn.OpenReader(o.ctx, "jobs", make(chan struct{}, 1))
		o.ok(err)
	}
	o.operateUntil(u, "Raise max-channels", "doctor", "--url", limited)
	o.limit(24, "user-limits", user, "max-channels")
	u.exits(3, "doctor", "--url", limited).prints("failed limits number of channels opened for user", "skipped rights").omits("could not be")
	o.limit(1, "user-limits", user, "max-connections")
	u.exits(5, "doctor", "--url", limited).prints("ok login", "failed limits", "user connection limit (1) is reached", "set_user_limits")
}

func TestDoctorWithoutStatisticsOrStreams(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{Config: "management_agent.disable_metrics_collector = true"})
	o, u := operatorOf(newFixture(t, node.URL())), newCLIUser(t, node.URL())
	o.limit(50, "user-limits", "guest", "max-channels")
	u.exits(3, "doctor").omits("no connection sits on messages").prints(
		"warning consumers the broker's statistics are off", "may have 50 channels, and how many it has is unknown", "ok streams", "ok policies")
	if o.version().AtLeast(broker.Version{4, 2}) { // RabbitMQ 3.13 cannot turn streams off.
		node.Ctl("eval", "application:set_env(rabbit, stream_queues_enabled, false).")
		u.exits(3, "doctor").prints("warning streams the broker has no streams", "duplicate detection")
	}
	o.equal(o.objects(), []string{})
}
