package keeper

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
)

// desk is a table with one client, which holds each reply to what it has been told before.
type desk struct {
	*table
	t    *rapid.T
	peer *peer
	last int64
	// unsettled has each session's sequence numbers, holders its lock, and handed how many of those the holder has.
	unsettled map[string][]int64
	holders   map[string]uint64
	handed    map[string]int
	// asked has the lock of each request for more messages.
	asked map[uint64]uint64
}

func newDesk(t *rapid.T) *desk {
	d := &desk{table: newTable(), t: t, unsettled: map[string][]int64{}, holders: map[string]uint64{}, handed: map[string]int{}, asked: map[uint64]uint64{}}
	d.now, d.lockDuration = time.Unix(1000, 0), time.Minute
	d.cached = func(*shelf.Item) *broker.Message { return nil }
	d.peer = d.attach("client", d.hear, nil)
	d.open()
	return d
}

func (d *desk) next() int64 {
	d.last++
	return d.last
}

func (d *desk) sessionOf(lock uint64) (string, bool) {
	for id, holder := range d.holders {
		if holder == lock {
			return id, true
		}
	}
	return "", false
}

func (d *desk) hear(reply protocol.Reply) {
	id := string(reply.Session)
	switch lock, isMore := d.asked[reply.Number]; {
	case isMore:
		id, _ = d.sessionOf(lock)
	case reply.Err != nil:
		d.forget(reply.Number)
	case d.holders[id] != 0:
		d.t.Fatalf("session %s has two owners", id)
	default:
		d.holders[id] = reply.Number
	}
	for _, m := range reply.Messages {
		d.get(id, m.Sequence)
	}
}

func (d *desk) get(id string, sequence int64) {
	if want := d.unsettled[id][d.handed[id]]; sequence != want {
		d.t.Fatalf("session %s got message %d, want %d", id, sequence, want)
	}
	d.handed[id]++
}

func (d *desk) forget(lock uint64) {
	if id, found := d.sessionOf(lock); found {
		delete(d.holders, id)
		delete(d.handed, id)
	}
}

func (d *desk) anyOwner(t *rapid.T, mustHold bool) *owner {
	locks := slices.DeleteFunc(slices.Sorted(maps.Keys(d.peer.owners)), func(lock uint64) bool { return mustHold && !d.peer.owners[lock].holds() })
	if len(locks) == 0 {
		t.Skip("nobody fits")
	}
	return d.peer.owners[rapid.SampledFrom(locks).Draw(t, "lock")]
}

func (d *desk) check(t *rapid.T) {
	d.match()
	for _, r := range d.reads {
		for _, e := range r.entries {
			d.get(e.session.id, e.sequence)
		}
	}
	d.reads = nil
	total, slots := 0, 0
	for id, sequences := range d.unsettled {
		if total += len(sequences); len(sequences) == 0 {
			continue
		}
		s := d.sessions[id]
		if s.owner == nil && d.acceptors.Len() > 0 || s.owner != nil && s.owner.want != nil && d.handed[id] < len(sequences) {
			t.Fatalf("somebody waits while session %s has a message", id)
		}
		inWindow := slices.IndexFunc(s.entries, func(e *entry) bool { return e.slot != nil })
		if inWindow >= 0 && slices.ContainsFunc(s.entries[inWindow:], func(e *entry) bool { return e.slot == nil }) {
			t.Fatalf("in session %s a parked message follows one in the window", id)
		} else if inWindow >= 0 {
			slots += len(s.entries) - inWindow
		}
	}
	if total != d.total || slots != d.slots {
		t.Fatalf("it counts %d messages and %d slots, want %d and %d", d.total, d.slots, total, slots)
	}
}

