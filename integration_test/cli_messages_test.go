package integration_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// cliSteering would retitle a terminal, clear it and reverse a line.
const cliSteering = "\x1b]0;owned\a\u009b2J\u202e\r"

func (r cliResult) cannotSteer() cliResult {
	r.t.Helper()
	return r.omits("\x1b", "\a", "\u009b", "\u202e", "\r")
}

func cliIsBare(f *fixture) {
	f.t.Helper()
	layout, err := core.BusOf(f.Client).Transport.Inspector.Layout(f.ctx)
	f.ok(err)
	var left []string
	for _, q := range layout.Queues {
		left = append(left, q.Name)
	}
	for _, e := range layout.Exchanges {
		if e.Name != "" && !strings.HasPrefix(e.Name, "amq.") {
			left = append(left, e.Name)
		}
	}
	f.equal(left, []string{})
}

func TestCLIDemo(t *testing.T) {
	u, f := cliOnBroker(t)
	offline := newCLIUser(t, "").ok("demo").prints("offline", "invented", "Audit 6 0", "Priority1 2 10", "Priority2 3 0", "Priority3 1 0", "results 6 0")
	live := u.ok("demo").prints("Running on amqp://").omits("guest:")
	varying := regexp.MustCompile(`^Running.*|demo-[0-9a-f]{8}`)
	f.equal(varying.ReplaceAllString(live.stdout, ""), varying.ReplaceAllString(offline.stdout, ""))
	cliIsBare(f)
}

func TestCLIDemoInterrupted(t *testing.T) {
	u, f := cliOnBroker(t)
	for _, chapter := range []string{"1. ", "4. "} {
		cmd := u.command("demo")
		stdout, err := cmd.StdoutPipe()
		f.ok(err)
		f.ok(cmd.Start())
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), chapter) {
				f.ok(cmd.Process.Signal(os.Interrupt))
			}
		}
		f.fails(cmd.Wait(), "exit status 130")
		cliIsBare(f)
	}
}

func TestCLIConnection(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(dlqJobs)
	e, stranger := testbroker.Endpoint(t, f.url), newCLIUser(t, "")
	stranger.exits(2, "peek", "jobs").says("--url", "RELBUS_URL")
	stranger.exits(2, "amqp://user:s3cret@host/").omits("s3cret")
	stranger.exits(2, "peek", "jobs", "--url", "amqp://user:s3cret@host:port/").says("port").omits("s3cret")
	stranger.exits(5, "demo", "--url", fmt.Sprintf("amqp://user:s3cret@127.0.0.1:%d/", testbroker.FreePort(t))).says("refused").omits("s3cret")
	stranger.exits(5, "peek", "jobs", "--url", "amqp://nobody:s3cret@"+e.Hosts[0]+"/"+url.PathEscape(e.VHost)).omits("s3cret")
	u.exits(2, "peek", "jobs", "--timeout", "0s").says("--timeout")
	if e.TLS != nil {
		return
	}
	u.exits(2, "peek", "jobs", "--ca-file", "ca.pem").says("amqps://")
	response := stranger.file("RelativityResponse.txt", fmt.Sprintf("\ufeff### The bus\r\nSQLPASSWORD=s3cret\r\nSERVICEBUSPROVIDER=RabbitMQ\r\n"+
		"SERVERFQDN=%s\r\nSERVICENAMESPACE=%s\r\nSHAREDACCESSKEYNAME=%s\r\nSHAREDACCESSKEY=%s\r\nTLSENABLED=0\r\n", e.Hosts[0], e.VHost, e.User, e.Password))
	stranger.ok("send", "jobs", "hello", "--relativity-response", response).omits("s3cret")
	f.holds(f.receiver("jobs"), "hello")
}

func TestCLIEntityArguments(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(servicebus.Subscription{Topic: "eu/orders", Name: "billing"}, servicebus.Subscription{Topic: "a", Name: "b"}, servicebus.Queue{Name: "a/b"})
	blind := newCLIUser(t, regexp.MustCompile(`management=[^&]*`).ReplaceAllString(f.url, "")+"&management=off")
	blind.ok("send", "eu/orders", "hello").prints(`Sent 1 message to topic "eu/orders"`)
	blind.ok("peek", "eu/orders/billing").prints("hello")
	blind.exits(4, "peek", "eu/orders/biling").omits("did you mean")
	u.exits(4, "peek", "eu/orders/biling").says(`did you mean "eu/orders/billing"?`)
	u.exits(4, "peek", "eu/orders_billing").says(`did you mean "eu/orders/billing"?`)
	u.exits(2, "peek", "eu/orders").says("name a subscription")
	u.exits(2, "send", "eu/orders/billing", "x").says(`send to "eu/orders"`)
	u.exits(2, "peek", "a/b").says("queue:")
	u.ok("send", "queue:a/b", "for the queue")
	u.ok("peek", "subscription:a/b").says("No messages")
	u.exits(2, "peek", "x"+cliSteering).cannotSteer()
	u.exits(2, "peek").says("ENTITY")
	u.exits(2, "dlq", "redrve").says(`"redrive"`)
	u.ok("__complete", "peek", "eu/orders/").prints("eu/orders/billing\n")
	blind.ok("purge", "eu/orders/billing", "--yes").prints("Purged 1 message.")
}

