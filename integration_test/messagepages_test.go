package integration_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/servicebus"
)

// numberedJobs makes the messages job-FROM to job-TO.
func numberedJobs(from, to int) (all []*servicebus.Message) {
	for i := from; i <= to; i++ {
		id := fmt.Sprintf("job-%03d", i)
		all = append(all, &servicebus.Message{MessageID: &id, Body: []byte(id), ApplicationProperties: map[string]any{"n": int64(i)}})
	}
	return all
}

// killAll sends messages to a queue that has no others, and dead-letters them in order.
func killAll(f *fixture, queue, reason string, messages ...*servicebus.Message) {
	f.t.Helper()
	f.send(queue, messages...)
	killWaiting(f, queue, reason, len(messages))
}

func killWaiting(f *fixture, queue, reason string, n int) {
	f.t.Helper()
	r, err := f.NewReceiverForQueue(queue, nil)
	f.ok(err)
	for _, m := range f.receive(r, n) {
		f.ok(r.DeadLetterMessage(f.ctx, m, &servicebus.DeadLetterOptions{Reason: &reason, ErrorDescription: new("about " + reason)}))
	}
	f.ok(r.Close(f.ctx))
}

func TestPagesBrowseSearchAndGoBack(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		f.ensure(servicebus.Queue{Name: "q"})
		tab := u.open("/messages?queue=q").says("Nothing has been read yet")
		tab.click("Read the first page").says("No active messages")
		f.send("q", numberedJobs(1, 60)...)
		u.open(tab.address).lacks("job-001")

		first := tab.click("#list").says("Active messages 1 to 50", "job-050").lacks("job-051")
		second := first.click("#next").says("51 to 60 of 60", "job-060").lacks("job-050")
		f.equal(second.click("#previous").address, first.address)
		first.click("#list", "q", "JOB-05").says("10 active messages", "job-059")
		first.click("#list", "by", "sql", "q", "n > 58").says("2 active messages", "job-059")
		first.click("#list", "by", "id", "q", "job-007").says("1 active message")
		first.click("#list", "by", "sql", "q", "n >").says("The SQL filter is wrong")
		first.click("#list", "q", "absent").says("No active messages match")
		one := first.click("job-002").says("int64").click("Next").says("job-003")

		// A link outlives its read: another console offers to read again, and does not by itself.
		other := newPageUser(f, false)
		other.open(second.address).says("no longer kept").lacks("job-060").click("Read this page").says("51 to 60")
		elsewhere := other.open(one.address).lacks("job-003")
		elsewhere.click("Read it").says("job-003")

		// Looking has changed neither the order nor the counts, and what was read stays as it was.
		r := f.receiver("q")
		for i, m := range f.receive(r, 60) {
			f.equal([]any{m.MessageID, m.DeliveryCount}, []any{fmt.Sprintf("job-%03d", i+1), uint32(1)})
			f.ok(r.CompleteMessage(f.ctx, m, nil))
		}
		u.open(first.address).says("job-001")
		elsewhere.click("Read it").says("is not among the active messages")
	})
}

func TestPagesShowDeferredAndCallOffScheduled(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		f.ensure(servicebus.Queue{Name: "q"})
		f.send("q", numberedJobs(1, 1)...)
		f.deferNext(f.receiver("q"), 1)
		f.schedule("q", time.Now().Add(time.Hour), numberedJobs(2, 4)...)
		tab := u.open("/messages?queue=q")
		tab.click("Deferred").click("#list").says("1 deferred message", "job-001")

		list := tab.click("Scheduled").click("#list").says("3 scheduled messages")
		list.click("#cancel-picked").says("No scheduled message is selected")
		question := list.click("#cancel-picked", "row", "0", "row", "2").says("Call off 2 scheduled messages?", "job-002", "job-004")
		question.click("#confirm").says("Called off 2 scheduled messages.").click("#again").says("1 scheduled message", "job-003")
		f.equal(u.logged("Called off 2 scheduled messages."), 1)
		list.click("job-002").click("#cancel").click("#confirm").says("Failed", "Nothing was called off")
	})
}

