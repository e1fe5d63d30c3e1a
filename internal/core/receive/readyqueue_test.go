package receive

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestWhatMayGoOut(t *testing.T) {
	// A letter is a key, "-" is no key, and upper case or "!" is delayed.
	for name, c := range map[string]struct {
		messages string
		isStrict bool
		n        int
		want     []uint64
	}{
		"in order, up to n":                  {"----", false, 3, []uint64{1, 2, 3}},
		"past one that is delayed":           {"-!--", false, 9, []uint64{1, 3, 4}},
		"but not in a session":               {"-!--", true, 9, []uint64{1}},
		"one of each key":                    {"abab-", false, 9, []uint64{1, 2, 5}},
		"none that is behind a delayed twin": {"Aab", false, 9, []uint64{3}},
	} {
		q := readyQueue{isStrict: c.isStrict}
		for _, letter := range strings.Split(c.messages, "") {
			m := &unackedMessage{key: strings.Trim(strings.ToLower(letter), "-!")}
			if letter == "!" || letter != strings.ToLower(letter) {
				m.notBefore = epoch.Add(1)
			}
			q.push(m)
		}
		var got []uint64
		for _, m := range q.take(nil, c.n, epoch) {
			got = append(got, m.rank)
		}
		if !slices.Equal(got, c.want) || q.out != len(got) || q.len() != len(c.messages)-len(got) {
			t.Errorf("%s: took %v, want %v; %d are out and %d ready", name, got, c.want, q.out, q.len())
		}
	}
}

func TestNothingIsLostAndEachKeyStaysInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			q   readyQueue
			now = epoch
			// unsettled is in the order of arrival.
			unsettled, out []*unackedMessage
		)
		endDelivery := func(t *rapid.T) *unackedMessage {
			if len(out) == 0 {
				t.Skip("nothing is out")
			}
			i := rapid.IntRange(0, len(out)-1).Draw(t, "message")
			m := out[i]
			out = slices.Delete(out, i, i+1)
			q.done(m)
			return m
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				m := &unackedMessage{key: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "key")}
				unsettled = append(unsettled, m)
				q.push(m)
			},
			"take": func(t *rapid.T) {
				n := rapid.IntRange(1, 3).Draw(t, "n")
				var want []*unackedMessage
				met := map[string]bool{}
				for _, m := range unsettled {
					if len(want) < n && !slices.Contains(out, m) && !m.isDelayed(now) && (m.key == "" || !met[m.key]) {
						want = append(want, m)
					}
					met[m.key] = true
				}
				if got := q.take(nil, n, now); !slices.Equal(got, want) {
					t.Fatalf("took %v, want %v", got, want)
				}
				out = append(out, want...)
			},
			"complete": func(t *rapid.T) {
				m := endDelivery(t)
				unsettled = slices.DeleteFunc(unsettled, func(other *unackedMessage) bool { return other == m })
			},
			"abandon": func(t *rapid.T) {
				m := endDelivery(t)
				m.notBefore = now.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "delay")))
				q.reinsert(m)
			},
			"wait": func(*rapid.T) { now = now.Add(1) },
			"": func(t *rapid.T) {
				if q.out != len(out) || q.len()+q.out != len(unsettled) {
					t.Fatalf("%d are out and %d ready, want %d out of %d", q.out, q.len(), len(out), len(unsettled))
				}
			},
		})
	})
}
