package consoletest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func invoices(from, to int) (all []*servicebus.Message) {
	for i := from; i <= to; i++ {
		all = append(all, &servicebus.Message{
			MessageID: new(fmt.Sprint("invoice-", i)), Subject: new("invoice.created"), ContentType: new("application/json"),
			Body:                  fmt.Appendf(nil, `{"invoice":%d,"customer":{"name":"Acme GmbH","vat":null},"lines":[{"sku":"A-7","price":19.90}],"paid":false}`, i),
			ApplicationProperties: map[string]any{"region": "eu", "total": int32(i)},
		})
	}
	return all
}

func (b bus) receiveFirst(ref mapping.Ref) *servicebus.ReceivedMessage {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	messages, err := b.receiver(ref).ReceiveMessages(ctx, 1, nil)
	must(b.t, err)
	return messages[0]
}

func TestWorksThroughDeadLetters(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b bus) {
		ref := mapping.QueueRef("invoices")
		b.ensure(mapping.Queue{Name: ref.Name})
		b.send(ref.Name, invoices(1, 9)...)
		b.deadLetter(ref, 6, "MaxDeliveryCountExceeded")
		b.deadLetter(ref, 3, "UnknownCustomer")
		page := b.console()
		page.visit(shell.URL(shell.TabDead, ref))
		page.sees("#unread", "Nothing has been read yet")
		page.looksRight("dead-unread")
		page.loading(func() { page.press("r") })
		page.sees("#reasons", "9 dead letters", "MaxDeliveryCountExceeded 6", "UnknownCustomer 3")
		page.click(`[name=row][value="1"]`)
		page.click(`[name=row][value="2"]`)
		page.looksRight("dead")
		page.follow("#purge-picked")
		page.sees(".confirm", "Purge 2 dead letters?", "invoice-2", "invoice-3")
		page.looksRight("dead-purge")
		page.follow("#confirm")
		page.sees("#outcome", "Purged 2 dead letters.")

		page.back()
		page.back()
		page.sees("#reasons", "9 dead letters")      // As it was read.
		page.loading(func() { page.press("jjj\n") }) // Past the two reasons, to the first letter.
		page.sees("#body", `"invoice": 1,`)
		page.looksRight("message")
		page.follow("#edit")
		page.fill("body", "{\n}")
		page.click("[data-remove]")
		page.looksRight("dead-edit")
		page.follow("#resubmit")
		page.sees("#flash", "Resubmitted")
		if m := b.receiveFirst(ref); string(m.Body) != "{\n}" || len(m.ApplicationProperties) != 1 || m.ApplicationProperties["total"] != int32(1) {
			t.Errorf("the resubmitted message has %q and %v", m.Body, m.ApplicationProperties)
		}

		page.follow("#group")
		page.follow("#redrive-all")
		page.fill("rate", "0.01")
		page.follow("#confirm")
		page.sees("#job", "Running", "Gone through 1 of 6")
		page.looksRight("job")
		page.follow("#stop")
		page.sees("#job", "Stopped", "Redrove 1 of 6 dead letters.")
		page.visit(shell.SectionJobs)
		page.looksRight("jobs")
	})
}

func TestSendsWhereThePreviewSaid(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b bus) {
		b.ensure(
			mapping.FilteredSubscription{Topic: "orders", Name: "urgent", Value: "high"},
			mapping.FilteredSubscription{Topic: "orders", Name: "large", Rules: []filter.Rule{{Filter: filter.SQL{Expression: "total > 100"}}}},
			mapping.Subscription{Topic: "orders", Name: "audit", Settings: mapping.Settings{ForwardTo: "archive"}}, mapping.Queue{Name: "archive"})
		path := filepath.Join(t.TempDir(), "body.bin")
		must(t, os.WriteFile(path, []byte("\x00\r\xff"), 0o600))
		page := b.console()
		page.visit(shell.URL(shell.TabSend, mapping.TopicRef("orders")))
		page.upload("[name=file]", path)
		page.fill("subject", "low")
		page.fill("name", "total")
		page.fill("type", "int64")
		page.fill("value", "250")
		page.counts(".property", 2)
		page.follow("#preview")
		page.sees("#verdicts", "It would reach 2 entities", "orders/large delivered", "orders/audit forwarded", "orders/urgent missed")
		page.looksRight("send")
		page.fill("id", "order-7")
		page.sees(".outdated")
		page.follow("#send")
		page.sees("#flash", `Sent message "order-7"`)
		if m := b.receiveFirst(mapping.SubscriptionRef("orders", "large")); string(m.Body) != "\x00\r\xff" {
			t.Errorf("the file came as %q", m.Body)
		}
	})
}

func TestBrowsesHostileMessagesAsText(t *testing.T) {
	const markup = `"><img src=x onerror=console.log(1)></pre><script>console.log(2)</script>`
	b, ref := offline(t), mapping.QueueRef(markup)
	t.Parallel()
	b.ensure(mapping.Queue{Name: ref.Name, Settings: mapping.Settings{RequiresSession: true}})
	hostile := markup + "\u202e\x1b" + strings.Repeat("W", 150)
	all := invoices(1, 52)
	for i, m := range all {
		m.SessionID = new(fmt.Sprint("customer-", i%4))
	}
	all[0] = &servicebus.Message{MessageID: &hostile, Subject: &hostile, SessionID: new(markup), Body: []byte(markup + "\u202e"), ApplicationProperties: map[string]any{markup: hostile}}
	b.send(ref.Name, all...)
	owner, err := b.AcceptSessionForQueue(t.Context(), ref.Name, "customer-1", nil)
	must(t, err)
	must(t, owner.SetSessionState(t.Context(), []byte(`{"step":7}`), nil))

	page := b.console()
	page.visit(shell.URL(shell.TabSessions, ref))
	page.follow("#unread button")
	page.sees("#rows", "5 sessions", markup, "test-client")
	page.looksRight("sessions")
	page.visit(shell.URL(shell.TabMessages, ref))
	page.follow("#list")
	page.counts("#rows tbody tr", 50)
	page.loading(func() { page.press("n") })
	page.sees("#rows", "51 to 52")
	page.back()
	page.counts("#rows tbody tr", 50)
	page.looksRight("messages")
	page.loading(func() { page.press("fonerror\n") })
	page.sees("#rows", "1 active message")
	page.follow("#rows a")
	page.sees("#body", markup+`\u202e`)
	page.sees("#properties", markup+`\u202e\x1b`)
	page.counts("main img, main script:not([src])", 0)
	page.looksRight("message-hostile")
}
