package atom

import (
	"encoding/xml"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/gateway/auth"
)

// Properties repeat from run to run unless -rapid.seed is given.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func body(kind, elements string) string {
	return `<entry xmlns="http://www.w3.org/2005/Atom"><content type="application/xml"><` + kind + `Description xmlns:i="` + instanceSchema +
		`" xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect">` + elements + `</` + kind + `Description></content></entry>`
}

func correlation(kind, text string) string {
	return body("Rule", `<Filter xmlns:p4="`+instanceSchema+`" p4:type="CorrelationFilter"><Properties><KeyValueOfstringanyType><Key>k</Key>`+
		`<Value i:type="l28:`+kind+`">`+text+`</Value></KeyValueOfstringanyType></Properties></Filter>`)
}

// serve returns a way to call a handler on a bus in memory, which has the topic t with the subscription s.
func serve(t testing.TB) func(method, target, body string) *httptest.ResponseRecorder {
	key := auth.NewKey("key", auth.Manage)
	keys, err := auth.NewKeyring(key)
	if err != nil {
		t.Fatal(err)
	}
	bus := core.New(transport.Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	t.Cleanup(func() { _ = bus.Close(t.Context()); memory.Drop(t.Name()) })
	handler := NewHandler(bus, keys, slog.New(slog.DiscardHandler))
	call := func(method, target, body string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, strings.NewReader(body))
		r.Header.Set("Authorization", auth.Sign(key.Name, key.Primary, "sb://host", time.Now().Add(time.Hour)))
		handler.ServeHTTP(w, r)
		return w
	}
	call("PUT", "/t", body("Topic", ""))
	call("PUT", "/t/subscriptions/s", body("Subscription", ""))
	return call
}

func TestRequests(t *testing.T) {
	call := serve(t)
	nested := func(depth int) string { return strings.Repeat("<a>", depth) + strings.Repeat("</a>", depth) }
	for _, c := range []struct {
		method, target, body string
		status               int
		want                 string
	}{
		{"GET", "/t/SUBSCRIPTIONS/s/rules/", "", 200, "https://example.com/t/Subscriptions/s/Rules/$Default?"},
		{"GET", "/absent", "", 200, "Publicly Listed Services"},
		{"GET", "/t/subscriptions/absent", "", 404, "not found"},
		{"GET", "/absent/subscriptions", "", 404, "not found"},
		{"GET", "/t/subscriptions/s/rules/absent", "", 404, "not found"},
		{"DELETE", "/absent", "", 404, "not found"},
		{"DELETE", "/t/subscriptions", "", 405, "DELETE is not for"},
		{"POST", "/t", "", 405, "POST is not for"},
		{"GET", "/", "", 400, "no entity&#39;s path"},
		{"GET", "/$Resources/Relays", "", 400, "no entity&#39;s path"},
		{"PUT", "/q/$management", body("Queue", ""), 400, "no entity&#39;s path"},
		{"PUT", "/t/subscriptions/s/x", body("Queue", ""), 400, "no entity&#39;s path"},
		{"GET", "/$Resources/Topics?$top=1001", "", 400, "1 to 1000"},
		{"GET", "/$Resources/Topics?$skip=-1", "", 400, "whole number"},
		{"GET", "/$Resources/Topics?$skip=2147483647", "", 200, "</link></feed>"},

		{"PUT", "/a%3Cb%20&c", body("Queue", "<UserMetadata>&lt;/x&gt;</UserMetadata>"), 201, ">a&lt;b &amp;c</title>"},
		{"GET", "/a%3Cb%20&c", "", 200, "<UserMetadata>&lt;/x&gt;</UserMetadata>"},
		{"PUT", "/bom", "\ufeff<?xml version='1.0' encoding='UTF-8'?>\r\n" + body("Queue", "<Future>1</Future>"), 201, "PT1M"},
		{"PUT", "/nil", body("Queue", `<MaxDeliveryCount i:nil="true"/><LockDuration>PT9S</LockDuration>`), 201, "PT9S"},
		{"PUT", "/deep", body("Queue", nested(maxDepth-3)), 201, "PT1M"},
		{"PUT", "/q", body("Queue", nested(maxDepth-2)), 400, "deeper than 32"},
		{"PUT", "/q", body("Queue", strings.Repeat(" ", maxBody)), 413, "256 KiB"},
		{"PUT", "/q", `<!DOCTYPE entry [<!ENTITY a "b">]>` + body("Queue", ""), 400, "DOCTYPE"},
		{"PUT", "/q", strings.TrimSuffix(body("Queue", ""), "</entry>"), 400, "cannot be read"},
		{"PUT", "/q", "", 400, "cannot be read"},
		{"PUT", "/q", body("Queue", "<MaxDeliveryCount>many</MaxDeliveryCount>"), 400, "many"},
		{"PUT", "/q", body("Queue", "<LockDuration>1m</LockDuration>"), 400, "LockDuration"},
		{"PUT", "/q", body("Queue", "<IsAnonymousAccessible>true</IsAnonymousAccessible>"), 400, "needs a key"},
		{"PUT", "/q", body("Topic", "<FilteringMessagesBeforePublishing>true</FilteringMessagesBeforePublishing>"), 400, "cannot be honoured"},
		{"PUT", "/q", body("Subscription", ""), 400, "does not fit"},
		{"PUT", "/t/subscriptions/q", body("Queue", ""), 400, "does not fit"},
		{"PUT", "/t/subscriptions/s/rules/r", body("Queue", ""), 400, "does not fit"},
		{"GET", "/q", "", 200, "Publicly Listed Services"},

		{"PUT", "/t/subscriptions/s/rules/r", body("Rule", `<Filter i:type="Regex"/>`), 400, "is unknown"},
		{"PUT", "/t/subscriptions/s/rules/r", body("Rule", `<Action i:type="Shell"/>`), 400, "is unknown"},
		{"PUT", "/t/subscriptions/s/rules/r", correlation("int", "2147483648"), 400, "make it a long"},
		{"PUT", "/t/subscriptions/s/rules/r", correlation("guid", "1"), 400, "is unknown"},
		{"PUT", "/t/subscriptions/s/rules/long", correlation("long", "2147483648"), 201, `i:type="d6p1:long"`},
		{"PUT", "/t/subscriptions/s/rules/time", correlation("dateTime", "2030-01-02T03:04:05.5"), 400, "use a SQL filter with a parameter"},
	} {
		if w := call(c.method, c.target, c.body); w.Code != c.status || !strings.Contains(w.Body.String(), c.want) {
			t.Errorf("%s %s %.300s: got %d %s, want %d %s", c.method, c.target, c.body, w.Code, w.Body, c.status, c.want)
		}
	}
}

