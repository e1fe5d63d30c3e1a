package integration_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"sync"
	"sync/atomic"
	"time"
)

// chaosLedger is what the clients have told. It lives in the test's process, which no fault touches.
type chaosLedger struct {
	// blocked counts the calls that an alarm held up until their deadline, and holds the sender's pauses.
	blocked, holds atomic.Int64

	mu       sync.Mutex
	accounts map[string]*chaosAccount
	// confirmed counts messages, whatever the number of their subscriptions.
	confirmed int
	features  map[chaosFeature]int
	// chats has the events of each session.
	chats map[string][]chaosEvent
	// fault is the latest.
	fault string
	// calmSince is when the last fault that could touch the sender ended. It is zero during one.
	calmSince time.Time
	// deleted has when each inbox was last deleted by a fault.
	deleted map[string]time.Time
	// overruns has each call's longest time past its deadline.
	overruns map[string]time.Duration
	// errors counts, by text, the calls that failed before their deadline.
	errors   map[string]int
	failures []string
}

// chaosAccount is the part of the ledger for one inbox.
type chaosAccount struct {
	chaosInbox
	// entries is by message number, and deferrals by sequence number.
	entries   map[int64]*chaosEntry
	deferrals map[int64]*chaosDeferral
	// highestOwed and highestDone show whether messages flow.
	highestOwed, highestDone int64
}

// chaosEntry is the story of one message in one inbox.
type chaosEntry struct {
	isOwed, isCancelled bool
	// isDeduplicated says that its id was sent again with no fault about, so that the repeat must not show.
	isDeduplicated bool
	// wasSeen says that it was handed out or lay in a DLQ, and wasRepeatSeen the same of its repeat.
	wasSeen, wasRepeatSeen bool
	done                   int
	// last is the latest event, and lastFault the latest fault by then: the trace of a lost message.
	last      chaosKind
	lastFault string
	// isGivenUp says that a wait for it has run out. It is still owed, but not waited for again.
	isGivenUp bool
}

// chaosDeferral is entered before the call, so that its number is known whatever the result.
type chaosDeferral struct {
	entry                  *chaosEntry
	at                     time.Time
	isConfirmed, isFetched bool
}

func newChaosLedger() *chaosLedger {
	return &chaosLedger{
		accounts: map[string]*chaosAccount{}, features: map[chaosFeature]int{}, fault: "the start", calmSince: time.Now(),
		deleted: map[string]time.Time{}, overruns: map[string]time.Duration{}, errors: map[string]int{}, chats: map[string][]chaosEvent{},
	}
}

func (l *chaosLedger) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *chaosLedger) open(inbox chaosInbox) {
	l.update(func() {
		l.accounts[inbox.name()] = &chaosAccount{chaosInbox: inbox, entries: map[int64]*chaosEntry{}, deferrals: map[int64]*chaosDeferral{}}
	})
}

// hear takes a child's line, and returns the answer if it asks for one.
func (l *chaosLedger) hear(line string) (answer []byte) {
	var e chaosEvent
	switch {
	case json.Unmarshal([]byte(line), &e) != nil:
		l.update(func() { l.failures = append(l.failures, line) })
	case e.Kind == eventAsking:
		answer, _ = json.Marshal(l.toFetch()) // Numbers can be encoded.
	default:
		l.enter(e)
	}
	return answer
}

// longNumbers would make each error's text a kind of its own.
var longNumbers = regexp.MustCompile(`\d{4,}`)

