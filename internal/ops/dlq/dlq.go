// Package dlq works on dead letters for an operator. It adds to package deadletter the views, patterns of entities, editing,
// an export to a file that is whole or absent, and a failure when letters are asked for by id or sequence number and none is there.
//
// Interrupting any of its operations loses nothing.
package dlq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// ErrNoSuchLetter is wrapped by the failure to find a letter that was asked for.
var ErrNoSuchLetter = errors.New("no such dead letter")

// Queue is one entity's dead letters. Its methods take a nil selector for all.
type Queue struct {
	// Ref is the entity.
	Ref mapping.Ref

	conn     ops.Conn
	progress ops.Progress
	letters  *deadletter.Queue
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
	return &Queue{ref, conn, progress, letters}, nil
}

// Summarize groups the selected letters by reason. That none is selected is never a failure.
func (q *Queue) Summarize(ctx context.Context, s *selector.Selector) ([]view.DeadLetterGroup, error) {
	groups, err := q.selected(s).Summarize(ctx, limitOf(s))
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
func (q *Queue) Preview(ctx context.Context, s *selector.Selector) (groups []view.DeadLetterGroup, total int, err error) {
	groups, err = q.Summarize(ctx, s)
	for _, group := range groups {
		total += group.Count
	}
	return groups, total, q.requireFound(s, len(groups), err)
}

// Show passes each selected letter to visit, with all that a copy of it needs, and leaves it there.
func (q *Queue) Show(ctx context.Context, s *selector.Selector, visit func(*view.Message) error) (shown int, err error) {
	query := messages.Query{Part: messages.Dead, Selector: s, Progress: q.progress}
	shown, err = messages.Search(ctx, q.conn, q.Ref, query, func(m messages.Message) error { return visit(m.View()) })
	return shown, q.requireFound(s, shown, err)
}

// One returns the only letter that is selected or, with a Limit of 1, the first. Exact twins count as one.
func (q *Queue) One(ctx context.Context, s *selector.Selector) (letter *view.Message, err error) {
	_, err = q.Show(ctx, s, func(m *view.Message) error {
		if letter != nil && !isSame(letter, m) {
			return ops.Invalidf("several dead letters of %v match, such as %d and %d: select one by its sequence number", q.Ref, letter.SequenceNumber, m.SequenceNumber)
		}
		letter = m
		return nil
	})
	if err != nil {
		return nil, err
	} else if letter == nil {
		return nil, q.noSuchLetter()
	}
	return letter, nil
}

// Resubmit sends an edited copy of a letter, as [Queue.One] or [Queue.Show] gave it, to the letter's entity alone, and
// returns that. It removes the letter only after the broker has confirmed the copy, and sends nothing if the letter has gone.
func (q *Queue) Resubmit(ctx context.Context, letter *view.Message, e Edit) (*view.Message, error) {
	edited, err := e.apply(letter)
	if err != nil {
		return nil, err
	}
	bus, err := q.conn.Bus()
	if err != nil {
		return nil, err
	}
	return (&resubmission{q.conn, bus, q.Ref, letter, edited, q.progress}).run(ctx)
}

// Redrive moves the selected letters back to their entity. If some have no subscription
// to go to, they stay, and the result counts them.
func (q *Queue) Redrive(ctx context.Context, s *selector.Selector, options *deadletter.RedriveOptions) (deadletter.RedriveResult, error) {
	result, err := q.selected(s).Redrive(ctx, limitOf(s), options)
	return result, q.requireFound(s, result.Redriven+result.Unrouted, err)
}

// Purge deletes the selected letters for good.
func (q *Queue) Purge(ctx context.Context, s *selector.Selector) (purged int, err error) {
	purged, err = q.selected(s).Purge(ctx, limitOf(s))
	return purged, q.requireFound(s, purged, err)
}

// Export writes the selected letters as JSON Lines, one to each call of Write, and leaves them there.
func (q *Queue) Export(ctx context.Context, w io.Writer, s *selector.Selector) (exported int, err error) {
	exported, err = q.selected(s).Export(ctx, w, limitOf(s))
	return exported, q.requireFound(s, exported, err)
}

// ExportToFile exports to a new file, and removes that again if the export does not finish.
// It never overwrites: an older export may be the only copy of its messages.
func (q *Queue) ExportToFile(ctx context.Context, path string, s *selector.Selector) (int, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // The user names the file.
	if errors.Is(err, fs.ErrExist) {
		return 0, fmt.Errorf("%s exists already: name a new file", path)
	} else if err != nil {
		return 0, err
	}
	exported, err := q.selected(s).Export(ctx, file, limitOf(s))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(path))
	}
	return exported, q.requireFound(s, exported, nil)
}

// ExportToFolder is [Queue.ExportToFile] to a file that is named after the entity, as in "orders%2Fbilling.jsonl".
// It makes the folder if need be, and leaves no file if no letter is selected.
func (q *Queue) ExportToFolder(ctx context.Context, folder string, s *selector.Selector) (int, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return 0, err
	}
	path := filepath.Join(folder, url.QueryEscape(view.Path(q.Ref))+".jsonl")
	exported, err := q.ExportToFile(ctx, path, s)
	if exported == 0 && (err == nil || errors.Is(err, ErrNoSuchLetter)) {
		return 0, errors.Join(err, os.Remove(path))
	}
	return exported, err
}

// Import adds exported letters to the queue, where they stay dead.
func (q *Queue) Import(ctx context.Context, r io.Reader) (imported int, err error) {
	imported, err = q.letters.Import(ctx, r)
	if err != nil && imported == 0 {
		err = fmt.Errorf("%w; no import was confirmed", err)
	}
	return imported, err
}

// selected returns the letters that meet a selector's conditions.
func (q *Queue) selected(s *selector.Selector) *deadletter.Queue {
	letters := *q.letters
	if s.IsNarrowed() {
		*core.SieveOf(&letters) = s.PicksDead
	}
	return &letters
}

func limitOf(s *selector.Selector) *deadletter.Selection {
	return &deadletter.Selection{Limit: s.Most()}
}

// requireFound returns err, or a failure if s names letters by id or sequence number and none was found.
func (q *Queue) requireFound(s *selector.Selector, found int, err error) error {
	if err != nil || found > 0 || !s.NamesMessages() {
		return err
	}
	return q.noSuchLetter()
}

func (q *Queue) noSuchLetter() error { return ops.NotFoundf("%v has %w", q.Ref, ErrNoSuchLetter) }

// SummarizeAll is [Queue.Summarize] for every entity that has dead letters. It needs the management API.
// Progress starts again with each entity.
func SummarizeAll(ctx context.Context, conn ops.Conn, s *selector.Selector, progress ops.Progress) ([]view.DeadLetterGroup, error) {
	scope, err := FindAll(ctx, conn)
	if err != nil {
		return nil, err
	}
	return scope.Summarize(ctx, s, progress)
}
