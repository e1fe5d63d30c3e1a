package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// The events of sessions have the session's id as their Name, and the message's number within it, from 0, as N.
const (
	eventChatSent chaosKind = "sent to a session"
	// eventChatSeen is for a message that was handed out, and eventChatDone for one whose state has been set and that is about to be completed.
	eventChatSeen chaosKind = "seen in a session"
	eventChatDone chaosKind = "done in a session"
)

// chatTurn is the handling of a message. Its write of the state succeeded, which proves that Owner held the session from Since to WroteAt.
type chatTurn struct {
	Owner                  string
	Since, ReadAt, WroteAt time.Time
	// Read is the state that it found, or -1 for none.
	Read int64
}

type sessionAudit struct {
	sessions, confirmed, lost, duplicates int
	findings                              []string
}

// auditSessions goes by the clock that the children share, since their events reach the ledger in any order.
func auditSessions(bySession map[string][]chaosEvent) (audit sessionAudit) {
	for _, id := range slices.Sorted(maps.Keys(bySession)) {
		find := func(format string, args ...any) {
			audit.findings = append(audit.findings, fmt.Sprintf("session %q: ", id)+fmt.Sprintf(format, args...))
		}
		var (
			sent, highest = int64(0), int64(-1)
			done          = map[int64]int{}
			turns         []chaosEvent
		)
		for _, e := range slices.SortedStableFunc(slices.Values(bySession[id]), func(a, b chaosEvent) int { return a.At.Compare(b.At) }) {
			switch e.Kind {
			case eventChatSent:
				sent = max(sent, e.N+e.Count)
			case eventChatSeen:
				if e.N > highest+1 {
					find("out of order: message %d was handed out when the highest done was %d", e.N, highest)
				}
			default:
				done[e.N]++
				highest, turns = max(highest, e.N), append(turns, e)
			}
		}
		auditTurns(turns, find)
		audit.sessions++
		audit.confirmed += int(sent)
		for n := range sent {
			if audit.duplicates += max(done[n]-1, 0); done[n] == 0 {
				audit.lost++
				find("lost: message %d", n)
			}
		}
	}
	return audit
}

// auditTurns takes them in the order of their ends, and holds each to a few before it.
func auditTurns(turns []chaosEvent, find func(format string, args ...any)) {
	for i, later := range turns {
		for _, earlier := range turns[max(i-20, 0):i] {
			a, b := earlier.Turn, later.Turn
			if a.Owner != b.Owner && a.Since.Before(b.WroteAt) && b.Since.Before(a.WroteAt) {
				find("two owners: %s and %s, at message %d", a.Owner, b.Owner, later.N)
			}
			if wrote := max(earlier.N, a.Read); earlier.At.Before(b.ReadAt) && b.Read < wrote {
				find("stale state: %d was read after %d had been written", b.Read, wrote)
			}
		}
	}
}

func TestTheSessionAuditFindsEachKindOfFault(t *testing.T) {
	t.Parallel()
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	// handled is a turn from a second to three seconds later, by an owner who has held the session since a time.
	handled := func(n int64, owner string, since, from int, read int64) []chaosEvent {
		return []chaosEvent{
			{Kind: eventChatSeen, N: n, At: at(from)},
			{Kind: eventChatDone, N: n, At: at(from + 3), Turn: chatTurn{owner, at(since), at(from + 1), at(from + 2), read}},
		}
	}
	first := append(handled(0, "a", 0, 10, -1), chaosEvent{Kind: eventChatSent, Count: 2})
	for want, rest := range map[string][]chaosEvent{
		"":             slices.Concat(handled(0, "b", 15, 20, 0), handled(1, "b", 15, 30, 0)),
		"lost":         nil,
		"two owners":   handled(1, "b", 11, 20, 0),
		"stale state":  handled(1, "b", 15, 20, -1),
		"out of order": append(handled(1, "a", 0, 20, 0), chaosEvent{Kind: eventChatSeen, N: 1, At: at(11)}),
	} {
		findings := auditSessions(map[string][]chaosEvent{"s": slices.Concat(first, rest)}).findings
		if len(findings) != min(len(want), 1) || !strings.Contains(strings.Join(findings, ""), want) {
			t.Errorf("got %q, want one finding with %q", findings, want)
		}
	}
}