func (l *chaosLedger) enter(e chaosEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e.Kind {
	case eventConfirmed, eventScheduled:
		l.confirmed += int(e.Count)
		for n := e.N; n < e.N+e.Count; n++ {
			l.eachCopy(e.Name, n, func(a *chaosAccount, entry *chaosEntry) {
				entry.isOwed, a.highestOwed = true, max(a.highestOwed, n)
				if entry.last != "" { // A consumer was heard before the sender.
					return
				}
				if entry.last, entry.lastFault = e.Kind, l.fault; isScheduledNumber(n) {
					entry.last = eventScheduled
				}
			})
		}
	case eventCancelled:
		l.features[featureCancelled]++
		l.eachCopy(e.Name, e.N, func(_ *chaosAccount, entry *chaosEntry) { entry.isCancelled = true })
	case eventRepeated:
		// A fault can keep a sender from recording an id, and then the repeat rightly passes.
		if !l.calmSince.IsZero() && e.At.After(l.calmSince) {
			l.features[featureDeduplicated]++
			l.eachCopy(e.Name, e.N, func(_ *chaosAccount, entry *chaosEntry) { entry.isDeduplicated = true })
		}
	case eventDone, eventRetrying, eventAbandoning, eventDeadLettering, eventDeferring, eventDeferred:
		l.enterOutcome(l.accounts[e.Name], e)
	case eventFetched:
		l.accounts[e.Name].deferrals[e.Sequence].isFetched = true
		l.features[featureDeferred]++
	case eventRedriven:
		l.features[featureRedriven] += int(e.Count)
	case eventAnswered:
		l.features[featureAnswered]++
	case eventChatSent, eventChatSeen, eventChatDone:
		if l.chats[e.Name] = append(l.chats[e.Name], e); e.Kind == eventChatDone {
			l.features[featureSessions]++
		}
	case eventMissing:
		if time.Since(l.deleted[e.Name]) > time.Minute {
			l.failures = append(l.failures, fmt.Sprintf("%s: its processor stopped after %s: %s", e.Name, l.fault, e.Text))
		}
	case eventHolding:
		l.holds.Add(1)
	case eventBlocked:
		l.blocked.Add(1)
	case eventOverran:
		l.overruns[e.Name] = max(l.overruns[e.Name], e.Over)
	case eventError:
		l.errors[e.Name+": "+longNumbers.ReplaceAllString(e.Text, "#")]++
	}
}

// eachCopy visits the entries of a target's message, in the inboxes that select it.
func (l *chaosLedger) eachCopy(target string, n int64, visit func(*chaosAccount, *chaosEntry)) {
	for _, a := range l.accounts {
		if a.takes(n) && a.target() == target {
			visit(a, a.entry(n))
		}
	}
}

func (a *chaosAccount) entry(n int64) *chaosEntry {
	if a.entries[n] == nil {
		a.entries[n] = &chaosEntry{}
	}
	return a.entries[n]
}

// see notes a message that was handed out, or found in a DLQ.
func (a *chaosAccount) see(e chaosEvent) *chaosEntry {
	entry := a.entry(e.N)
	entry.wasSeen, entry.wasRepeatSeen = true, entry.wasRepeatSeen || e.IsRepeat
	return entry
}

func (l *chaosLedger) enterOutcome(a *chaosAccount, e chaosEvent) {
	entry := a.see(e)
	if e.At.Before(e.Due) {
		l.failures = append(l.failures, fmt.Sprintf("%s: message %d came %v before it was due", e.Name, e.N, e.Due.Sub(e.At)))
	}
	switch e.Kind {
	case eventDone:
		entry.done++
		a.highestDone = max(a.highestDone, e.N)
		l.features[a.feature]++
		if !e.Due.IsZero() {
			l.features[featureScheduled]++
		}
		// In a partition a retry waits in the client, so it shows nothing about the delay queues.
		if entry.last == eventRetrying && a.settings().Partitions == 0 {
			l.features[featureRetried]++
		}
	case eventDeferring:
		if a.deferrals[e.Sequence] == nil {
			a.deferrals[e.Sequence] = &chaosDeferral{entry: entry, at: time.Now()}
		}
	case eventDeferred:
		a.deferrals[e.Sequence].isConfirmed = true
	}
	entry.last, entry.lastFault = e.Kind, l.fault
}

// toFetch lists, by inbox, some sequence numbers under which a message is
// deferred or may be. A deferral whose result is unknown is tried until its
// message is done, by whichever way it comes.
func (l *chaosLedger) toFetch() map[string][]int64 {
	// Deferred messages lie for a while, so that faults meet some.
	const age, most = time.Second, 20
	l.mu.Lock()
	defer l.mu.Unlock()
	wanted := map[string][]int64{}
	for name, a := range l.accounts {
		for sequence, d := range a.deferrals {
			if (d.entry.done == 0 || d.isConfirmed && !d.isFetched) && time.Since(d.at) > age && len(wanted[name]) < most {
				wanted[name] = append(wanted[name], sequence)
			}
		}
	}
	return wanted
}

func (l *chaosLedger) sent() (n int) {
	l.update(func() { n = l.confirmed })
	return n
}

func (l *chaosLedger) featureCounts() (counts map[chaosFeature]int) {
	l.update(func() { counts = maps.Clone(l.features) })
	return counts
}

// chaosPosition is how far sending and handling have got in an inbox.
type chaosPosition struct{ owed, done int64 }

func (l *chaosLedger) position(inbox chaosInbox) (p chaosPosition) {
	l.update(func() {
		a := l.accounts[inbox.name()]
		p = chaosPosition{a.highestOwed, a.highestDone}
	})
	return p
}
