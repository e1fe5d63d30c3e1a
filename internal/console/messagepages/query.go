package messagepages

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/mapping"
)

// maxSearch keeps an address within what proxies take.
const maxSearch = 2000

// query is which messages a list shows. All of it is in the list's address.
type query struct {
	Ref  mapping.Ref
	Part messages.Part
	// Search is read as By says: "sql", "id", "session", or else as text.
	Search, By string
	// Reason narrows dead letters, unless it is empty.
	Reason string
	// ByReason asks for all the dead letters to be counted, beyond the page.
	ByReason bool
	// After leads to a later page, before which Skipped messages lie. Previous is the read of the page before.
	After    string
	Skipped  int
	Previous string
}

// queryOf reads a form. With no state it is about the first part that the entity has.
func queryOf(ref mapping.Ref, form url.Values) (q query, err error) {
	q = query{
		Ref: ref, Search: form.Get("q"), Reason: form.Get("reason"), ByReason: form.Has("reasons"),
		After: form.Get("after"), Previous: form.Get("previous"),
	}
	if q.Search != "" {
		q.By = form.Get("by")
	}
	if len(q.Search) > maxSearch {
		return q, ops.Invalidf("a search has at most %d bytes, not %d: shorten it", maxSearch, len(q.Search))
	}
	q.Skipped, _ = strconv.Atoi(form.Get("skipped")) // It only numbers the rows.
	q.Part, err = messages.ParsePart(cmp.Or(form.Get("state"), string(messages.PartsOf(ref.Kind)[0])))
	return q, err
}

// IsDead reports whether it is about dead letters.
func (q query) IsDead() bool { return q.Part == messages.Dead }

// IsNarrowed reports whether it may leave messages out.
func (q query) IsNarrowed() bool { return q.Search != "" || q.Reason != "" }

// Noun is what one of its messages is called.
func (q query) Noun() string {
	if q.IsDead() {
		return "dead letter"
	}
	return string(q.Part) + " message"
}

func (q query) tab() string {
	if q.IsDead() {
		return shell.TabDead
	}
	return shell.TabMessages
}

// Link is the list's address.
func (q query) Link() string {
	pairs := []any{"q", q.Search, "by", q.By, "reason", q.Reason, "after", q.After, "previous", q.Previous}
	if !q.IsDead() {
		pairs = append(pairs, "state", q.Part)
	}
	if q.ByReason {
		pairs = append(pairs, "reasons", "all")
	}
	if q.Skipped > 0 {
		pairs = append(pairs, "skipped", q.Skipped)
	}
	return shell.URL(q.tab(), q.Ref, pairs...)
}

// First is the first page of the same search.
func (q query) First() query {
	return query{Ref: q.Ref, Part: q.Part, Search: q.Search, By: q.By, Reason: q.Reason}
}

// For is the first page of the same search, for one reason or, with "", for any.
func (q query) For(reason string) query {
	q.Reason = reason
	return q.First()
}

func (q query) selector() (*selector.Selector, error) {
	c := selector.Criteria{Limit: pageSize}
	if q.Reason != "" {
		c.Reasons = []string{q.Reason}
	}
	switch {
	case q.Search == "":
	case q.By == "sql":
		c.Where = q.Search
	case q.By == "id":
		c.MessageIDs = []string{q.Search, strings.TrimSpace(q.Search)}
	case q.By == "session":
		c.SessionIDs = []string{q.Search}
	default:
		c.Text = q.Search
	}
	return c.Compile(time.Now())
}