func TestPagesShowSessions(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{RequiresSession: true}})
		all := numberedJobs(0, 52)
		for i, m := range all {
			m.SessionID = new(fmt.Sprintf("s%02d", max(i, 1)))
		}
		f.send("q", all...)
		owner, err := f.AcceptSessionForQueue(f.ctx, "q", "s01", nil)
		f.ok(err)
		f.ok(owner.SetSessionState(f.ctx, []byte(`{"step":7}`), nil))

		list := u.open("/sessions?queue=q").lacks("s01").click("Read the sessions").says("52 sessions", "s50", "free", `{"step":7}`).lacks("s51")
		list.click("#next").says("s51", "s52").lacks("s50")
		list.click("Read one session", "id", "absent").says("The read failed", `no session "absent"`)
		one := list.click("Details").says("s01", "Locked until", `"step": 7`)
		f.equal(one.click("#download").Body.String(), `{"step":7}`)
		one.click("Read its messages").says("2 active messages", "job-000", "job-001")
		f.holds(owner, "job-000", "job-001")
	})
}

func TestPagesTakeNoLetterThatTheyDidNotCount(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		u := newPageUser(f, false)
		f.ensure(servicebus.Queue{Name: "q"})
		killAll(f, "q", "timeout", numberedJobs(1, 3)...)
		killAll(f, "q", "schema", numberedJobs(4, 5)...)
		read := u.open("/dead?queue=q").click("#group").says("5 dead letters", "about timeout", "about schema")
		read.click("List only").lacks("about timeout")
		question := read.click("Purge…").says("Purge 3 dead letters?", "timeout", "cannot be undone").lacks("schema")

		// While the question stands, one of the three is redriven and dies again, and a new one dies.
		read.click("job-001").click("#redrive").click("#confirm").says("Redrove 1 dead letter.")
		killWaiting(f, "q", "timeout", 1)
		killAll(f, "q", "timeout", numberedJobs(6, 6)...)
		done := question.click("#confirm").says("Purged 2 dead letters; 1 had gone since the read.")
		f.equal(question.press("#confirm").says("was not started again").address, done.address)
		f.equal(u.logged("Purged 2 dead letters"), 1)

		left := done.click("#again").says("4 dead letters", "job-001", "job-006").lacks("job-002", "job-003")
		left.click("#purge-picked", "row", "1", "row", "1").says("Purge 1 dead letter?", "job-005").click("#confirm").says("Purged 1 dead letter.")
		left.click("#redrive-all").click("#confirm", "rate", "fast").says("make it a positive number").click("#confirm").says("Redrove 3 dead letters; 1 had gone")
		f.holds(f.receiver("q"), "job-004", "job-001", "job-006")
		f.holds(f.deadReceiver("q"))
		u.open("/jobs").says("Redrive 4 dead letters", `Purge 3 dead letters with the reason "timeout"`)
	})
}

// Another client's letters have no number of their own, so these three share one.
func TestPagesTellForeignTwinsApart(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		u, ch := newPageUser(f, false), f.plainChannel()
		f.ensure(servicebus.Queue{Name: "q"})
		for _, tenant := range []string{"a", "b", "b"} {
			f.plainPublish(ch, "", "q-DLQ", amqp.Publishing{Body: []byte("same"), Headers: amqp.Table{"tenant": tenant}})
		}
		read := u.open("/dead?queue=q").click("#group").says("3 dead letters", "(none)")
		read.click("#purge-picked", "row", "1").click("#confirm").says("Purged 1 dead letter.")
		for _, tenant := range []string{"a", "b"} {
			read.click("#group", "q", "tenant="+tenant).says("1 dead letter found")
		}
	})
}

func TestPagesStopAJobWithoutLoss(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		f.ensure(servicebus.Queue{Name: "q"})
		killAll(f, "q", "timeout", numberedJobs(1, 4)...)
		crawl := func() *shownPage {
			job := u.open("/dead?queue=q").click("#group").click("#redrive-all").press("#confirm", "rate", "0.001")
			f.until("the first letter has moved", func() bool { return strings.Contains(u.open(job.address).text(), "Gone through 1 of") })
			return job
		}
		crawl().click("#stop").says("Stopped", "Redrove 1 of 4 dead letters.")
		f.equal(u.logged("Stopping: Redrive 4 dead letters"), 1)
		crawl()
		u.site.Close()
		f.equal(u.logged("Stopped. Redrove 1 of 3 dead letters."), 1)
		f.holds(f.receiver("q"), "job-001", "job-002")
		f.holds(f.deadReceiver("q"), "job-003", "job-004")
	})
}

