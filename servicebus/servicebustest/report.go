package servicebustest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/view/explain"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

// These keep a report readable.
const (
	maxListed = 10
	maxQuoted = 120
)

// fail stops the test, and says where the messages went.
func (b *Bus) fail(format string, args ...any) {
	b.t.Helper()
	var report strings.Builder
	if err := b.writeReport(&report); err != nil {
		fmt.Fprintf(&report, "The rest of this report is missing: %v\n", err)
	}
	b.t.Fatalf("servicebustest: %s\n%s", fmt.Sprintf(format, args...), strings.TrimSpace(report.String()))
}

func (b *Bus) writeReport(w *strings.Builder) error {
	ctx, cancel := b.within(choreTimeout)
	defer cancel()
	bus := core.BusOf(b.own)
	entities, layout, err := bus.Entities.List(ctx)
	if err != nil {
		return err
	}
	b.spy.learn(entities)

	stories, sent := b.spy.latest()
	if sent == 0 {
		w.WriteString("Nothing was sent.\n")
	} else if sent > len(stories) {
		fmt.Fprintf(w, "These are the last %d of %d messages sent.\n", len(stories), sent)
	}
	for _, s := range stories {
		fmt.Fprintf(w, "%s was sent to %q", quote(string(s.message.Body)), s.to)
		if s.err != nil && !errors.Is(s.err, broker.ErrUnroutable) {
			fmt.Fprintf(w, ", and failed: %v\n", s.err)
			continue
		}
		if due := wire.Scheduled(&s.message); time.Until(due) > 0 {
			fmt.Fprintf(w, ", and is due in %v", time.Until(due).Round(time.Millisecond))
		}
		w.WriteString(":\n")
		for _, line := range append(route(b.spy.entities(), layout, &s), s.events...) {
			fmt.Fprintf(w, "  %s\n", line)
		}
	}

	counts, err := bus.Counter.Counts(ctx, entities, true)
	for i, c := range counts {
		if held := b.spy.held(entities[i].Queue()); c.Ready+held+c.Deferred+c.Scheduled+c.Dead > 0 {
			fmt.Fprintf(w, "%q now has %d ready, %d with a receiver, %d deferred, %d scheduled, %d dead.\n",
				pathOf(entities[i].Ref), c.Ready, held, c.Deferred, c.Scheduled, c.Dead)
		}
	}
	return err
}

// route says why a message reaches or misses each entity.
func route(definitions []mapping.Definition, layout routing.Layout, s *story) []string {
	verdicts, err := explain.Message(definitions, layout, s.to, &s.message)
	if err != nil {
		return []string{err.Error()}
	}
	return strings.Split(strings.TrimSpace(verdicts.String()), "\n")
}

func (s *spy) latest() (stories []story, sent int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, story := range s.stories {
		stories = append(stories, *story)
	}
	return stories, s.sent
}

func list(bodies []string) string {
	if len(bodies) == 0 {
		return "nothing"
	}
	var items []string
	for _, body := range bodies[:min(len(bodies), maxListed)] {
		items = append(items, quote(body))
	}
	if more := len(bodies) - len(items); more > 0 {
		items = append(items, fmt.Sprintf("and %d more", more))
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func quote(text string) string {
	var cut string
	if len(text) > maxQuoted {
		text, cut = strings.ToValidUTF8(text[:maxQuoted], ""), "…"
	}
	if strings.Contains(text, `"`) && strconv.CanBackquote(text) { // JSON reads better so.
		return "`" + text + "`" + cut
	}
	return strconv.Quote(text) + cut
}