func TestValuesKeepTheirTypes(t *testing.T) {
	want := map[string]any{
		"string": " <a> ", "empty": "", "bool": true, "int": int64(-7), "long": int64(math.MinInt64), "double": 0.1, "infinite": math.Inf(-1),
		"time": time.Date(2030, 1, 2, 3, 4, 5, 600, time.UTC), "duration": 90 * time.Second,
	}
	text, err := xml.Marshal(listOf(want))
	var list valueList
	if err != nil || xml.Unmarshal(text, &list) != nil {
		t.Fatal(err, string(text))
	}
	got, err := list.values()
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

var seeds = []struct{ target, body string }{
	{"/q", body("Queue", `<LockDuration>PT5S</LockDuration><MaxDeliveryCount>3</MaxDeliveryCount><ForwardTo>sb://h/t</ForwardTo><Status i:nil="true"/><CountDetails><a>1</a></CountDetails>`)},
	{"/q", body("Topic", "<RequiresDuplicateDetection>true</RequiresDuplicateDetection><AuthorizationRules/><CreatedAt>2030-01-01T00:00:00Z</CreatedAt>")},
	{"/t/subscriptions/q", body("Subscription", `<DefaultRuleDescription><Filter i:type="SqlFilter"><SqlExpression>a &gt; 1</SqlExpression></Filter><Name>n</Name></DefaultRuleDescription>`)},
	{"/t/subscriptions/s/rules/q", correlation("double", "1.5")},
	{"/t/subscriptions/s/rules/q", body("Rule", `<Filter i:type="TrueFilter"/><Action i:type="SqlRuleAction"><SqlExpression>SET a = 1</SqlExpression></Action>`)},
}

// checkPut wants any body to be taken or refused, in well-formed XML, and what was taken to be readable.
func checkPut(call func(method, target, body string) *httptest.ResponseRecorder, target, body string) error {
	put := call("PUT", target, body)
	if err := xml.Unmarshal(put.Body.Bytes(), new(struct{})); err != nil || put.Code >= 500 {
		return fmt.Errorf("PUT gave %d %s", put.Code, put.Body)
	}
	_, readErr := readEntry(call("GET", target, "").Body)
	if deleted := call("DELETE", target, ""); (put.Code == http.StatusCreated) != (readErr == nil) || (readErr == nil) != (deleted.Code == http.StatusOK) {
		return fmt.Errorf("PUT gave %d, GET %w, and DELETE %d", put.Code, readErr, deleted.Code)
	}
	return nil
}

func FuzzPut(f *testing.F) {
	for i, seed := range seeds {
		f.Add(uint(i), seed.body)
	}
	f.Fuzz(func(t *testing.T, i uint, body string) {
		if err := checkPut(serve(t), seeds[i%uint(len(seeds))].target, body); err != nil {
			t.Fatal(err)
		}
	})
}

// TestMutatedBodies is FuzzPut with a fixed seed.
func TestMutatedBodies(t *testing.T) {
	call := serve(t)
	pieces := rapid.SampledFrom([]string{"", "<", ">", "</a>", "<a>", "<a/>", ` i:nil="true"`, "&#0;", "&amp;", "<![CDATA[", "]]>", "<!--", "\x00", "\xff", "-", "9999999999", "é", "'"})
	rapid.Check(t, func(t *rapid.T) {
		for _, seed := range seeds {
			for range 10 {
				from := len(seed.body) - rapid.IntRange(0, len(seed.body)).Draw(t, "from the end")
				to := min(from+rapid.IntRange(0, 8).Draw(t, "length"), len(seed.body))
				if err := checkPut(call, seed.target, seed.body[:from]+pieces.Draw(t, "piece")+seed.body[to:]); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
