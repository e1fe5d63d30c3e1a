package consoletest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func plainMessages(n int) []*servicebus.Message {
	return slices.Repeat([]*servicebus.Message{{Body: []byte("work")}}, n)
}

func TestOverviewShowsWhatNeedsAttention(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b bus) {
		page := b.console("--backlog", "5")
		if address := page.address(); address != "/" {
			t.Errorf("the address is %s, which should have lost its token", address)
		}
		page.sees(".empty", "There are no entities yet")

		// All of this shows with no reload.
		billing := mapping.SubscriptionRef("orders", "billing")
		b.ensure(mapping.Subscription{Topic: "orders", Name: "billing"}, mapping.Queue{Name: "mail", Settings: mapping.Settings{MaxDeliveryCount: 3}})
		b.send("orders", plainMessages(9)...)
		b.deadLetter(billing, 2, "Declined")
		must(t, b.core().Transport.Objects.DeleteQueue(t.Context(), "mail"))
		page.sees("tbody tr", "orders/billing", "No consumer", "Dead letters", "Backlog", "7 0 2")
		page.sees("tbody tr:first-child", "mail", "Half-present")
		page.sees(".tile.bad", "Broken 1")
		page.looksRight("overview")

		page.follow(`.tile[href*=broken]`)
		page.counts("tbody tr", 1)
		page.follow("tbody a")
		page.sees(".notice.bad", "half-present")
		page.follow(".notice.bad a")
		page.sees(".drawing .box.missing", "mail", "missing queue")
		page.looksRight("layout-broken")
		page.follow("#repair")
		page.sees(".confirm", `queue "mail"`)
		page.follow("#confirm")
		page.counts(".drawing .missing", 0)

		receiver, received := b.receiver(mapping.QueueRef("mail")), make(chan error, 1)
		go func() {
			_, err := receiver.ReceiveMessages(t.Context(), 1, nil)
			received <- err
		}()
		page.visit(shell.URL(shell.TabSummary, billing))
		page.sees("#dead", "2")
		page.sees("#consumers", "No client is reading it")
		page.visit(shell.URL(shell.TabSummary, mapping.QueueRef("mail")))
		page.sees("#consumers tbody tr", "test-client", "messages")
		page.looksRight("summary")
		b.send("mail", plainMessages(1)...) // The repair has restored the way to it.
		must(t, <-received)
	})
}

func TestFindsOneOfManyByKeyboard(t *testing.T) {
	t.Parallel()
	b := offline(t)
	var entities mapping.Topology
	for i := range 5000 {
		entities = append(entities, mapping.Queue{Name: fmt.Sprintf("tenant-%04d/jobs", i)})
	}
	b.ensure(entities...)
	page := b.console()
	page.loading(func() { page.press("e") })
	page.sees("#found", "1 to 50 of 5,000")
	page.follow("[rel=next]")
	page.sees("tbody tr:first-child", "tenant-0050/jobs")
	page.looksRight("entities")

	page.fill("q", "TENANT-12?4*")
	page.sees("#found", "of 10")
	if address := page.address(); !strings.Contains(address, "q=TENANT") || strings.Contains(address, "page=") {
		t.Errorf("the address %s is not that of the filtered list", address)
	}
	page.fill("q", "nothing")
	page.sees(".empty", "No entity matches")

	page.loading(func() { page.press("/jobs 432\n") })
	page.sees("#found", "of 15")
	page.loading(func() { page.press("jjjk\n") })
	page.sees("h1", "tenant-1432/jobs")
	page.back()
	page.sees("#found", "of 15")
	page.press("?")
	page.sees("#keys", "Keyboard shortcuts")
}

func TestStartsAndRecoversWhileTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	b := busAt(t, testbroker.VHost(t))
	b.ensure(mapping.Queue{Name: "mail"})
	proxy := testbroker.NewProxy(t, b.url)
	proxy.Refuse()
	page := openTab(t, serve(t, proxy.URL(), "--timeout", "3s"))
	page.sees("#down", "cannot be read", "keeps trying")
	page.looksRight("down")
	proxy.Accept()
	page.sees(".head", "1 queue")

	proxy.Refuse()
	proxy.Cut()
	page.sees("#down", "These figures are from")
	page.expectStatus(http.StatusServiceUnavailable)
	page.visit(shell.URL(shell.TabLayout, mapping.QueueRef("mail")))
	page.sees("#problem", "keeps trying")
	proxy.Accept()
	page.sees(".drawing", "mail-DLQ")
}

// Every other test relies on this: a page that breaks the policy is noticed.
func TestPolicyStopsInlineScripts(t *testing.T) {
	t.Parallel()
	page := offline(t).console()
	page.eval(`() => document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}))`)
	var said []string
	for deadline := time.Now().Add(patience); len(said) == 0 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		said = page.takeErrors()
	}
	if ran := page.eval(`() => "ran" in window`); ran != "false" || !strings.Contains(fmt.Sprint(said), "Content Security Policy") {
		t.Errorf("the script ran: %s; the browser said %q", ran, said)
	}
}
