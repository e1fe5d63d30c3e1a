package memory

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
)

// streamLog is the records of a stream. The broker's lock guards it.
type streamLog struct {
	// records only grows, so a copy of the slice can be read without the lock.
	records [][]byte
	// changed, if any follower has made it, is closed at the next record or when the stream is deleted.
	changed chan struct{}
}

func (l *streamLog) append(body []byte) {
	l.records = append(l.records, body)
	l.wakeFollowers()
}

func (l *streamLog) wakeFollowers() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// stream finds a stream that this connection may read.
func (c *conn) stream(name string) (*streamLog, error) {
	if err := c.may.read("queue", name); err != nil {
		return nil, err
	}
	q, err := c.queue(name)
	if err != nil {
		return nil, err
	}
	if q.kind != streamQueue {
		return nil, refuse(broker.CodePrecondition, "queue %q is a %s queue, not a stream", name, q.kind)
	}
	return &q.log, nil
}

func (c *conn) ReadStream(ctx context.Context, stream string, from broker.Position, each func(offset int64, body []byte)) (int64, error) {
	var records [][]byte
	if err := c.do(ctx, func(*Broker) error {
		log, err := c.stream(stream)
		if err == nil {
			records = log.records
		}
		return err
	}); err != nil {
		return from.Offset, err
	}
	next, end := max(from.Offset, 0), int64(len(records))
	if next > end {
		next = 0 // The stream was deleted and made anew.
	}
	if from.Window > 0 {
		next = max(next, end-1-from.Window)
	}
	if from.End > 0 {
		end = min(end, from.End)
	}
	for ; next < end; next++ {
		if err := ctx.Err(); err != nil {
			return next, err
		}
		each(next, records[next])
	}
	return next, nil
}

func (c *conn) FollowStream(ctx context.Context, stream string, from int64, each func(offset int64, body []byte) bool) error {
	for followed := (*streamLog)(nil); ; {
		var now streamLog
		if err := c.do(ctx, func(*Broker) error {
			log, err := c.stream(stream)
			if followed != nil && log != followed {
				return errConnClosed
			} else if err != nil {
				return err
			}
			if log.changed == nil {
				log.changed = make(chan struct{})
			}
			followed, now = log, *log
			return nil
		}); err != nil {
			return err
		}
		for ; from < int64(len(now.records)); from++ {
			if !each(from, now.records[from]) {
				return nil
			}
		}
		select {
		case <-now.changed:
		case <-c.done:
		case <-ctx.Done():
		}
	}
}
