package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

const (
	offsetHeader = "x-stream-offset"
	// streamWindow is the prefetch while catching up.
	streamWindow = 2000
	// emptyAfter is how long a stream that may be empty gets to show a record.
	emptyAfter = time.Second
	// stalledAfter is how long a stream that must have a record gets.
	stalledAfter = 10 * time.Second
	never        = time.Duration(math.MaxInt64)
)

// errSilent ends a try at reading a stream whose consumer did not start in time. It has yielded no record.
var errSilent = errors.New("the stream's consumer is silent")

// ReadStream begins again on another channel if a consumer does not start. To start one, a channel sends a command
// to the streams' coordinator. If an election loses that, the channel answers nothing for 30 s, not even a cancel.
func (c *conn) ReadStream(ctx context.Context, stream string, from broker.Position, each func(int64, []byte)) (int64, error) {
	if err := checkQueueName(stream); err != nil {
		return from.Offset, err
	}
	// Each try gets longer than the one before, and the last has no limit, so that a broker that is only slow is read too.
	for patience := 2 * emptyAfter; patience <= stalledAfter/2; patience += emptyAfter {
		if next, err := c.tryReadStream(ctx, stream, from, each, patience); !errors.Is(err, errSilent) {
			return next, err
		}
	}
	return c.tryReadStream(ctx, stream, from, each, never)
}

func (c *conn) tryReadStream(ctx context.Context, stream string, from broker.Position, each func(int64, []byte), patience time.Duration) (int64, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	silence := time.NewTimer(never)
	// The reading may outlast this call, so it hands its records over rather than call each.
	records := make(chan record, streamWindow)
	result := make(chan error, 1)
	started := c.spawn(func() {
		result <- c.call(ctx, func(ch *channel) error {
			// Closing is what clears the deliveries that were not acked.
			defer func() { _ = ch.Close() }()
			s := streamRead{
				channel: ch, stream: stream, out: records, next: from.Offset, end: cmp.Or(from.End, math.MaxInt64),
				silence: silence, longestSilence: patience,
			}
			return s.read(ctx, from.Window)
		})
	})
	if !started {
		return from.Offset, broker.ErrClosed
	}
	next := from.Offset
	take := func(r record) {
		each(r.offset, r.body)
		next = r.offset + 1
	}
	for {
		select {
		case r := <-records:
			take(r)
		case err := <-result:
			for err == nil && len(records) > 0 {
				take(<-records)
			}
			return next, err
		case <-silence.C:
			return next, errSilent
		}
	}
}

