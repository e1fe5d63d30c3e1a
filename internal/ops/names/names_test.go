package names

import (
	"slices"
	"testing"

	"github.com/relbus/relbus/mapping"
)

func TestNamePatterns(t *testing.T) {
	for _, test := range []struct{ pattern, matches, misses string }{
		{"a*", "a/b", "ba"}, {"a?", "aé", "a"}, {"a.[b]", "a.[b]", "axb"}, {`a\*`, "a*", "ab"}, {`a\`, `a\`, "a"},
	} {
		if p := ParsePattern(test.pattern); !p.Matches(test.matches) || p.Matches(test.misses) {
			t.Errorf("%q should match %q and not %q", test.pattern, test.matches, test.misses)
		}
	}
}

func TestReadings(t *testing.T) {
	queue, topic, subscription := mapping.QueueRef, mapping.TopicRef, mapping.SubscriptionRef
	for arg, want := range map[string][]mapping.Ref{
		"a/b/c":   {queue("a/b/c"), topic("a/b/c"), subscription("a", "b/c"), subscription("a/b", "c")},
		"topic:a": {topic("a"), queue("topic:a"), topic("topic:a")},
		"other:a": {queue("other:a"), topic("other:a")},
	} {
		if got := Readings(arg); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", arg, got, want)
		}
	}
}