func TestCLISendAndReceive(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(dlqJobs, servicebus.Queue{Name: "copy"})
	const binary = "\x00\xff\xfe\r\n\x1b[2J"
	u.piping(binary).ok("send", "jobs")
	u.ok("send", "jobs", "--file", u.file("body", binary))
	f.equal(u.ok("peek", "jobs", "--raw").stdout, binary+"\n"+binary+"\n")
	f.equal(u.ok("receive", "jobs", "--raw").stdout, binary)
	u.ok("receive", "jobs").prints("9 bytes, in base64", "AP/+DQobWzJK").cannotSteer()
	u.ok("receive", "jobs", "--wait", "200ms").says("No message came")
	u.ok("send", "jobs").prints("Sent 0 messages")

	u.piping("one\r\n\r\ntwo").ok("send", "jobs", "--lines", "--subject", "s", "-p", "k=a=b").prints("Sent 2 messages")
	u.ok("peek", "jobs").prints("subject s", "property k=a=b", "one", "two")
	f.holds(f.receiver("jobs"), "one", "two")

	lines := `{"body":"good"}` + "\n" + `{"bdy":"bad"}` + "\n"
	u.exits(1, "send", "copy", "--json", "--file", u.file("lines", lines)).says("line 2", `"bdy"`, "nothing was sent")
	u.piping(lines).exits(1, "send", "copy", "--json").prints("Sent 1 message").says("line 2")
	f.holds(f.receiver("copy"), "good")
	u.piping(strings.Repeat("x", 16<<20+1)).exits(1, "send", "copy").says("16 MiB")
}

func TestCLIMessagesRoundTrip(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(dlqJobs, servicebus.Queue{Name: "copy"})
	sent := []*servicebus.Message{
		{
			Body: []byte{0, 0xff}, MessageID: new("1"), Subject: new(cliSteering), CorrelationID: new("\xfe"), To: new(""),
			ApplicationProperties: map[string]any{"n": int16(3), cliSteering: cliSteering, "b": []byte{1}, "f": 1.0},
		},
		{Body: []byte("two\nlines \u202e"), MessageID: new("2")},
	}
	f.send("jobs", sent...)
	u.ok("peek", "jobs").prints(`\x1b]0;owned\a`).cannotSteer()
	lines := u.ok("receive", "jobs", "--all", "--wait", "1s", "--json").cannotSteer()
	u.piping(lines.stdout).ok("send", "copy").prints("Sent 2 messages")
	for i, m := range f.receive(f.receiver("copy"), 2) {
		f.equal(m.Message(), sent[i])
	}
	f.holds(f.receiver("jobs"))
}

func TestCLIReceiveIntoAClosedPipe(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a writer how much of a pipe is unread")
	}
	u, f := cliOnBroker(t)
	f.ensure(dlqJobs)
	f.send("jobs", texts("a", "b", "c", "d")...)
	cmd := u.command("receive", "jobs", "--all", "--raw")
	stdout, err := cmd.StdoutPipe()
	f.ok(err)
	f.ok(cmd.Start())
	first, err := bufio.NewReader(stdout).ReadString('\n') // As head -1 does.
	f.ok(err)
	f.equal(first, "a\n")
	f.ok(stdout.Close())
	f.fails(cmd.Wait(), "exit status 141")
	left := f.receive(f.receiver("jobs"), 3)
	f.equal(bodiesOf(left), []string{"b", "c", "d"})
	f.equal(left[0].DeliveryCount, uint32(1))
}