func (c *conn) FollowStream(ctx context.Context, stream string, from int64, each func(int64, []byte) bool) error {
	if err := checkQueueName(stream); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	records, result := make(chan record), make(chan error, 1)
	c.onSpareChannel(func(ch *channel) error {
		return (&streamRead{channel: ch, stream: stream, out: records, next: from, end: math.MaxInt64}).follow(ctx)
	}, func(err error) { result <- err })
	for {
		select {
		case r := <-records:
			if !each(r.offset, r.body) {
				return nil
			}
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type record struct {
	offset int64
	body   []byte
}

// streamRead is one pass over a stream.
//
// AMQP does not tell where a stream ends. But a consumer that starts at "last"
// gets the last chunk, and the channel writes out all that it can before it
// answers a cancel. So the first delivery and then a cancel yield the end.
type streamRead struct {
	channel *channel
	stream  string
	out     chan<- record
	// next is the first offset that is still wanted, and end the first that is not.
	next, end int64
	// In a read, silence runs from the start of each consumer to its first delivery, for up to longestSilence.
	silence        *time.Timer
	longestSilence time.Duration
}

func (s *streamRead) read(ctx context.Context, window int64) error {
	tail, err := s.lastChunk(ctx)
	if err != nil || len(tail) == 0 {
		return err
	}
	if s.next > tail[len(tail)-1].offset+1 {
		s.next = 0 // The stream was deleted and made anew.
	}
	if window > 0 {
		s.next = max(s.next, tail[0].offset-window)
	}
	if end := min(tail[0].offset, s.end); s.next < end {
		if err := s.catchUp(ctx, end); err != nil {
			return err
		}
	}
	return s.emit(ctx, tail...)
}

// lastChunk returns the stream's last records, or none if it is empty.
func (s *streamRead) lastChunk(ctx context.Context) ([]record, error) {
	s.silence.Reset(s.longestSilence)
	deliveries, err := s.consume("last", "last", math.MaxUint16) // No chunk holds more.
	if err != nil {
		return nil, err
	}
	patience := stalledAfter
	if s.next == 0 {
		patience = emptyAfter
	}
	var tail []record
	first, ok, err := s.receive(ctx, deliveries, patience)
	if err != nil {
		return nil, err
	}
	if ok {
		s.silence.Stop()
		r, err := s.recordOf(&first)
		if err != nil {
			return nil, err
		}
		tail = append(tail, r)
	}
	tail, err = s.cancel("last", deliveries, tail)
	s.silence.Stop()
	if err == nil && len(tail) == 0 && s.next > 0 {
		err = s.stalled()
	}
	return tail, err
}

// catchUp emits the records from s.next up to offset end. The stream has one at end or later.
func (s *streamRead) catchUp(ctx context.Context, end int64) error {
	s.silence.Reset(s.longestSilence)
	// Records can be large, so the broker gets no credit for more than are wanted.
	deliveries, err := s.consume("catch-up", s.next, int(min(end-s.next, streamWindow)))
	if err != nil {
		return err
	}
	for count := 1; ; count++ {
		d, ok, err := s.receive(ctx, deliveries, stalledAfter)
		if err != nil {
			return err
		}
		if !ok {
			return s.stalled()
		}
		s.silence.Stop()
		r, err := s.recordOf(&d)
		if err == nil {
			err = s.emit(ctx, r)
		}
		if err != nil || r.offset >= end-1 {
			return err
		}
		if err := grantCredit(&d, count); err != nil {
			return err
		}
	}
}

// follow emits the records from s.next on, as they come.
func (s *streamRead) follow(ctx context.Context) error {
	deliveries, err := s.consume("follow", s.next, streamWindow)
	for count := 1; err == nil; count++ {
		var (
			d amqp.Delivery
			r record
		)
		if d, _, err = s.receive(ctx, deliveries, 0); err != nil {
			break
		}
		if r, err = s.recordOf(&d); err == nil {
			err = cmp.Or(s.emit(ctx, r), grantCredit(&d, count))
		}
	}
	return err
}

// grantCredit acks now and then, given how many deliveries there have been. On a stream, an ack removes nothing.
func grantCredit(d *amqp.Delivery, count int) error {
	if count%(streamWindow/4) != 0 {
		return nil
	}
	return d.Ack(true)
}

func (s *streamRead) consume(tag string, from any, prefetch int) (<-chan amqp.Delivery, error) {
	if err := s.channel.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return s.channel.Consume(s.stream, tag, false, false, false, false, amqp.Table{offsetHeader: from})
}

// receive waits for a delivery; ok is false if patience runs out, which 0 never does.
func (s *streamRead) receive(ctx context.Context, deliveries <-chan amqp.Delivery, patience time.Duration) (d amqp.Delivery, ok bool, err error) {
	var timeout <-chan time.Time
	if patience > 0 {
		timeout = time.After(patience)
	}
	select {
	case d, ok = <-deliveries:
		if !ok {
			err = fmt.Errorf("%w: the consumer of stream %q was cut off", broker.ErrClosed, s.stream)
		}
	case <-timeout:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return d, ok, err
}

// cancel ends a consumer and appends all that it was given to records.
func (s *streamRead) cancel(tag string, deliveries <-chan amqp.Delivery, records []record) ([]record, error) {
	if err := s.channel.Cancel(tag, false); err != nil {
		return nil, err
	}
	for d := range deliveries {
		r, err := s.recordOf(&d)
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	if s.channel.IsClosed() { // The library has dropped the rest.
		return nil, s.channel.cause()
	}
	return records, nil
}

// emit passes on the records that are new.
func (s *streamRead) emit(ctx context.Context, records ...record) error {
	for _, r := range records {
		if r.offset < s.next || r.offset >= s.end {
			continue
		}
		select {
		case s.out <- r:
			s.next = r.offset + 1
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *streamRead) recordOf(d *amqp.Delivery) (record, error) {
	offset, ok := d.Headers[offsetHeader].(int64)
	if !ok {
		return record{}, refusef(broker.CodePrecondition, "queue %q is not a stream", s.stream)
	}
	return record{offset: offset, body: d.Body}, nil
}

func (s *streamRead) stalled() error {
	return fmt.Errorf("%w: stream %q gave no record for %v", broker.ErrUnavailable, s.stream, stalledAfter)
}
