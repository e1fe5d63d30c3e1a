package journal

import (
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

const (
	// A scan reads windows of records from the end of the stream, each twice as long as the one before.
	// The first reaches the last checkpoint, unless its writer has fallen behind.
	firstWindow, longestWindow = 8 + 3*dueWeight/recordWeight/2, 16_384
	// resumeWindow is the first window of a client that has read before, and is seldom further behind.
	resumeWindow = 512
	// clockSlack is how long after its expiry by this clock something may still matter by another.
	clockSlack = time.Minute
)

// backlog is what a client must do to be up to date.
type backlog struct {
	// resumes says that records follow on from the last one that was applied. If not, they follow on
	// from start, which is nil for the beginning of the log, or for a point before which all has expired.
	resumes bool
	start   *checkpoint
	// startSize is the length of start's record.
	startSize int
	records   []record
}

// scan reads the stream backwards until it has come to last, which may be nil, or to the record of a checkpoint.
func scan(ctx context.Context, conn broker.Conn, config *Config, last *place) (b backlog, err error) {
	from := broker.Position{Window: firstWindow}
	if last != nil {
		from = broker.Position{Offset: last.Offset, Window: resumeWindow}
	}
	defer func() { slices.Reverse(b.records) }()
	for length := int64(2 * firstWindow); ; length = min(2*length, longestWindow) {
		var window []record
		if _, err := conn.ReadStream(ctx, config.Stream, from, func(offset int64, body []byte) {
			window = append(window, newRecord(offset, body))
		}); err != nil {
			return backlog{}, err
		}
		if len(window) == 0 && from.End == 0 && from.Offset > 0 { // A shorter stream has taken its place.
			from = broker.Position{Window: firstWindow}
			continue
		}
		if b.prepend(window, last) {
			return b, nil
		}
		if len(window) == 0 || window[0].Offset == 0 || b.start == nil && hasExpired(window, config) {
			b.start = nil
			return b, nil
		}
		from = broker.Position{Offset: max(window[0].Offset-length, 0), End: window[0].Offset}
		if b.start != nil {
			from.Offset = max(from.Offset, b.start.Through.Offset)
		}
	}
}

// prepend takes earlier records, and reports whether it needs no more. It keeps them newest first.
func (b *backlog) prepend(window []record, last *place) (isWhole bool) {
	if i := slices.IndexFunc(window, func(r record) bool { return last != nil && r.place == *last }); i >= 0 {
		b.resumes, b.start, window = true, nil, window[i+1:]
	}
	for _, r := range slices.Backward(window) {
		if b.start != nil && r.Offset <= b.start.Through.Offset {
			if r.place == b.start.Through {
				return true
			}
			b.start = nil // It was made of a stream that has been deleted, and written to its successor.
		}
		if b.start == nil && !b.resumes && r.kind == kindCheckpoint {
			if c := decodeCheckpoint(r.body); c != nil && c.Through.Offset >= 0 && c.Through.Offset < r.Offset {
				b.start, b.startSize = c, len(r.body)
			}
		}
		b.records = append(b.records, r)
	}
	return b.resumes
}

// hasExpired wants all of a window's records to agree, since one writer's clock may be wrong.
func hasExpired(window []record, config *Config) (expired bool) {
	if config.Expiry == nil {
		return false
	}
	for _, r := range window {
		if r.kind != kindData {
			continue
		}
		if expiry := config.Expiry(r.body); !expiry.IsZero() {
			if expired = time.Since(expiry) > clockSlack; !expired {
				return false
			}
		}
	}
	return expired
}
