package receive

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestALockHoldsUntilItsEnd(t *testing.T) {
	table, m := newLockTable(7), &unackedMessage{}
	timed, endless := table.lock(m, epoch), table.lock(&unackedMessage{}, time.Time{})
	forged := timed
	forged[15]++
	for name, c := range map[string]struct {
		token Token
		at    time.Time
		want  bool
	}{
		"before its end":  {timed, epoch.Add(-1), true},
		"at its end":      {timed, epoch, false},
		"with no end":     {endless, epoch.AddDate(100, 0, 0), true},
		"by a near token": {forged, epoch.Add(-1), false},
	} {
		if got := table.find(c.token, c.at) != nil; got != c.want || tableOf(c.token) != 7 {
			t.Errorf("%s: found: %v, in table %d", name, got, tableOf(c.token))
		}
	}
}

func TestTokensDoNotFollowFromOneAnother(t *testing.T) {
	const tokens = 4096
	var ones [96]int
	seen := map[Token]bool{}
	for range tokens / 2 { // The first two of each table, all of one id.
		table := newLockTable(1)
		for range 2 {
			token := table.lock(&unackedMessage{}, epoch)
			seen[token] = true
			for bit := range ones {
				ones[bit] += int(token[4+bit/8] >> (bit % 8) & 1)
			}
		}
	}
	// These bounds are 16 standard deviations from the mean.
	if low, high := slices.Min(ones[:]), slices.Max(ones[:]); len(seen) != tokens || low < tokens*3/8 || high > tokens*5/8 {
		t.Errorf("%d of %d tokens differ, and a bit is set in %d to %d", len(seen), tokens, low, high)
	}
}

func TestEachLockEndsOnceAndOnTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table, now := newLockTable(1), epoch
		var tokens []Token
		ends := map[Token]time.Time{}
		t.Repeat(map[string]func(*rapid.T){
			"lock": func(t *rapid.T) {
				until := now.Add(time.Duration(rapid.IntRange(1, 5).Draw(t, "duration")))
				token := table.lock(&unackedMessage{}, until)
				tokens, ends[token] = append(tokens, token), until
			},
			"settle": func(t *rapid.T) {
				if len(tokens) == 0 {
					t.Skip("nothing was locked")
				}
				token := tokens[rapid.IntRange(0, len(tokens)-1).Draw(t, "lock")]
				if _, holds := ends[token]; holds != (table.find(token, now) != nil) {
					t.Fatalf("the lock holds: %v, but find says otherwise", holds)
				}
				table.remove(token)
				delete(ends, token)
			},
			"wait": func(t *rapid.T) {
				now = now.Add(time.Duration(rapid.IntRange(0, 3).Draw(t, "time")))
				before := len(ends)
				maps.DeleteFunc(ends, func(_ Token, until time.Time) bool { return !until.After(now) })
				if expired := table.removeExpired(now); len(expired) != before-len(ends) {
					t.Fatalf("%d locks expired, want %d", len(expired), before-len(ends))
				}
			},
			"": func(t *rapid.T) {
				var want time.Time
				if len(ends) > 0 {
					want = slices.MinFunc(slices.Collect(maps.Values(ends)), time.Time.Compare)
				}
				if got := table.nextExpiry(); !got.Equal(want) {
					t.Fatalf("the next lock ends at %v, want %v", got, want)
				}
			},
		})
	})
}