func TestCLISessionsAndSubQueue(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(servicebus.Queue{Name: "chat", Settings: servicebus.Settings{RequiresSession: true}})
	u.piping("a1\na2\na3").ok("send", "chat", "--lines", "--session", "a")
	u.ok("send", "chat", "b1", "--session", "b")
	u.exits(2, "receive", "chat").says("--session")
	f.equal(u.ok("peek", "chat", "--session", "a", "--raw").stdout, "a1\na2\na3\n")
	f.equal(u.ok("receive", "chat", "--session", "b", "--raw").stdout, "b1")
	f.equal(u.ok("receive", "chat", "--next-session", "-n", "2", "--raw").stdout, "a1\na2\n")
	u.ok("purge", "chat", "--yes").prints("Purged 1 message.")

	dlqFill(f, 2)
	u.ok("peek", "jobs", "--dead-letter").prints("reason even", "reason odd")
	f.equal(u.ok("receive", "jobs", "--dead-letter", "--raw").stdout, "0")
	f.holds(f.deadReceiver("jobs"), "1")
}

func TestCLIDeadLetters(t *testing.T) {
	u, f := cliOnBroker(t)
	dlqFill(f, 5)
	f.send("jobs", about(cliSteering))
	dlqKill(f, "jobs", 1)
	u.ok("dlq", "list").prints("jobs even 3", "jobs odd 2", `\x1b`).cannotSteer()
	var rows []map[string]any
	u.ok("dlq", "list", "jobs", "--reason", "odd", "--json").decode(&rows)
	f.equal(rows, []map[string]any{{
		"entity": "jobs", "reason": "odd", "count": 2.0, "description": "", "oldest": "1999-01-01T01:00:00Z", "newest": "1999-01-01T03:00:00Z",
	}})
	u.ok("dlq", "show", "jobs").prints("died in jobs", "deaths 1").cannotSteer()
	var shown struct{ Body, SequenceNumber string }
	u.ok("dlq", "show", "jobs", "--id", "3", "--json").decode(&shown)
	f.equal(shown.Body, "3")
	u.exits(4, "dlq", "redrive", "jobs", "--id", "33")

	u.ok("dlq", "redrive", "jobs", "--dry-run").prints("even 3").says("Dry run")
	u.ok("dlq", "redrive", "jobs", "--sequence", shown.SequenceNumber).prints("Redrove 1 message")
	u.ok("dlq", "redrive", "jobs", "--older-than", "7d", "--reason", "odd").prints("Redrove 1 message")
	f.holds(f.receiver("jobs"), "3", "1")

	piped := u.ok("dlq", "export", "jobs").says("Exported 4").cannotSteer()
	f.equal(json.Valid([]byte(strings.Split(piped.stdout, "\n")[3])), true)
	u.ok("dlq", "export", "jobs", "out.jsonl")
	u.exits(1, "dlq", "export", "jobs", "out.jsonl").says("exists already")
	u.exits(1, "dlq", "purge", "jobs").says("--yes")
	u.piping("n\n").exits(1, "dlq", "purge", "jobs").says("nothing was changed")
	u.ok("dlq", "purge", "jobs", "--dry-run", "--yes")
	u.piping("y\n").ok("dlq", "purge", "jobs", "--newer-than", "1h").prints("Purged 1 dead letter ")
	u.ok("dlq", "purge", "jobs", "--yes").prints("Purged 3 dead letters")

	file, err := os.ReadFile(filepath.Join(u.dir, "out.jsonl"))
	f.ok(err)
	u.exits(1, "dlq", "import", "jobs", u.file("cut.jsonl", string(file[:len(file)-9]))).says("line 4")
	u.exits(1, "send", "jobs", "--json", "-f", "out.jsonl").says("dlq import")
	u.ok("dlq", "import", "jobs", "out.jsonl").prints("Imported 4")
	f.equal(dlqBodies(f, dlqOf(f, dlqJobs, nil), nil), []string{"0", "2", "4", cliSteering})
}

func TestCLIRedriveSignalled(t *testing.T) {
	t.Parallel()
	for signal, exit := range map[os.Signal]string{os.Interrupt: "exit status 130", os.Kill: "killed"} {
		t.Run(signal.String(), func(t *testing.T) {
			u, f := cliOnBroker(t)
			const burst = 10
			bodies := dlqFill(f, 1000)
			cmd := u.command("dlq", "redrive", "jobs", "--rate", fmt.Sprint(10*burst))
			f.ok(cmd.Start())
			f.until("the redrive is under way", func() bool { return dlqReady(f, dlqJobs).Ready > 40 })
			f.ok(cmd.Process.Signal(signal))
			f.fails(cmd.Wait(), exit)

			u.ok("dlq", "redrive", "jobs")
			ready := dlqReady(f, dlqJobs).Ready
			got := bodiesOf(f.receive(f.receiver("jobs"), ready))
			if signal == os.Interrupt {
				f.equal(got, bodies)
			}
			distinct := map[string]bool{}
			for _, body := range got {
				distinct[body] = true
			}
			f.equal(len(distinct), len(bodies))
			f.equal(ready <= len(bodies)+burst, true)
		})
	}
}
