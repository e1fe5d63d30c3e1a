package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/deadletter"
)

// chaosAudit counts a message once for each inbox that it is owed to.
type chaosAudit struct {
	owed, completed, dead, duplicates int
	// repeats counts the ids that were sent twice around a fault, and delivered twice.
	repeats int
	// lost has what is owed and nowhere to be found, and strays what showed where it must not.
	lost, strays chaosFindings
	// awaited has the entries of those lost that no wait has given up on.
	awaited []*chaosEntry
}

// chaosFindings has messages, by number, under what is wrong with them, which starts with their inbox.
type chaosFindings map[string]map[int64]*chaosEntry

func (f chaosFindings) add(inbox, wrong string, n int64, entry *chaosEntry) {
	what := inbox + ": " + wrong
	if f[what] == nil {
		f[what] = map[int64]*chaosEntry{}
	}
	f[what][n] = entry
}

func (f chaosFindings) count() (n int) {
	for _, numbers := range f {
		n += len(numbers)
	}
	return n
}

func (f chaosFindings) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(f)) {
		numbers := slices.Sorted(maps.Keys(f[what]))
		fmt.Fprintf(&text, "\n%s: %d from %s on, starting with %v",
			what, len(numbers), f[what][numbers[0]].lastFault, numbers[:min(len(numbers), 8)])
	}
	return text.String()
}

// audit takes the messages that lie in DLQs. With none, a message counts as lost until it is done.
func (l *chaosLedger) audit(deadLetters []chaosEvent) chaosAudit {
	l.mu.Lock()
	defer l.mu.Unlock()
	dead := map[*chaosEntry]int{}
	for _, e := range deadLetters {
		dead[l.accounts[e.Name].see(e)]++
	}
	result := chaosAudit{lost: chaosFindings{}, strays: chaosFindings{}}
	for name, a := range l.accounts {
		// A confirmed deferral must be fetched by its number, even if a duplicate of its message is done.
		unfetched := map[*chaosEntry]bool{}
		for _, d := range a.deferrals {
			if d.isConfirmed && !d.isFetched {
				unfetched[d.entry] = true
			}
		}
		for n, entry := range a.entries {
			switch {
			case entry.wasSeen && (n < 0 || !a.takes(n)):
				result.strays.add(name, "past its filter", n, entry)
			case entry.wasSeen && entry.isCancelled:
				result.strays.add(name, "delivered though cancelled in time", n, entry)
			case entry.wasRepeatSeen && entry.isDeduplicated:
				result.strays.add(name, "a repeated id delivered with no fault about", n, entry)
			case entry.wasRepeatSeen:
				result.repeats++
			}
			if !entry.isOwed && !unfetched[entry] {
				continue
			}
			result.owed++
			result.duplicates += max(0, entry.done+dead[entry]-1)
			switch {
			case entry.done > 0 && !unfetched[entry]:
				result.completed++
			case dead[entry] > 0 && !unfetched[entry]:
				result.dead++
			default:
				result.lost.add(name, "last known as "+string(entry.last), n, entry)
				if !entry.isGivenUp {
					result.awaited = append(result.awaited, entry)
				}
			}
		}
	}
	return result
}

// deadLetters lists the DLQs of each inbox that the children serve, and of its forwarder.
func (r *chaosRun) deadLetters() (found []chaosEvent) {
	for _, inbox := range r.inboxes {
		for _, entity := range inbox.entities() {
			letters, err := deadletter.New(r.Client, entity, nil)
			r.ok(err)
			for letter, err := range letters.List(r.within(time.Minute), nil) {
				r.ok(err)
				found = append(found, sightingOf(inbox, letter.Body, letter.ApplicationProperties))
			}
		}
	}
	return found
}

// drain repeats an audit until nothing is missing. It gives up, and reports
// false, when none of the missing has turned up for the plan's patience.
func (r *chaosRun) drain(audit func() chaosAudit) (chaosAudit, bool) {
	latest := audit()
	for progress, fewest := time.Now(), len(latest.awaited); len(latest.awaited) > 0; latest = audit() {
		if len(latest.awaited) < fewest {
			progress, fewest = time.Now(), len(latest.awaited)
		}
		if time.Since(progress) > r.plan.patience {
			r.logBrokerState()
			r.ledger.update(func() {
				for _, entry := range latest.awaited {
					entry.isGivenUp = true
				}
			})
			return latest, false
		}
		time.Sleep(250 * time.Millisecond)
	}
	return latest, true
}

// awaitAllDone waits, while the sender holds back, until every message that is owed has been handled.
func (r *chaosRun) awaitAllDone(when string) {
	if audit, isDrained := r.drain(func() chaosAudit { return r.ledger.audit(nil) }); !isDrained {
		r.t.Errorf("%s, these stalled for %v:%v", when, r.plan.patience, audit.lost)
	}
}

// check runs the plan and holds the outcome to it.
func (r *chaosRun) check() {
	start := time.Now()
	defer r.report()
	audit := r.run()
	r.t.Logf("%d faults and %d confirmed messages in %v", len(r.plan.faults), r.ledger.sent(), time.Since(start).Round(time.Second))
	r.t.Logf("%d deliveries owed: %d completed, %d in a DLQ, %d lost; %d duplicates, of which %d were ids repeated around a fault",
		audit.owed, audit.completed, audit.dead, audit.lost.count(), audit.duplicates, audit.repeats)
	if slices.Contains(r.plan.features, featureDeduplicated) {
		for _, stream := range []string{"relbus.settings", "relbus.cancelled", "relbus.seen.once"} {
			if r.checkpoints(stream) == 0 {
				r.t.Errorf("%s has no checkpoint, so the run says nothing of those", stream)
			}
		}
	}
	if len(audit.lost) > 0 {
		r.t.Errorf("%d messages are lost:%v", audit.lost.count(), audit.lost)
	}
	if len(audit.strays) > 0 {
		r.t.Errorf("%d messages showed where they must not:%v", audit.strays.count(), audit.strays)
	}
}

func (r *chaosRun) report() {
	l := r.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, feature := range r.plan.features {
		r.t.Logf("%d %s", l.features[feature], feature)
	}
	for _, fault := range slices.Sorted(maps.Keys(r.slowest)) {
		r.t.Logf("flow resumed within %v: %s", r.slowest[fault], fault)
	}
	for _, text := range slices.Sorted(maps.Keys(l.errors)) {
		r.t.Logf("%d errors in %s", l.errors[text], text)
	}
	for call, overrun := range l.overruns {
		r.t.Logf("%s returned at most %v after its deadline", call, overrun.Round(time.Millisecond))
		if call == "redrive" {
			overrun -= time.Second // It is documented to finish its batch.
		}
		if overrun > r.plan.overrun {
			r.t.Errorf("%s outlived its context by more than %v", call, r.plan.overrun)
		}
	}
	for _, failure := range slices.Compact(slices.Sorted(slices.Values(l.failures))) {
		r.t.Error(failure)
	}
}
