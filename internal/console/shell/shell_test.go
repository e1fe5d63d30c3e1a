package shell

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/relbus/relbus/mapping"
)

func TestAnyNameSurvivesALink(t *testing.T) {
	for _, want := range []mapping.Ref{mapping.QueueRef(".."), mapping.TopicRef("a/b?c#d%2F &+"), mapping.SubscriptionRef("a/b", "c"), mapping.SubscriptionRef("a", "b/c")} {
		link, err := url.Parse(URL(TabSummary, want, "page", 2, "empty", ""))
		if err != nil {
			t.Fatal(err)
		}
		r := Request{Request: &http.Request{}, Form: link.Query()}
		if got, err := r.Ref(); got != want || err != nil || r.Form.Get("page") != "2" || r.Form.Has("empty") {
			t.Errorf("%s gives %v, %v", link, got, err)
		}
	}
}

func TestDraftsAreBounded(t *testing.T) {
	for name, c := range map[string]struct{ size, kept int }{"many": {1, mostDrafts}, "large": {MaxBody, 2}} {
		var store drafts
		d := draft{path: "/form", form: url.Values{"body": {strings.Repeat("x", c.size)}}}
		first, last := store.put(d), ""
		for range c.kept {
			last = store.put(d)
		}
		_, hasFirst := store.get(first, "/form")
		_, hasLast := store.get(last, "/form")
		_, hasElsewhere := store.get(last, "/other")
		if hasFirst || !hasLast || hasElsewhere || len(store.oldestFirst) != c.kept {
			t.Errorf("%s: first %v, last %v, under another path %v, of %d", name, hasFirst, hasLast, hasElsewhere, len(store.oldestFirst))
		}
	}
}

func TestText(t *testing.T) {
	for _, c := range [][2]string{
		{Clean("a\u202eb\x00\xff\n\tü"), `a\u202eb\x00\xff` + "\n\tü"},
		{Sentence(errors.New("(connlost): it failed")), "It failed."},
		{Sentence(errors.New("amqp://host is down")), "amqp://host is down."},
		{Number(-123456) + " " + Number(999) + " " + Number(1234567), "-123,456 999 1,234,567"},
		{Count(1, "entity") + " " + Count(1000, "entity"), "1 entity 1,000 entities"},
		{Bytes(1) + " " + Bytes(1536) + " " + Bytes(16<<20), "1 byte 1.5 KiB 16 MiB"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
