package iso8601

import (
	"flag"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestFormat(t *testing.T) {
	for want, d := range map[string]time.Duration{
		"PT0S":                          0,
		"PT10S":                         10 * time.Second,
		"PT1M30S":                       90 * time.Second,
		"PT0.000000001S":                1,
		"P14D":                          14 * day,
		"P1DT2H0.5S":                    26*time.Hour + 500*time.Millisecond,
		"-PT5M":                         -5 * time.Minute,
		"-P106751DT23H47M16.854775808S": math.MinInt64,
		"P10675199DT2H48M5.4775807S":    Never,
	} {
		if got := Format(d); got != want {
			t.Errorf("Format(%v) = %q, want %q", d, got, want)
		}
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"PT90M":                        90 * time.Minute,
		"PT010S":                       10 * time.Second,
		"P1Y2M1W":                      (365 + 60 + 7) * day,
		"P0Y0M0DT0H1M0S":               time.Minute,
		"PT1,5H":                       90 * time.Minute,
		"PT0.0000000019S":              1,
		"P106751DT23H47M16.854775806S": Never - 1,
		"P106752D":                     Never,
		"P10675199DT2H48M5.4775807S":   Never,
		"PT99999999999999999999999S":   Never,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", "P", "-P", "PT", "P1DT", "5m", "P5S", "PT1D", "PT1S1M", "PT-1S", "PT1.S", "PT1S\n", "-P106752D",
		"PT" + strings.Repeat("1", maxLength) + "S",
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := time.Duration(rapid.Int64().Draw(t, "d"))
		if got, err := Parse(Format(d)); got != d || err != nil {
			t.Fatalf("%v came back from %q as %v, %v", d, Format(d), got, err)
		}
	})
}
