package messages

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// MaxPeek is the most messages that one peek can show, since it holds them all meanwhile.
const MaxPeek = receive.MaxReceive

// ErrHasSessions means that an entity can be read only by session. Its text follows the entity's name.
var ErrHasSessions = errors.New("has sessions")

// Message is a message that was peeked at or received.
type Message struct {
	received receive.Received
	// isLetter says that it was found among the dead letters, whose delivery counts mean nothing.
	isLetter bool
}

// Raw returns the message as the broker has it. The caller must not change it.
func (m Message) Raw() *broker.Message { return m.received.Message }

// Body returns the body, byte for byte. The caller must not change it.
func (m Message) Body() []byte { return m.received.Message.Body }

// View shows the whole message.
func (m Message) View() *view.Message {
	if m.isLetter {
		return view.LetterOf(m.received.Message)
	}
	v := view.MessageOf(m.received.Message)
	v.DeliveryCount, v.Deferred, v.Scheduled = m.received.DeliveryCount, m.received.Deferred, m.received.Scheduled
	return v
}

func wrap(received []receive.Received) []Message {
	messages := make([]Message, len(received))
	for i, r := range received {
		messages[i] = Message{received: r}
	}
	return messages
}

// Source says which part of an entity to read. Set one field at most; with none, it is the active messages.
type Source struct {
	DeadLetter bool
	// Session is the id of the session to read. NextSession takes any free one that has messages.
	Session     *string
	NextSession bool
}

// Reader reads one queue, subscription, dead-letter queue or session.
type Reader struct {
	conn     ops.Conn
	receiver *receive.Receiver
	// session and stopRenewing are nil unless a session is read.
	session      *session.Session
	stopRenewing func()
}

// Open finds the entity at path, and locks the session if source names one. The caller must close the reader.
func Open(ctx context.Context, conn ops.Conn, path string, source Source) (*Reader, error) {
	e, err := conn.Resolve(ctx, path)
	if err != nil {
		return nil, err
	}
	bus, err := conn.Bus()
	if err != nil {
		return nil, err
	}
	r := &Reader{conn: conn}
	switch {
	case e.Kind == mapping.KindTopic:
		err = ops.Invalidf("%v holds no messages: name a subscription, as in %q", e.Ref, e.Name+"/SUBSCRIPTION")
	case source.Session != nil || source.NextSession:
		err = r.lockSession(ctx, bus, e.Ref, source.Session)
	case e.Settings.RequiresSession && !source.DeadLetter:
		err = ops.Invalidf("%v %w", e.Ref, ErrHasSessions)
	default:
		r.receiver, err = bus.Receivers.NewReceiver(e.Ref, receive.Options{DeadLetters: source.DeadLetter})
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// lockSession locks a session, the next one if id is nil, and renews the lock until Close.
func (r *Reader) lockSession(ctx context.Context, bus *core.Bus, ref mapping.Ref, id *string) (err error) {
	accepting, cancel := r.conn.Step(ctx)
	defer cancel()
	var session *session.Session
	if id == nil {
		session, err = bus.Sessions.AcceptNext(accepting, ref, receive.Options{})
	} else {
		session, err = bus.Sessions.Accept(accepting, ref, *id, receive.Options{})
	}
	if err != nil {
		return err
	}
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for err := error(nil); err == nil; { // The next receive reports a lost lock.
			select {
			case <-time.After(time.Until(session.LockedUntil()) / 2):
				_, err = session.Renew(renewing)
			case <-renewing.Done():
				return
			}
		}
	}()
	r.receiver, r.session, r.stopRenewing = session.Receiver, session, func() { stop(); <-stopped }
	return nil
}

// Close gives back the messages that were taken ahead, and frees the session if one is locked, even after ctx has ended.
func (r *Reader) Close(ctx context.Context) {
	ctx, cancel := r.conn.LastStep(ctx)
	defer cancel()
	if r.session == nil {
		_ = r.receiver.Close(ctx) // It cannot fail: the work goes on if ctx ends.
		return
	}
	r.stopRenewing()
	_ = r.session.Close(ctx) // The lock ends with the connection anyway.
}

// Peek returns up to count messages, without removing them or counting a delivery.
func (r *Reader) Peek(ctx context.Context, count int) ([]Message, error) {
	ctx, cancel := r.conn.Step(ctx)
	defer cancel()
	peeked, err := r.receiver.Peek(ctx, count, nil)
	return wrap(peeked), err
}

// ReceiveOptions say how much to receive.
type ReceiveOptions struct {
	// Count is how many messages at most, and BatchSize how many at a time; at least one.
	Count, BatchSize int
	// Wait ends the receiving once no message has come for so long. With 0 it waits until the context ends.
	Wait     time.Duration
	Progress ops.Progress
}

// Receive passes batches to take, removes each for which that returns nil, and says how many messages those were.
func (r *Reader) Receive(ctx context.Context, o ReceiveOptions, take func([]Message) error) (received int, err error) {
	for received < o.Count {
		batch, err := r.next(ctx, min(max(o.BatchSize, 1), o.Count-received), o.Wait)
		if len(batch) == 0 {
			return received, err
		}
		if err := r.settle(ctx, batch, take(wrap(batch))); err != nil {
			return received, err
		}
		received += len(batch)
		o.Progress.Report(received, 0)
	}
	return received, nil
}

// next returns neither messages nor an error if the wait runs out on a working connection.
func (r *Reader) next(ctx context.Context, n int, wait time.Duration) ([]receive.Received, error) {
	if wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	batch, err := r.receiver.Receive(ctx, n, time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) && !buserr.HasCode(err, buserr.CodeConnectionLost) {
		return nil, nil
	}
	return batch, err
}

// settle completes a batch that was taken, and gives back one that was not, with no delivery counted.
func (r *Reader) settle(ctx context.Context, batch []receive.Received, takeErr error) error {
	ctx, cancel := r.conn.LastStep(ctx)
	defer cancel()
	failure := takeErr
	for _, m := range batch {
		if failure != nil {
			_ = r.receiver.Release(ctx, m.Token) // If this fails, the lock is gone already.
		} else if err := r.receiver.Complete(ctx, m.Token); err != nil {
			failure = fmt.Errorf("a message was read but not removed: %w", err)
		}
	}
	return failure
}
