// Package reply brings the answer to a request back to the call that waits for it.
//
// A client that makes requests has one queue for all their replies, under a random name. A request
// names that queue and a token that the client never uses again, so no reply can reach another call.
// The queue outlasts a lost connection. It goes when the client closes, or soon after its process dies.
//
// Inbox.starting is held while the queue is declared or deleted. Inbox.mu is taken after it, and never held during I/O.
package reply

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	// Role is that of the reply queues. Their names are a stored format: see docs/layout.md.
	Role naming.Role = "replies"
	// queueLife is how long a reply queue lasts without a consumer. It is more than the two minutes for which a call reconnects.
	queueLife = 3 * time.Minute
	// nodeTimeout is how long the queue's node has to answer for it. If that is down, RabbitMQ takes a minute to say so.
	nodeTimeout = 10 * time.Second
	prefetch    = 256
	subject     = "the client's reply queue"
)

var errMoved = buserr.Errorf(buserr.CodeConnectionLost, "the node that has %s does not answer, so the reply cannot arrive: the request may have been handled", subject)

// Inbox is a client's reply queue, which its first call declares.
type Inbox struct {
	tr       *transport.Transport
	starting syncx.Mutex

	mu sync.Mutex
	// queue is "" until the first call.
	queue string
	// listener is the latest, and may have ended.
	listener  *listener
	waiting   map[string]chan *broker.Message
	lastToken uint64
}

// listener is one consumer of a reply queue.
type listener struct {
	queue string
	ended chan struct{}
}

// NewInbox returns an Inbox. It does no I/O.
func NewInbox(tr *transport.Transport) *Inbox {
	return &Inbox{tr: tr, waiting: map[string]chan *broker.Message{}}
}

// Call calls send with the queue and the session id that the reply must have, and returns the first such reply.
func (in *Inbox) Call(ctx context.Context, send func(queue, token string) error) (*broker.Message, error) {
	l, err := in.listen(ctx)
	if err != nil {
		return nil, err
	}
	token, replies := in.expect()
	defer in.forget(token)
	queue := l.queue
	if err := send(queue, token); err != nil {
		return nil, err
	}
	for {
		select {
		case reply := <-replies:
			return reply, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.ended:
		}
		// The calls that wait are what reconnects, so an idle client does nothing.
		if l, err = in.listen(ctx); err == nil && l.queue != queue {
			err = errMoved
		}
		if err != nil && len(replies) == 0 {
			return nil, err
		} else if err != nil {
			return <-replies, nil
		}
	}
}

// Close deletes the queue, if the broker is at hand. The client must have begun to close.
func (in *Inbox) Close(ctx context.Context) {
	if in.starting.Lock(ctx) != nil {
		return
	}
	defer in.starting.Unlock()
	in.mu.Lock()
	queue := in.queue
	in.mu.Unlock()
	if conn := in.tr.Conns.Control.Current(); conn != nil && queue != "" {
		_ = conn.DeleteQueue(ctx, queue) // Otherwise it expires.
	}
}

func (in *Inbox) expect() (token string, replies chan *broker.Message) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lastToken++
	token, replies = strconv.FormatUint(in.lastToken, 36), make(chan *broker.Message, 1)
	in.waiting[token] = replies
	return token, replies
}

func (in *Inbox) forget(token string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.waiting, token)
}

// deliver drops a reply that is late or repeated.
func (in *Inbox) deliver(reply *broker.Message) {
	token, _ := wire.Text(reply, filter.SessionID)
	in.mu.Lock()
	defer in.mu.Unlock()
	if replies, ok := in.waiting[token]; ok {
		delete(in.waiting, token)
		replies <- reply
	}
}

// live returns the listener, or nil if none is running.
func (in *Inbox) live() *listener {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.listener == nil {
		return nil
	}
	select {
	case <-in.listener.ended:
		return nil
	default:
		return in.listener
	}
}

// listen returns a running listener, which it starts if need be.
func (in *Inbox) listen(ctx context.Context) (l *listener, err error) {
	err = in.tr.Conns.Retry(ctx, func() error {
		for l = in.live(); l == nil; l = in.live() {
			if err := in.tr.Tasks.Check(ctx); err != nil {
				return err
			}
			// Connect here, where the caller learns why that takes long. Then a
			// listener is started whole, whether or not the caller still waits.
			conn, err := in.tr.Conns.Control.Get(ctx)
			if err == nil {
				err = in.tr.Tasks.Finish(ctx, func(ctx context.Context) error { return in.start(ctx, conn) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return l, in.tr.Explain(subject, err)
}

func (in *Inbox) start(ctx context.Context, conn broker.Conn) error {
	if err := in.starting.Lock(ctx); err != nil {
		return err
	}
	defer in.starting.Unlock()
	if err := in.tr.Tasks.Check(ctx); err != nil || in.live() != nil {
		return err
	}
	l := &listener{ended: make(chan struct{})}
	var err error
	if l.queue, err = in.declare(ctx, conn); err != nil {
		return err
	}
	wake := make(chan struct{}, 1)
	reader, err := in.tr.Conns.OpenReader(ctx, l.queue, wake)
	if err != nil {
		return err
	}
	if err := reader.Start(ctx, prefetch); err != nil {
		reader.Close(ctx)
		return err
	}
	if !in.tr.Tasks.Go(func() { in.read(l, reader, wake) }) {
		return buserr.ErrClosed
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.listener = l
	return nil
}

// declare makes the queue if it is missing. A classic queue is cheap to make and quick to
// confirm, but lives on one node: while that is down, a queue of another name takes its place.
func (in *Inbox) declare(ctx context.Context, conn broker.Conn) (string, error) {
	in.mu.Lock()
	if in.queue == "" {
		in.queue = names.Helper(Role, rand.Text(), "")
	}
	queue := in.queue
	in.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	_, err := conn.DeclareQueue(ctx, routing.Queue{Name: queue, Arguments: routing.Table{"x-queue-type": "classic", "x-expires": queueLife.Milliseconds()}})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: it has not answered for %v", broker.ErrUnavailable, nodeTimeout)
	}
	if errors.Is(err, broker.ErrUnavailable) {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.queue = ""
	}
	return queue, err
}

// read hands out replies until the reader fails or the client closes.
func (in *Inbox) read(l *listener, reader broker.Reader, wake <-chan struct{}) {
	tasks := in.tr.Tasks
	defer tasks.GoWithTimeout(reader.Close)
	defer close(l.ended)
	for {
		deliveries, err := reader.Take(nil)
		if err != nil {
			return
		}
		for _, d := range deliveries {
			in.deliver(d.Message)
			_ = reader.Settle(d.Tag, broker.Ack) // The next Take tells of a failure.
		}
		select {
		case <-wake:
		case <-tasks.UntilClosing().Done():
			return
		}
	}
}
