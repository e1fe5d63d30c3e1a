package keeper

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core/session/protocol"
)

// MaxLookedAt is how many messages may be taken from an entity's queue and given back before it has a keeper. A quorum
// queue puts a keeper's window behind the messages that were returned before, so the first window must have all of those.
const MaxLookedAt = windowSize / 2

// readOnTime is how long a keeper reads on for one request, so that whoever asks can tell a deep queue from a silent keeper.
const readOnTime = 500 * time.Millisecond

// overview answers an operator's questions about the sessions. It takes no lock and changes no message.
type overview struct{ keeper *Keeper }

func (o overview) readOn(ctx context.Context, r protocol.Request) (reply protocol.Reply, err error) {
	k, goal, until := o.keeper, int(r.After), time.Now().Add(readOnTime)
	if goal == 0 { // Do not chase a busy sender.
		ready, err := k.tr.Objects.Ready(ctx, k.queue)
		if err != nil {
			return reply, err
		}
		k.update(func(t *table) { goal = t.added + ready + windowSize })
	}
	err = survey{keeper: k}.gather(ctx, func(t *table) bool {
		if t.added < goal && time.Now().After(until) {
			reply.Last = int64(goal)
		}
		return t.added >= goal || reply.Last != 0
	})
	if errors.Is(err, ErrTooDeep) {
		reply.Count, err = k.tr.Objects.Ready(ctx, k.queue)
	}
	k.update(func(t *table) { reply.Counts = t.counts() })
	return reply, err
}

func (o overview) describe(ctx context.Context, r protocol.Request) (reply protocol.Reply, err error) {
	k := o.keeper
	ids, err := k.states.ids(ctx, 0)
	if err != nil {
		return reply, err
	}
	k.update(func(t *table) {
		for id := range t.sessions {
			ids = append(ids, id)
		}
	})
	slices.Sort(ids)
	ids = slices.Compact(ids)
	first, _ := slices.BinarySearch(ids, string(r.Session))
	end := min(first+max(r.Count, 0), first+listPage, len(ids))
	reply.Overview = &protocol.Overview{Sessions: make([]protocol.Summary, end-first), Total: len(ids), Left: len(ids) - end}
	k.update(func(t *table) {
		for i, id := range ids[first:end] {
			reply.Overview.Sessions[i] = summarize(id, t.sessions[id], t.now)
		}
	})
	return reply, k.states.describe(ctx, reply.Overview.Sessions, r.StateBytes)
}

// summarize takes nil for a session that has no more than a state.
func summarize(id string, s *session, now time.Time) protocol.Summary {
	summary := protocol.Summary{ID: protocol.Text(id)}
	if s == nil {
		return summary
	}
	if summary.Messages = len(s.entries); len(s.entries) > 0 && s.entries[0].isUnique {
		summary.First = s.entries[0].sequence
	}
	if s.owner == nil {
		return summary
	}
	summary.Owner, summary.LockLeft = s.owner.peer.client, max(s.owner.until.Sub(now)-expiryMargin, 1)
	for _, e := range s.entries {
		if e.isOut {
			summary.Out++
		}
	}
	return summary
}
