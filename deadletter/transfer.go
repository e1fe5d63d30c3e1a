package deadletter

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/wire"
)

// Export writes the selected letters as JSON Lines, one Write to a line, and
// leaves them in the queue. A line has the whole AMQP message: any body, and
// every header with its type. Later releases will read it.
func (q *Queue) Export(ctx context.Context, w io.Writer, selection *Selection) (exported int, err error) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	err = q.each(ctx, selection, func(m *broker.Message) error {
		if err := encoder.Encode(newRecord(m)); err != nil {
			return fmt.Errorf("exporting message %q: %w", m.MessageID, err)
		}
		exported++
		return nil
	})
	return exported, err
}

// Import adds the letters that [Queue.Export] wrote, of any entity, to this
// queue. They stay dead until they are redriven. It says how many the broker
// has confirmed, also if it fails.
//
// The text is UTF-8, or UTF-16 with a byte order mark, with lines of up to
// 64 MiB. The error for a bad line has its number. If r can seek, as a file can,
// nothing is imported then; otherwise just the lines before it are.
func (q *Queue) Import(ctx context.Context, r io.Reader) (imported int, err error) {
	total := 0
	err = jsonl.CheckFirst(r, func() error {
		return readRecords(ctx, r, func(broker.Message) error { total++; return nil })
	})
	if err != nil {
		return 0, err
	}
	var (
		batch []broker.Message
		bytes int
	)
	finish, stop := q.newFinisher(ctx)
	defer stop()
	flush := func() error {
		pending := batch
		if batch, bytes = nil, 0; len(pending) == 0 {
			return nil
		}
		if err := finish(func(ctx context.Context) error { return q.bus.DeadLetters.Restore(ctx, q.ref, pending) }); err != nil {
			return err
		}
		imported += len(pending)
		q.options.Progress(imported, total)
		return nil
	}
	readErr := readRecords(ctx, r, func(m broker.Message) error {
		batch = append(batch, wire.WithEarlierDeaths(&m, wire.Deaths(&m)-1))
		if bytes += wire.Size(&m); len(batch) < batchLetters && bytes < batchBytes {
			return nil
		}
		return flush()
	})
	if err := flush(); err != nil {
		return imported, err
	}
	return imported, readErr
}

func readRecords(ctx context.Context, r io.Reader, do func(broker.Message) error) error {
	for line, err := range jsonl.Lines(r) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		var m broker.Message
		if err == nil {
			m, err = parseRecord(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line.Number, err)
		}
		if err := do(m); err != nil {
			return err
		}
	}
	return nil
}
