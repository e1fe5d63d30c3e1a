package consoletest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/console/access"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/mapping"
)

const preview = "[name=preview]"

func (b bus) describe(ref mapping.Ref) mapping.Definition {
	b.t.Helper()
	e, err := b.core().Entities.Describe(b.t.Context(), ref)
	must(b.t, err)
	return e.Definition
}

func (b bus) has(ref mapping.Ref) bool {
	b.t.Helper()
	_, err := b.core().Entities.Describe(b.t.Context(), ref)
	if !buserr.HasCode(err, buserr.CodeNotFound) {
		must(b.t, err)
	}
	return err == nil
}

func TestCreatesChangesAndDeletesAQueue(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b bus) {
		ref := mapping.QueueRef(`a/../<img src=x onerror="alert(1)">?&#%ü`)
		page := b.console()
		page.visit("/entity/new")
		page.fill("name", ref.Name)
		page.fill("lockDuration", "soon")
		page.follow(preview)
		page.sees("#failure", "Lock duration", `"soon"`)
		page.fill("lockDuration", "30s") // The name is still there.
		page.looksRight("new")
		page.follow(preview)
		page.sees(".confirm", ref.Name+"?", `ü-DLQ"`, "lockDuration 30s")
		if b.has(ref) {
			t.Fatal("the preview has created the queue")
		}
		page.follow("#confirm")
		page.sees("#flash", "Created the queue "+ref.Name)
		page.sees("#settings", "Lock duration 30s")

		page.follow("#edit")
		page.follow(preview)
		page.sees(".notice", "would change nothing")
		page.fill("timeToLive", "1d")
		page.follow(preview)
		page.follow("#revise")
		page.fill("maxDeliveryCount", "4")
		page.follow(preview)
		page.sees(".differences", "maxDeliveryCount 10 4", "timeToLive")
		page.looksRight("preview")
		page.follow("#confirm")
		page.back() // To a form whose version is gone, and with no question about posting again.
		page.sees("#failure", "has changed since")

		b.send(ref.Name, plainMessages(3)...)
		page.visit(shell.URL("/entity/status", ref))
		page.click("[value=ReceiveDisabled]")
		page.follow(preview)
		page.sees(".confirm", "messages pile up")
		page.follow("#confirm")
		page.sees("h1", "ReceiveDisabled")
		got := b.describe(ref).Settings
		want := mapping.Settings{QueueType: got.QueueType, LockDuration: 30 * time.Second, MaxDeliveryCount: 4, TimeToLive: 24 * time.Hour, Status: mapping.ReceiveDisabled}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}

		page.follow("#delete")
		page.sees("#confirm", "Delete the queue with 3 messages")
		b.send(ref.Name, plainMessages(1)...)
		page.follow("#confirm")
		page.sees("#failure", "holds more than was shown")
		page.sees("#confirm", "with 4 messages")
		page.looksRight("delete")
		page.follow("#confirm")
		page.sees("#flash", "Deleted the queue", "with 4 messages")
		if b.has(ref) {
			t.Error("the queue is still there")
		}
		page.visit(shell.SectionChanges)
		page.counts("tbody tr", 5)
		page.sees("tbody tr", "link", "maxDeliveryCount: 10 → 4")
		page.looksRight("changes")
	})
}

func TestEditsRules(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b bus) {
		ref := mapping.SubscriptionRef("shop/orders", "eu/billing")
		b.ensure(mapping.Subscription{Topic: ref.Topic, Name: "audit"})
		page := b.console()
		page.visit(shell.URL(shell.TabSummary, mapping.TopicRef(ref.Topic)))
		page.follow("#subscribe")
		page.fill("name", ref.Name)
		page.fill("filter", "subjects")
		page.fill("subjects", "placed\npaid")
		page.follow(preview)
		page.follow("#confirm")

		page.visit(shell.URL(shell.TabRules, ref))
		page.follow("#add")
		page.fill("ruleName", "large")
		page.fill("sql", "total >\n")
		page.follow(preview)
		page.sees("#failure", "column")
		page.fill("sql", "total >\n@least")
		page.fill("parameters", `{"@least": 100}`)
		page.click("summary")
		page.fill("action", "SET review = TRUE")
		page.looksRight("rule")
		page.follow(preview)
		page.sees(".confirm", "sent from now on")
		page.follow("#confirm")
		large := filter.Rule{
			Name: "large", Filter: filter.SQL{Expression: "total >\n@least", Parameters: map[string]any{"@least": int64(100)}},
			Action: &filter.Action{Expression: "SET review = TRUE"},
		}
		if diff := cmp.Diff([]filter.Rule{{Name: filter.DefaultRule, Filter: filter.Values{"paid", "placed"}}, large}, b.describe(ref).Rules); diff != "" {
			t.Error(diff)
		}
		page.looksRight("rules")

		page.follow(`.rule a[href*="rule?rule=large"]`)
		page.follow(preview)
		page.sees(".notice", "would change nothing")
		page.visit(shell.URL(shell.TabLayout, mapping.TopicRef(ref.Topic)))
		page.sees(".drawing", "shop/orders_audit", "shop/orders_eu/billing")
		page.looksRight("layout")

		page.visit(shell.URL(shell.TabRules, ref))
		page.follow(`.rule a.danger`)
		page.follow("#confirm")
		if diff := cmp.Diff([]filter.Rule{large}, b.describe(ref).Rules); diff != "" {
			t.Error(diff)
		}
		page.follow(`.rule a.danger`)
		page.sees(".confirm", "With no rule, it gets no message at all")

		b.send(ref.Topic, plainMessages(1)...)
		page.visit(shell.URL("/entity/delete", mapping.TopicRef(ref.Topic)))
		page.sees("#confirm", "with 2 subscriptions and")
		page.follow("#confirm")
		if b.has(ref) || b.has(mapping.TopicRef(ref.Topic)) {
			t.Error("the topic or its subscription is still there")
		}
	})
}

func TestSignsInToAReadOnlyConsole(t *testing.T) {
	t.Parallel()
	b := offline(t)
	b.ensure(mapping.Queue{Name: "mail"})
	line, err := access.UserLine("ada", "correct horse")
	must(t, err)
	users := filepath.Join(t.TempDir(), "users.txt")
	must(t, os.WriteFile(users, []byte(line), 0o600))

	page := b.console("--read-only", "--users", users)
	page.visit(shell.URL(shell.TabSummary, mapping.QueueRef("mail")))
	page.looksRight("login")
	page.fill("name", "ada")
	page.fill("password", "correct horse")
	page.follow("button")
	page.sees("h1", "mail")
	page.sees(".bar", "Read-only")
	page.counts("#edit, #status, #delete", 0)
	page.follow(`[action="/logout"] button`)
	page.visit("/")
	page.sees("h1", "Sign in")
}
