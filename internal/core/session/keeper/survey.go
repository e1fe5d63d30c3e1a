package keeper

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
)

// listPage keeps a reply with the longest ids well within the broker's limit for a message.
const listPage = 5000

// survey answers the requests that look over one session, or with a nil one over all.
type survey struct {
	keeper  *Keeper
	session *session
}

// gather has the keeper read on until isEnough, which is called under the mutex, or until it has all that was sent before the call.
func (s survey) gather(ctx context.Context, isEnough func(*table) bool) error {
	k := s.keeper
	var (
		goal    = math.MaxInt
		failure error
		enough  bool
	)
	isOver := func(t *table) bool {
		if enough = isEnough(t) || t.added >= goal; !enough && t.slots >= windowSize {
			failure = k.whyNotReadOnLocked()
		}
		return enough || failure != nil
	}
	if k.update(func(t *table) { enough = isEnough(t) }); enough {
		return nil
	}
	for isFirst := true; ; isFirst = false {
		ready, err := k.tr.Objects.Ready(ctx, k.queue)
		if err != nil || ready == 0 {
			return cmp.Or(err, k.window.catchUp(ctx))
		}
		if isFirst { // Do not chase a busy sender.
			k.update(func(t *table) { goal, k.gatherers = t.added+ready+windowSize, k.gatherers+1 })
			defer k.update(func(*table) { k.gatherers-- })
		}
		waiting, cancel := context.WithTimeout(ctx, browse.QuietTime/4)
		err = k.await(waiting, isOver)
		cancel()
		if err == nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), failure)
		}
	}
}

func (s survey) gatherOne(ctx context.Context, _ protocol.Request) (reply protocol.Reply, err error) {
	count := func(t *table) bool {
		reply.Count = len(t.waiting(s.session, 1, 0))
		return reply.Count > 0
	}
	err = s.gather(ctx, count)
	s.keeper.update(func(t *table) { count(t) })
	return reply, err
}

// beyond lists, in order, the first entries with a position above after.
func (s survey) beyond(t *table, after int64, count int) (entries []*entry) {
	sessions := maps.Values(t.sessions)
	if s.session != nil {
		sessions = slices.Values([]*session{s.session})
	}
	for one := range sessions {
		i, found := slices.BinarySearchFunc(one.entries, after, func(e *entry, position int64) int { return cmp.Compare(e.position, position) })
		if found {
			i++
		}
		entries = append(entries, one.entries[i:min(i+count, len(one.entries))]...)
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.position, b.position) })
	return entries[:min(count, len(entries))]
}

func (s survey) peek(ctx context.Context, r protocol.Request) (reply protocol.Reply, err error) {
	var (
		entries []*entry
		lookAt  int
	)
	// Sorting all entries is dear, so it is done again only when enough may have come.
	look := func(t *table) bool {
		if t.added >= lookAt {
			entries = s.beyond(t, r.After, r.Count)
			lookAt = t.added + r.Count - len(entries)
		}
		return len(entries) == r.Count
	}
	err = s.gather(ctx, look)
	if len(entries) < r.Count {
		lookAt = 0
		s.keeper.update(func(t *table) { look(t) })
	}
	if len(entries) == 0 || err != nil && !errors.Is(err, ErrTooDeep) {
		return reply, err
	}
	s.keeper.update(func(*table) {
		bytes := 0
		entries = slices.DeleteFunc(entries, func(e *entry) bool {
			bytes += int(e.size)
			return bytes-int(e.size) >= shelf.BatchBytes
		})
	})
	messages, err := s.keeper.read(ctx, entries)
	reply.Messages, reply.Count = slices.DeleteFunc(messages, func(m *broker.Message) bool { return m == nil }), len(entries)
	reply.Last = entries[len(entries)-1].position
	return reply, err
}

func (s survey) list(ctx context.Context, r protocol.Request) (reply protocol.Reply, err error) {
	k := s.keeper
	if err := k.await(ctx, func(t *table) bool { return len(t.toUnseal) == 0 }); err != nil {
		return reply, err
	}
	if r.After == 0 && r.Count == 0 {
		if err := s.gather(ctx, func(*table) bool { return false }); err != nil {
			return reply, err
		}
	}
	ids, err := k.states.ids(ctx, r.After)
	if r.After == 0 {
		k.update(func(t *table) { ids = slices.AppendSeq(ids, maps.Keys(t.sessions)) })
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return r.Count > 0 && id <= string(r.Session) })
	slices.Sort(ids)
	ids = slices.Compact(ids)
	for _, id := range ids[:min(listPage, len(ids))] {
		reply.Sessions = append(reply.Sessions, protocol.Text(id))
	}
	reply.Count = len(ids) - len(reply.Sessions)
	return reply, err
}

func (s survey) census(ctx context.Context, _ protocol.Request) (reply protocol.Reply, err error) {
	k := s.keeper
	if err := k.window.catchUp(ctx); err != nil {
		return reply, err
	}
	// Messages pass from the queue to the table, so count them again if any did meanwhile.
	for range 5 {
		var before, after int
		k.update(func(t *table) { before = t.added })
		ready, err := k.tr.Objects.Ready(ctx, k.queue)
		if err = cmp.Or(err, k.window.catchUp(ctx)); err != nil {
			return reply, err
		}
		k.update(func(t *table) { reply.Counts, after = t.counts(), t.added })
		if reply.Counts.Waiting += ready; before == after {
			break
		}
	}
	return reply, nil
}

// purge empties the queue first, or each message that is removed would let another in.
func (s survey) purge(ctx context.Context, _ protocol.Request) (reply protocol.Reply, err error) {
	k := s.keeper
	if err := k.await(ctx, func(t *table) bool { return len(t.toUnseal) == 0 }); err != nil {
		return reply, err
	}
	if err := k.tr.Conns.Control.Do(ctx, func(conn broker.Conn) (err error) {
		reply.Count, err = conn.Purge(ctx, k.queue)
		return cmp.Or(err, k.window.catchUp(ctx))
	}); err != nil {
		return reply, err
	}
	k.update(func(t *table) { reply.Count += t.purge() })
	return reply, k.flushAcks(ctx)
}
