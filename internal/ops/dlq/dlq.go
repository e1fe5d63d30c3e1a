// Package dlq works on dead letters for an operator. It adds to package deadletter the views, an export to a file
// that is whole or absent, and a failure when letters are asked for by id or sequence number and none is there.
//
// Interrupting any of its operations loses nothing.
package dlq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Queue is one entity's dead letters.
type Queue struct {
	// Ref is the entity.
	Ref mapping.Ref

	letters *deadletter.Queue
}

// Open does no I/O. Each later call on the queue reports to progress.
func Open(conn ops.Conn, ref mapping.Ref, progress ops.Progress) (*Queue, error) {
	client, err := conn.Client()
	if err != nil {
		return nil, err
	}
	letters, err := deadletter.New(client, mapping.Definition{Ref: ref}, &deadletter.Options{StepTimeout: conn.Timeout, Progress: progress})
	if err != nil {
		return nil, err
	}
	return &Queue{ref, letters}, nil
}

// Summarize groups the selected letters by reason. That none is selected is never a failure.
func (q *Queue) Summarize(ctx context.Context, s *deadletter.Selection) ([]view.DeadLetterGroup, error) {
	groups, err := q.letters.Summarize(ctx, s)
	rows := make([]view.DeadLetterGroup, len(groups))
	for i, g := range groups {
		rows[i] = view.DeadLetterGroup{
			Entity: view.Path(q.Ref), Reason: g.Reason, Count: g.Letters, Description: g.Description,
			Oldest: jsonl.Time(g.Oldest), Newest: jsonl.Time(g.Newest), OldestTime: g.Oldest, NewestTime: g.Newest,
		}
	}
	return rows, err
}

// Preview groups and counts the letters that a redrive or a purge would take.
func (q *Queue) Preview(ctx context.Context, s *deadletter.Selection) (groups []view.DeadLetterGroup, total int, err error) {
	groups, err = q.Summarize(ctx, s)
	for _, group := range groups {
		total += group.Count
	}
	return groups, total, q.requireFound(s, len(groups), err)
}

// Show passes each selected letter to visit, with all that a copy of it needs, and leaves it there.
func (q *Queue) Show(ctx context.Context, s *deadletter.Selection, visit func(*view.Message) error) (shown int, err error) {
	return q.Export(ctx, exportVisitor(visit), s) // Only an export has the AMQP properties.
}

// Redrive moves the selected letters back to their entity. If some have no subscription
// to go to, they stay, and the result counts them.
func (q *Queue) Redrive(ctx context.Context, s *deadletter.Selection, options *deadletter.RedriveOptions) (deadletter.RedriveResult, error) {
	result, err := q.letters.Redrive(ctx, s, options)
	return result, q.requireFound(s, result.Redriven+result.Unrouted, err)
}

// Purge deletes the selected letters for good.
func (q *Queue) Purge(ctx context.Context, s *deadletter.Selection) (purged int, err error) {
	purged, err = q.letters.Purge(ctx, s)
	return purged, q.requireFound(s, purged, err)
}

// Export writes the selected letters as JSON Lines, one to each call of Write, and leaves them there.
func (q *Queue) Export(ctx context.Context, w io.Writer, s *deadletter.Selection) (exported int, err error) {
	exported, err = q.letters.Export(ctx, w, s)
	return exported, q.requireFound(s, exported, err)
}

// ExportToFile exports to a new file, and removes that again if the export does not finish.
// It never overwrites: an older export may be the only copy of its messages.
func (q *Queue) ExportToFile(ctx context.Context, path string, s *deadletter.Selection) (int, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // The user names the file.
	if errors.Is(err, fs.ErrExist) {
		return 0, fmt.Errorf("%s exists already: name a new file", path)
	} else if err != nil {
		return 0, err
	}
	exported, err := q.letters.Export(ctx, file, s)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(path))
	}
	return exported, q.requireFound(s, exported, nil)
}

// Import adds exported letters to the queue, where they stay dead.
func (q *Queue) Import(ctx context.Context, r io.Reader) (imported int, err error) {
	imported, err = q.letters.Import(ctx, r)
	if err != nil && imported == 0 {
		err = fmt.Errorf("%w; no import was confirmed", err)
	}
	return imported, err
}

// requireFound returns err, or a failure if s names letters by id or sequence number and none was found.
func (q *Queue) requireFound(s *deadletter.Selection, found int, err error) error {
	if err != nil || found > 0 || s.MessageIDs == nil && s.Match == nil {
		return err
	}
	return ops.NotFoundf("%v has no such dead letter: see 'relbus dlq show'", q.Ref)
}

// exportVisitor takes an export, a line to each Write, and passes on each line's message.
type exportVisitor func(*view.Message) error

func (visit exportVisitor) Write(line []byte) (int, error) {
	m, err := view.ParseExportedLetter(line)
	if err != nil {
		return 0, err
	}
	return len(line), visit(m)
}

// SummarizeAll is [Queue.Summarize] for every entity that has dead letters. It needs the management API.
// It calls begin before each entity, and reports that entity's progress to the result.
func SummarizeAll(ctx context.Context, conn ops.Conn, s *deadletter.Selection, begin func() ops.Progress) ([]view.DeadLetterGroup, error) {
	entities, err := conn.List(ctx)
	if err != nil {
		return nil, err
	}
	counts, err := conn.ExactCounts(ctx, entities)
	if err != nil {
		return nil, err
	}
	rows := []view.DeadLetterGroup{}
	for i, e := range entities {
		if dead := ops.CountsOf(counts[i]).Dead; dead.Known && dead.N == 0 {
			continue
		}
		q, err := Open(conn, e.Ref, begin())
		if err != nil {
			return nil, err
		}
		groups, err := q.Summarize(ctx, s)
		if err != nil && ops.FailureOf(err) != ops.NotFound { // An entity may have been deleted since it was listed.
			return nil, err
		}
		rows = append(rows, groups...)
	}
	return rows, nil
}
