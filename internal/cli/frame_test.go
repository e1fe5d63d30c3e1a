package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/endpoint"
)

func TestNoArgumentSteersTheTerminal(t *testing.T) {
	const hostile = "é\x1b[2J\r\n\x7f\u009b\u202e\xff"
	const want = `é\x1b[2J\r\n\x7f\u009b\u202e\xff`
	for _, arg := range []any{hostile, []byte(hostile), errors.New(hostile), struct{ s string }{hostile}} {
		if got := sprintf("%s", arg); strings.Trim(string(got), "{}") != want {
			t.Errorf("%T: got %q", arg, got)
		}
	}
	data, err := json.Marshal("é\x1b\x7f\u009b\u202e")
	if got := string(cleanJSON(data)); err != nil || got != `"é\u001b\u007f\u009b\u202e"` {
		t.Errorf("got %s and error %v", got, err)
	}
}

func TestTableAlignsWideAndColouredText(t *testing.T) {
	var text strings.Builder
	out := &output{w: &text, colour: true}
	tab := newTable()
	tab.add("日本語", 1, shorten("abcdef", 4))
	tab.add(out.paint(red, "a"), 100, shorten("abcd", 4))
	tab.print(out)
	if want := "日本語    1  abc…\n\x1b[31ma\x1b[0m       100  abcd\n"; text.String() != want {
		t.Errorf("got %q, want %q", &text, want)
	}
}

func TestResponseFile(t *testing.T) {
	const password = `p#a=s\s @/:%+?`
	connectionString, err := parseResponse("### SERVERFQDN=old\n ServerFqdn = Bus.example \nSERVICENAMESPACE=\nTLSENABLED=1\nSHAREDACCESSKEY=" + password)
	e, parseErr := endpoint.Parse(connectionString)
	if err := errors.Join(err, parseErr); err != nil || e.String() != "amqps://Relativity@bus.example:5671/Relativity" || e.Password != password {
		t.Errorf("got %v, password %q and error %v", e, e.Password, err)
	}
	for text, want := range map[string]string{
		"SQLPASSWORD=s3cret":                           "SHAREDACCESSKEY",
		"SHAREDACCESSKEY=s3cret\nSHAREDACCESSKEY=x":    "line 2",
		"SHAREDACCESSKEY=x\nTLSENABLED=s3cret":         "TLSENABLED",
		"SHAREDACCESSKEY=x\nSERVERFQDN=a?s3cret=1":     "SERVERFQDN",
		"SHAREDACCESSKEY=x\nSERVICEBUSPROVIDER=s3cret": "not RabbitMQ",
	} {
		if _, err := parseResponse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got error %v, want %q and no value", text, err, want)
		}
	}
}

func TestNamePatterns(t *testing.T) {
	for _, test := range []struct{ pattern, matches, misses string }{
		{"a*", "a/b", "ba"}, {"a?", "aé", "a"}, {"a.[b]", "a.[b]", "axb"}, {`a\*`, "a*", "ab"}, {`a\`, `a\`, "a"},
	} {
		if p := parsePattern(test.pattern); !p.MatchString(test.matches) || p.MatchString(test.misses) {
			t.Errorf("%q should match %q and not %q", test.pattern, test.matches, test.misses)
		}
	}
}

func TestSpans(t *testing.T) {
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "1.5d": 36 * time.Hour, "7": 0, "0s": 0, "-1d": 0, "NaNd": 0, "1e9d": 0} {
		if got, err := parseSpan(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v and error %v, want %v", text, got, err, want)
		}
	}
}