func TestPagesThatAreReadOnlyExportAndChangeNothing(t *testing.T) {
	onPages(t, func(f *fixture, _ *pageUser) {
		u := newPageUser(f, true)
		f.ensure(servicebus.Queue{Name: "q"}, servicebus.Queue{Name: "copy"})
		killAll(f, "q", "timeout", numberedJobs(1, 3)...)
		read := u.open("/dead?queue=q").click("#group", "by", "sql", "q", "n < 3").says("2 dead letters found").lacks("Purge", "Redrive")
		read.click("job-001").lacks("Purge", "Redrive", "Edit")
		_, query, _ := strings.Cut(read.address, "?")
		for _, path := range []string{"/dead/purge", "/dead/redrive", "/dead/edit", "/messages/cancel", "/send"} {
			f.equal(u.post(path+"?"+query, url.Values{"row": {"0"}}).Code, http.StatusForbidden)
		}

		file := read.click("#export-all").says("Exported 2 dead letters.").click("#download")
		imported, err := f.letters(servicebus.Queue{Name: "copy"}).Import(f.ctx, file.Body)
		f.ok(err)
		f.equal(imported, 2)
		f.holds(f.deadReceiver("copy"), "job-001", "job-002")
		f.holds(f.deadReceiver("q"), "job-001", "job-002", "job-003")
		f.holds(f.receiver("q"))
	})
}

func TestPagesResubmitChangesOnlyWhatWasEdited(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		f.ensure(servicebus.Queue{Name: "q"})
		odd := map[string]any{"line\nbreak": "a\r\nb\x00", "small": int8(3), "raw": []byte{0, 255}}
		killAll(f, "q", "schema",
			&servicebus.Message{MessageID: new("mixed"), Subject: new("two\nlines"), Body: []byte("\na\r\nb\n"), ApplicationProperties: odd},
			&servicebus.Message{MessageID: new("binary"), Body: []byte{0, 1, 255}},
			&servicebus.Message{MessageID: new("text"), Subject: new("old"), Body: []byte("a\nb"), ApplicationProperties: map[string]any{"drop": true, "n": int32(1)}})
		read, r := u.open("/dead?queue=q").click("#list"), f.receiver("q")

		form := read.click("mixed").click("#edit").says("about schema")
		form.click("#resubmit", "correlationId", "c").says(`Resubmitted dead letter "mixed"`)
		form.click("#resubmit", "correlationId", "c").says("came twice")
		form.click("#resubmit", "correlationId", "d").says("nothing was sent")
		m := f.receiveOne(r)
		f.equal([]any{string(m.Body), *m.Subject, *m.CorrelationID, m.ApplicationProperties}, []any{"\na\r\nb\n", "two\nlines", "c", odd})

		read.click("binary").click("#edit").says("so it is not shown").click("#resubmit")
		f.equal(f.receiveOne(r).Body, []byte{0, 1, 255})

		edit := func(p *shownPage, n string) *shownPage {
			return p.click("#resubmit", "subject", "", "body", "x\r\ny", "origin", "1", "name", "n", "type", "int32", "value", n)
		}
		edit(edit(read.click("text").click("#edit"), "seven").says(`"seven", which is no int32`), "7")
		m = f.receiveOne(r)
		f.equal([]any{string(m.Body), m.Subject == nil, m.ApplicationProperties}, []any{"x\ny", true, map[string]any{"n": int32(7)}})
		f.holds(r)
		f.holds(f.deadReceiver("q"))
	})
}

