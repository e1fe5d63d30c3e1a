package messages

import (
	"cmp"
	"context"
	"sync"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

// Target finds the queue or topic at path. Call it before reading any input: a receive that feeds
// the input removes each message as soon as it has been read.
func Target(ctx context.Context, conn ops.Conn, path string) (mapping.Ref, error) {
	e, err := conn.Resolve(ctx, path)
	if err == nil && e.Kind == mapping.KindSubscription {
		err = ops.Invalidf("%v gets its messages from its topic: send to %q", e.Ref, e.Topic)
	}
	return e.Ref, err
}

// Send sends messages in order, each as soon as it is read, and says how many
// were confirmed. What has been read is still sent after an interrupt or a bad line.
func Send(ctx context.Context, conn ops.Conn, target mapping.Ref, input Input, progress ops.Progress) (sent int, err error) {
	client, err := conn.Client()
	if err != nil {
		return 0, err
	}
	if _, err := client.NewSender(target.Name, nil); err != nil { // It holds the name to the connection string's EntityPath.
		return 0, err
	}
	sender, err := core.BusOf(client).Senders.NewSender(target.Name)
	if err != nil {
		return 0, err
	}
	box := &outbox{}
	box.changed.L = &box.mu
	defer box.close(nil)
	go func() {
		for m, err := range input.messages {
			if err != nil || !box.put(m) || ctx.Err() != nil {
				box.close(cmp.Or(err, ctx.Err()))
				return
			}
		}
		box.close(nil)
	}()

	for {
		batch, readErr := box.take()
		if len(batch) == 0 {
			return sent, readErr
		}
		if err := resend(ctx, conn, sender, target.Kind, batch); err != nil {
			return sent, err
		}
		sent += len(batch)
		progress.Report(sent, 0)
	}
}

func resend(ctx context.Context, conn ops.Conn, sender *send.Sender, kind mapping.Kind, messages []send.Copy) error {
	ctx, cancel := conn.LastStep(ctx)
	defer cancel()
	return sender.Resend(ctx, kind, messages)
}

// Reading stays at most one batch of this size ahead of the broker's confirms.
const (
	sendBatchMessages = 500
	sendBatchBytes    = 1 << 20
)

// outbox holds the messages that were read while the batch before was being confirmed.
type outbox struct {
	mu      sync.Mutex
	changed sync.Cond
	waiting []send.Copy
	bytes   int
	closed  bool
	err     error
}

// put waits for room, and reports whether more is wanted.
func (o *outbox) put(m send.Copy) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && len(o.waiting) > 0 && (len(o.waiting) >= sendBatchMessages || o.bytes+len(m.Body) > sendBatchBytes) {
		o.changed.Wait()
	}
	o.waiting, o.bytes = append(o.waiting, m), o.bytes+len(m.Body)
	o.changed.Broadcast()
	return !o.closed
}

// take waits for messages. At the end it returns none, and what ended the input.
func (o *outbox) take() ([]send.Copy, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && len(o.waiting) == 0 {
		o.changed.Wait()
	}
	taken := o.waiting
	o.waiting, o.bytes = nil, 0
	o.changed.Broadcast()
	return taken, o.err
}

func (o *outbox) close(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.err = true, err
	o.changed.Broadcast()
}