func TestEachSessionHasOneOwnerAndKeepsItsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := newDesk(t)
		anyID := func(t *rapid.T) string { return strconv.Itoa(rapid.IntRange(0, 2).Draw(t, "session")) }
		number := func() uint64 { return uint64(d.next()) } //nolint:gosec // It is small.
		t.Repeat(map[string]func(*rapid.T){
			"": d.check,
			"arrive": func(t *rapid.T) {
				id, n := anyID(t), d.next()
				s := d.session(id)
				d.insert(s, &entry{position: n, sequence: n, slot: &slot{}, message: &broker.Message{Sequence: n}})
				d.unsettled[id] = append(d.unsettled[id], n)
				d.review(s)
			},
			"accept": func(t *rapid.T) {
				op := rapid.SampledFrom([]protocol.Op{protocol.Accept, protocol.AcceptNext}).Draw(t, "op")
				d.accept(d.peer, protocol.Request{Number: number(), Op: op, Session: protocol.Text(anyID(t))})
			},
			"more": func(t *rapid.T) {
				o := d.anyOwner(t, true)
				o.want = &protocol.Request{Number: number(), Count: 1, Yields: rapid.Bool().Draw(t, "yields")}
				d.asked[o.want.Number] = o.lock
				d.feed(o)
			},
			"complete or amend": func(t *rapid.T) {
				o := d.anyOwner(t, true)
				id := o.session.id
				if d.handed[id] == 0 {
					t.Skip("it has no message")
				}
				i := rapid.IntRange(0, d.handed[id]-1).Draw(t, "message")
				if e := d.lent(o, d.unsettled[id][i]); rapid.Bool().Draw(t, "amends") {
					d.amend(e, &broker.Message{Sequence: e.sequence})
				} else {
					d.remove(e)
					d.unsettled[id], d.handed[id] = slices.Delete(d.unsettled[id], i, i+1), d.handed[id]-1
				}
			},
			"release": func(t *rapid.T) {
				o := d.anyOwner(t, false)
				d.forget(o.lock)
				d.release(o)
			},
			"park": func(*rapid.T) {
				var (
					batch    = d.nextToPark()
					messages []*broker.Message
					items    []*shelf.Item
				)
				for _, e := range batch {
					messages, items = append(messages, e.message), append(items, &shelf.Item{})
				}
				d.parked(batch, messages, items)
			},
			"wait": func(t *rapid.T) {
				d.now = d.now.Add(time.Duration(rapid.IntRange(0, 40).Draw(t, "seconds")) * time.Second)
				d.expire()
			},
		})
	})
}

func TestALockIsReclaimedOnlyIfNoOtherCanHaveHadIt(t *testing.T) {
	reclaim := []protocol.Request{{Op: protocol.Reclaim, Lock: 1, Session: "s", Left: time.Minute}}
	for name, c := range map[string]struct {
		before func(*table)
		holds  bool
	}{
		"from a keeper that is taking over": {func(*table) {}, true},
		"by a client that attaches again": {func(t *table) {
			t.attach("client", nil, reclaim)
			t.open()
		}, true},
		"not once sessions are granted": {(*table).open, false},
		"nor from another client":       {func(t *table) { t.attach("other", nil, reclaim) }, false},
	} {
		table, isLost := newTable(), false
		c.before(table)
		p := table.attach("client", func(reply protocol.Reply) { isLost = reply.Err != nil }, reclaim)
		if holds := p.owners[1] != nil && p.owners[1].holds(); holds != c.holds || isLost == c.holds {
			t.Errorf("%s: holds: %v, told that it is lost: %v", name, holds, isLost)
		}
	}
}

func TestPastTheLimitThoseWhoWaitAreToldWhy(t *testing.T) {
	table := newTable()
	table.open()
	var heard []error
	p := table.attach("client", func(reply protocol.Reply) { heard = append(heard, reply.Err) }, nil)
	table.accept(p, protocol.Request{Number: 1, Op: protocol.AcceptNext})
	table.accept(p, protocol.Request{Number: 2, Op: protocol.Accept, Session: "s"})
	p.owners[2].want = &protocol.Request{Number: 3}
	table.feed(p.owners[2])
	table.refuseStarved(ErrTooDeep)
	if !slices.Equal(heard, []error{nil, ErrTooDeep, ErrTooDeep}) || table.isStarved() || !p.owners[2].holds() {
		t.Errorf("they heard %v", heard)
	}
}