func TestPagesSendWhereThePreviewSaid(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		f.ensure(
			servicebus.FilteredSubscription{Topic: "t", Name: "urgent", Value: "high"},
			servicebus.FilteredSubscription{Topic: "t", Name: "large", Rules: []filter.Rule{{Filter: filter.SQL{Expression: "total > 100"}}}})
		form := u.open("/send?topic=t")
		form.click("#preview").says("It would reach no receiver")
		form.click("#send", "schedule", "1999-01-01T00:00:00Z").says("is in the past")
		form.click("#send", "name", "a", "name", "a").says("is there twice")
		form.click("#preview", "ttl", "soon").says("There is no preview", "no length of time")
		u.open("/send?topic=t&subscription=large").says("gets its messages from its topic")

		preview := form.click("#preview", "file", "\x00\xff\r\n", "subject", "low", "ttl", "1h", "name", "total", "type", "int32", "value", "250")
		preview.says("It would reach 1 entity", "t/large delivered", "t/urgent missed", `is "low"`, "uploaded file of 4 bytes")
		preview.click("#send").says("Sent message")
		preview.click("#send").says("came twice")
		r := f.receiver("t/large")
		m := f.receiveOne(r)
		f.equal([]any{string(m.Body), *m.Subject, *m.TimeToLive, m.ApplicationProperties["total"]}, []any{"\x00\xff\r\n", "low", time.Hour, int32(250)})
		f.holds(r)

		form.click("#send", "id", "later", "subject", "high", "schedule", "1h").says(`Scheduled message "later"`)
		u.open("/messages?topic=t").click("#list").says("1 scheduled message", "later")
		f.holds(f.receiver("t/urgent"))
	})
}

// Each page that a pageUser opens is checked for markup and control characters.
func TestPagesShowHostileTextAsText(t *testing.T) {
	onPages(t, func(f *fixture, u *pageUser) {
		const (
			markup  = `"'></textarea></pre><script>a()</script><a href="javascript:a()" style="x">`
			hostile = markup + "\u202e\x1b[2J\r\x00"
			shown   = markup + `\u202e\x1b[2J\r\x00`
		)
		name := `../"'><img src=x onerror=a()>&q=#{{.}}`
		if f.rawConn().Version().AtLeast(broker.Version{4}) { // RabbitMQ 3 has no names beyond Latin-1.
			name += "\u202e"
		}
		f.ensure(servicebus.Queue{Name: name})
		large := strings.Repeat("<b>large", 40_000)
		killAll(f, name, hostile,
			&servicebus.Message{MessageID: new(hostile), Subject: new(hostile), SessionID: new(hostile), ContentType: new("text/html"),
				Body: []byte(markup + "\u202e"), ApplicationProperties: map[string]any{hostile: hostile}},
			&servicebus.Message{MessageID: new("binary"), Body: []byte("\x00\xff<script>")},
			&servicebus.Message{MessageID: new("large"), Body: []byte(large)})
		address := "queue=" + url.QueryEscape(name)

		read := u.open("/dead?" + address).click("#group").says(shown)
		read.click("#group", "q", hostile).says("3 dead letters found").click("#purge-all").says(shown)
		u.post("/dead?"+address+"&reason="+url.QueryEscape(hostile), nil).settled().says(shown).click("Show all reasons").says("3 dead letters")
		one := read.click(markup).says(shown, markup+`\u202e`)
		file := one.click("#download")
		f.equal([]string{file.Body.String(), file.Header().Get("Content-Type")}, []string{markup + "\u202e", "application/octet-stream"})
		read.click("binary").says("00 ff 3c 73")
		f.equal(read.click("large").says("This is only the start").click("#download").Body.String() == large, true)
		one.click("#edit").click("#resubmit").says("Resubmitted")
		read.click("Purge…").click("#confirm").says("Purged 2 dead letters")
		u.open("/jobs").says("<script>a()</script>")
		u.open("/send?"+address).click("#preview", "subject", hostile, "body", hostile).says("It would reach 1 entity")

		r, err := f.NewReceiverForQueue(name, nil)
		f.ok(err)
		m := f.receiveOne(r)
		f.equal([]any{m.MessageID, m.ApplicationProperties}, []any{hostile, map[string]any{hostile: hostile}})
	})
}

func TestPagesSayWhenTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	runOn(t, []string{"quorum"}, true, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		killAll(f, "q", "timeout", numberedJobs(1, 2)...)
		far, proxy := f.proxied()
		u := newPageUser(far, false)
		read := u.open("/dead?queue=q").click("#group")
		question := read.click("#purge-all")

		u.site.Conn.Timeout = time.Second
		proxy.Refuse()
		proxy.Cut()
		question.click("#confirm").says("Failed", "Purged 0 of 2 dead letters.")
		f.equal(read.click("#group").Code, http.StatusServiceUnavailable)
		u.site.Conn.Timeout = receiveDeadline
		proxy.Accept()
		read.click("#group").says("2 dead letters")
	})
}
