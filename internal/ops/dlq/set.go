package dlq

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Set is particular dead letters that somebody has seen, at 8 bytes each. However long after, its operations take no
// others: none that died later, and none of these that was redriven and has died again. Those that have gone are left out.
type Set struct {
	ref   mapping.Ref
	marks []mark
}

// SetOf makes a set of letters that a look at an entity's dead letters has shown.
func SetOf(ref mapping.Ref, letters []*view.Message) Set {
	s := Set{ref: ref}
	for _, m := range letters {
		l := deadletter.Letter{SequenceNumber: m.SequenceNumber, Reason: m.DeadLetter.Reason, Count: m.DeadLetter.Count}
		l.ApplicationProperties = m.Properties
		l.DiedAt, _ = time.Parse(time.RFC3339, m.DeadLetter.Time) // An unknown time is zero.
		s.marks = append(s.marks, markOf(&l))
	}
	return s
}

// Len is how many letters it has.
func (s Set) Len() int { return len(s.marks) }

// Redrive is [Queue.Redrive] for the set.
func (s Set) Redrive(ctx context.Context, conn ops.Conn, options *deadletter.RedriveOptions, progress ops.Progress) (deadletter.RedriveResult, error) {
	q, err := Open(conn, s.ref, progress)
	if err != nil {
		return deadletter.RedriveResult{}, err
	}
	return q.letters.Redrive(ctx, s.selection(), options)
}

// Purge is [Queue.Purge] for the set.
func (s Set) Purge(ctx context.Context, conn ops.Conn, progress ops.Progress) (purged int, err error) {
	q, err := Open(conn, s.ref, progress)
	if err != nil {
		return 0, err
	}
	return q.letters.Purge(ctx, s.selection())
}

// Export is [Queue.Export] for the set.
func (s Set) Export(ctx context.Context, conn ops.Conn, w io.Writer, progress ops.Progress) (exported int, err error) {
	q, err := Open(conn, s.ref, progress)
	if err != nil {
		return 0, err
	}
	return q.letters.Export(ctx, w, s.selection())
}

// selection serves one call. Of exact twins it picks as many as the set has.
func (s Set) selection() *deadletter.Selection {
	marks := slices.Sorted(slices.Values(s.marks))
	taken := make([]int32, len(marks)) // At the first of each run of twins.
	return &deadletter.Selection{Limit: len(marks), Match: func(l *deadletter.Letter) bool {
		m := markOf(l)
		first, found := slices.BinarySearch(marks, m)
		if !found {
			return false
		}
		next := first + int(taken[first])
		if next == len(marks) || marks[next] != m {
			return false
		}
		taken[first]++
		return true
	}}
}

// mark is a digest of one death of one message.
type mark uint64

var markSeed = maphash.MakeSeed()

// markOf includes the properties, because the sequence number of another client's message is derived from the rest alone.
func markOf(l *deadletter.Letter) mark {
	var h maphash.Hash
	h.SetSeed(markSeed)
	fmt.Fprintln(&h, l.SequenceNumber, l.Count, l.DiedAt.Unix(), l.Reason, wire.WithoutReason(l.ApplicationProperties))
	return mark(h.Sum64())
}
