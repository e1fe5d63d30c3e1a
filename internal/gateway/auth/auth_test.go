package auth_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/mapping"
)

var (
	now      = time.Unix(1_900_000_000, 0)
	later    = now.Add(time.Hour)
	operator = auth.Key{Name: "operator", Rights: auth.Manage, Entities: []string{"*"}, Primary: "operator-primary-for-tests-only-00000000000="}
	billing  = auth.Key{
		Name: "billing", Rights: auth.Send | auth.Listen, Entities: []string{"orders", "events/Subscriptions/audit"},
		Primary: "billing-primary-for-tests-only-000000000000=", Secondary: "billing-secondary-for-tests-only-0000000000=",
	}
	reader = auth.NewKey("reader", auth.Listen, "events")
)

// Properties repeat from run to run unless -rapid.seed is given.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func keyring(t *testing.T) *auth.Keyring {
	t.Helper()
	r, err := auth.NewKeyring(operator, billing, reader)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func claim(t *testing.T, r *auth.Keyring, key auth.Key, resource string, expires time.Time) auth.Claim {
	t.Helper()
	c, err := r.Verify(auth.Sign(key.Name, key.Primary, resource, expires), now)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func queue(name string) auth.Target { return auth.Target{Path: name, Entity: mapping.QueueRef(name)} }

func subscription(topic, name string) auth.Target {
	return auth.Target{Path: topic + "/Subscriptions/" + name, Entity: mapping.SubscriptionRef(topic, name)}
}

// expect wants no error for "", and else one with that text. No error may hold a secret.
func expect(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "tests-only") {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestVerify(t *testing.T) {
	const fromPython = "SharedAccessSignature sr=sb%3A%2F%2Flocalhost%3A5672%2Forders&sig=2AKhzvZBPnGDPaimMmWhgeynnl4sX%2F7I2BTgZa8q3E8%3D&se=2000000000&skn=billing"
	r := keyring(t)
	for name, c := range map[string]struct{ token, want string }{
		"made by Python's hmac": {fromPython, ""},
		"as a bearer token":     {"Bearer " + fromPython, ""},
		"secondary":             {auth.Sign("billing", billing.Secondary, "sb://h", later), ""},
		"name in another case":  {auth.Sign("Billing", billing.Primary, "sb://h", later), ""},
		"another key's secret":  {auth.Sign("billing", operator.Primary, "sb://h", later), "name or the key is wrong"},
		"absent secondary":      {auth.Sign("operator", "", "sb://h", later), "name or the key is wrong"},
		"unknown name":          {auth.Sign("nobody", billing.Primary, "sb://h", later), "name or the key is wrong"},
		"path changed":          {strings.Replace(fromPython, "orders", "", 1), "name or the key is wrong"},
		"expiry changed":        {strings.Replace(fromPython, "se=2", "se=3", 1), "name or the key is wrong"},
		"expired":               {auth.Sign("billing", billing.Primary, "sb://h", now), "expired at 2030-03-17T17:46:40Z"},
		"none":                  {"", "there is no token"},
		"Entra":                 {"Bearer eyJhbGciOiJub25lIn0.e30.", "connect with a connection string"},
		"second resource":       {fromPython + "&sr=h", "a field twice"},
		"no name":               {strings.TrimSuffix(fromPython, "billing"), "has no skn"},
		"bad escape":            {fromPython + "%", "not URL-escaped"},
		"bad signature":         {strings.Replace(fromPython, "sig=", "sig=!", 1), "not base64"},
		"bad expiry":            {strings.Replace(fromPython, "se=", "se=x", 1), "Unix seconds"},
		"too long":              {fromPython + strings.Repeat("g", auth.MaxToken), "over 4096 bytes"},
	} {
		got, err := r.Verify(c.token, now)
		expect(t, name, err, c.want)
		if allowed := got.Check(auth.Send, queue("orders"), now) == nil; allowed != (c.want == "") {
			t.Errorf("%s: allowed is %v", name, allowed)
		}
	}
}

func TestLogin(t *testing.T) {
	r := keyring(t)
	for _, secret := range []string{billing.Primary, billing.Secondary} {
		c, err := r.Login("billing", secret)
		expect(t, "login", err, "")
		expect(t, "in a century", c.Check(auth.Send, queue("orders"), now.AddDate(100, 0, 0)), "")
		expect(t, "out of scope", c.Check(auth.Send, queue("other"), now), "is not for")
	}
	for _, c := range [][2]string{{"billing", operator.Primary}, {"operator", ""}, {"", ""}, {"nobody", billing.Primary}} {
		_, err := r.Login(c[0], c[1])
		expect(t, c[0], err, "name or the key is wrong")
	}
}

func TestCheck(t *testing.T) {
	r := keyring(t)
	management := auth.Target{Path: "orders/$management", Entity: mapping.QueueRef("orders")}
	for name, c := range map[string]struct {
		key      auth.Key
		resource string
		need     auth.Right
		target   auth.Target
		want     string
	}{
		"Manage includes Send":       {operator, "sb://h/", auth.Send, queue("q"), ""},
		"the namespace":              {operator, "https://h/$resources/queues?$skip=0", auth.Manage, auth.Target{Path: "$Resources/Queues"}, ""},
		"no scheme":                  {operator, "h:5672/q", auth.Send, queue("q"), ""},
		"no scheme, another queue":   {operator, "h:5672/q", auth.Send, queue("r"), `the token is for "q"`},
		"lowered by the SDK":         {operator, "amqp://h/orders", auth.Send, queue("Orders"), ""},
		"an escaped URL":             {operator, "https://h/a%20b?api-version=1", auth.Manage, queue("a b"), ""},
		"a name with a percent sign": {operator, "sb://h/100%", auth.Send, queue("100%"), ""},
		"half a segment":             {operator, "sb://h/order", auth.Send, queue("orders"), "the token is for"},
		"under the path":             {billing, "sb://h/orders", auth.Listen, management, ""},
		"above the path":             {billing, "sb://h/orders/$deadletterqueue", auth.Listen, queue("orders"), "the token is for"},
		"no right":                   {reader, "sb://h", auth.Send, queue("events"), "lacks the right Send"},
		"either right":               {reader, "sb://h", auth.Send | auth.Listen, queue("events"), ""},
		"Send and Listen, no Manage": {billing, "sb://h", auth.Manage, queue("orders"), "lacks the right Manage"},
		"a topic's subscription":     {reader, "sb://h", auth.Listen, subscription("events", "any"), ""},
		"another topic's":            {reader, "sb://h", auth.Listen, subscription("other", "events"), "is not for"},
		"its subscription":           {billing, "sb://h", auth.Listen, subscription("events", "audit"), ""},
		"a sibling":                  {billing, "sb://h", auth.Listen, subscription("events", "other"), "is not for"},
		"its subscription's topic":   {billing, "sb://h", auth.Send, queue("events"), "is not for"},
		"scope in another case":      {billing, "sb://h", auth.Send, queue("Orders"), "is not for"},
		"a longer name":              {billing, "sb://h", auth.Send, queue("orders/eu"), "is not for"},
		"the namespace, with scope":  {billing, "sb://h", auth.Send, auth.Target{}, "is not for"},
	} {
		expect(t, name, claim(t, r, c.key, c.resource, later).Check(c.need, c.target, now), c.want)
	}
}

func TestClaims(t *testing.T) {
	r := keyring(t)
	var claims auth.Claims
	_, err := claims.Check(auth.Send, queue("orders"), now)
	expect(t, "empty", err, "has no token for")
	for _, expires := range []time.Time{now.Add(time.Minute), later, now.Add(time.Second)} {
		expect(t, "add", claims.Add(claim(t, r, billing, "sb://h/orders", expires), now), "")
	}
	expect(t, "add", claims.Add(claim(t, r, reader, "sb://h/events", later), now), "")
	if until, err := claims.Check(auth.Send, queue("orders"), now); err != nil || !until.Equal(later) {
		t.Errorf("got %v, %v, want the latest expiry", until, err)
	}
	_, err = claims.Check(auth.Send, queue("events"), now)
	expect(t, "one key's right over another's entity", err, "lacks the right")
	_, err = claims.Check(auth.Send, queue("orders"), later)
	expect(t, "expired", err, "expired")
	if !claims.Valid(now) || claims.Valid(later) {
		t.Error("Valid does not follow the expiry")
	}
}

func TestClaimsAreBounded(t *testing.T) {
	r := keyring(t)
	var claims auth.Claims
	for i := range auth.MaxClaims {
		expect(t, "add", claims.Add(claim(t, r, operator, fmt.Sprint("sb://h/", i), later), now), "")
	}
	extra := claim(t, r, operator, "sb://h/extra", later.Add(time.Hour))
	expect(t, "one more", claims.Add(extra, now), "the limit")
	expect(t, "a renewal", claims.Add(claim(t, r, operator, "sb://h/0", later), now), "")
	expect(t, "once the others expire", claims.Add(extra, later), "")
}

func TestRotationKeepsOnlyTheLastSecret(t *testing.T) {
	rotated := billing.Rotated()
	r, err := auth.NewKeyring(rotated)
	expect(t, "keyring", err, "")
	for secret, want := range map[string]string{rotated.Primary: "", billing.Primary: "", billing.Secondary: "wrong"} {
		_, err := r.Login("billing", secret)
		expect(t, "login", err, want)
	}
}

func sample(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/version1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestFileOfVersion1(t *testing.T) {
	f, err := auth.ParseFile(sample(t))
	expect(t, "parse", err, "")
	if diff := cmp.Diff([]auth.Key{operator, billing}, f.Keys); diff != "" {
		t.Error(diff)
	}
	unquote := strings.NewReplacer(`"`, "")
	written, err := f.Marshal()
	expect(t, "marshal", err, "")
	if diff := cmp.Diff(unquote.Replace(sample(t)), unquote.Replace(string(written))); diff != "" {
		t.Error(diff)
	}
}

func TestNamesThatLookLikeNumbers(t *testing.T) {
	f, err := auth.ParseFile(strings.Replace(sample(t), `"*"`, "007, 1.50, 0x10, True", 1))
	expect(t, "parse", err, "")
	if diff := cmp.Diff([]string{"007", "1.50", "0x10", "True"}, f.Keys[0].Entities); diff != "" {
		t.Error(diff)
	}
}

func TestBadFiles(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{sample(t), "", "there are no keys"},
		{"version: 1", "version: 2", "its version is 2"},
		{"primaryKey: operator", "primarykey: operator", "line 7: this field is unknown"},
		{"primaryKey: operator", "primaryKey:operator", "line 7"},
		{"[Manage]", "Manage", "line 5: this value is of the wrong kind"},
		{"[Manage]", "[Admin]", "key number 1: a right is unknown"},
		{"[Manage]", "[]", "has no rights"},
		{` ["*"]`, "", "has no entities"},
		{`"*"`, "orders*", "is no name"},
		{"name: operator", "name: BILLING", "another key has that name"},
		{"name: operator", "name: a;b", "key number 1: a key's name"},
		{"name: operator", "name: a\n    name: b", "there twice"},
		{"-00000000000=", "", "has 31 characters"},
		{"billing-secondary", "billing secondary", "its secondaryKey has a space"},
		{"  # The billing service.", "---\nkeys:", "second document"},
		{"[Manage]", strings.Repeat("[", 10_000), "brackets"},
	} {
		f, err := auth.ParseFile(strings.Replace(sample(t), c.old, c.new, 1))
		if err == nil {
			_, err = auth.NewKeyring(f.Keys...)
		}
		expect(t, fmt.Sprintf("%.40q", c.new), err, c.want)
	}
}

func TestNamesSurviveTheFile(t *testing.T) {
	text := rapid.OneOf(rapid.StringMatching(`[ -~]{1,8}`), rapid.SampledFrom([]string{"007", "1e3", "null", "true", "~", "0x10", "a, b"}))
	rapid.Check(t, func(t *rapid.T) {
		keys := []auth.Key{{Name: text.Draw(t, "name"), Rights: auth.Send, Entities: []string{text.Draw(t, "entity")}, Primary: text.Draw(t, "secret")}}
		written, err := auth.File{Keys: keys}.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		f, err := auth.ParseFile(string(written))
		if diff := cmp.Diff(keys, f.Keys); err != nil || diff != "" {
			t.Fatalf("%v\n%s\n%s", err, diff, written)
		}
	})
}
