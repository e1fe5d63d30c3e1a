package integration_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

const (
	chaosBatch = 25
	// chaosDelay is how far ahead a message is scheduled.
	chaosDelay = 1500 * time.Millisecond
	// chaosDuplicateWindow outlasts a run.
	chaosDuplicateWindow = time.Hour
)

// The sender's orders. After goOnAfresh it uses its earlier message ids again, for new messages.
const holdBack, goOn, goOnAfresh = "hold back", "go on", "go on afresh"

// chaosStream is the numbered messages for one queue or topic.
type chaosStream struct {
	child  *child
	sender *servicebus.Sender
	target string
	// hasIDs is set if the target detects duplicates, and hasProperties if it has rules or partitions.
	hasIDs, hasProperties bool
	next                  atomic.Int64
	// firstID is the number of the message whose id is 0. It changes only while the sender holds back.
	firstID int64
	// unconfirmed is the number of the message that sendTwice has yet to get confirmed, or nil.
	unconfirmed *int64
}

// send runs each way of sending, for each queue and topic, at its own pace.
func (c *child) send(ctx context.Context) error {
	var (
		streams []*chaosStream
		senders sync.WaitGroup
		// sending is read-locked during each step, and locked while the sender holds back.
		sending sync.RWMutex
	)
	every := func(period time.Duration, step func(context.Context)) {
		senders.Go(func() {
			ticker := time.NewTicker(period)
			defer ticker.Stop()
			for ; ctx.Err() == nil; <-ticker.C {
				sending.RLock()
				step(ctx)
				sending.RUnlock()
			}
		})
	}
	period := time.Second * (chaosBatch + 1) / time.Duration(c.Chaos.Rate)
	for target, inboxes := range c.Chaos.targets() {
		sender, err := c.client.NewSender(target, nil)
		if err != nil {
			return err
		}
		s := &chaosStream{child: c, sender: sender, target: target, hasIDs: inboxes[0].settings().DuplicateWindow > 0}
		for _, inbox := range inboxes {
			s.hasProperties = s.hasProperties || inbox.selects != nil
		}
		streams = append(streams, s)
		every(period, s.sendOne)
		every(period, s.sendBatch)
		every(500*time.Millisecond, s.scheduleAndCancel)
		if s.hasIDs {
			every(250*time.Millisecond, s.sendTwice)
		}
	}
	every(500*time.Millisecond, c.growSettings)
	c.obeySendingOrders(ctx, &sending, streams)
	senders.Wait()
	return nil
}

// growSettings stores what short-lived entities leave behind, so that children get their rules from a checkpoint.
func (c *child) growSettings(ctx context.Context) {
	bus := core.BusOf(c.client)
	records := slices.Repeat([]catalog.Record{catalog.Tombstone(mapping.QueueRef("gone"), bus.Transport.Process.Sequencer.Next())}, 10)
	_ = c.call(ctx, "store", func(ctx context.Context) error { return bus.Entities.Catalog.Write(ctx, records...) }) // The ledger has heard of it.
}

func (c *child) obeySendingOrders(ctx context.Context, sending sync.Locker, streams []*chaosStream) {
	for ; ctx.Err() == nil; chaosRest(ctx, 10*time.Millisecond) {
		if !c.isOrdered(holdBack) {
			continue
		}
		sending.Lock()
		// Each order is a new pointer, even if it has the words of the last.
		for heard := (*string)(nil); c.isOrdered(holdBack) && ctx.Err() == nil; chaosRest(ctx, 10*time.Millisecond) {
			if order := c.order.Load(); order != heard && *order == holdBack {
				heard = order
				chaosEvent{Kind: eventHolding}.tell()
			}
		}
		if c.isOrdered(goOnAfresh) {
			for _, s := range streams {
				s.firstID = s.next.Load()
			}
		}
		sending.Unlock()
	}
}

// take returns the first of count new numbers.
func (s *chaosStream) take(count int64) int64 { return s.next.Add(count) - count }

// isScheduledNumber picks about one message in a hundred. A prime spreads them over all the filters.
func isScheduledNumber(n int64) bool { return n%97 == 0 }

func (s *chaosStream) message(n int64) *servicebus.Message {
	m := &servicebus.Message{Body: strconv.AppendInt(nil, n, 10), Subject: new(chaosSubject(n))}
	if s.hasIDs {
		m.MessageID = new(strconv.FormatInt(n-s.firstID, 10))
	}
	if s.hasProperties {
		m.ApplicationProperties, m.PartitionKey = map[string]any{"n": n, "rest": n % 4}, new(strconv.FormatInt(n%61, 10))
	}
	if isScheduledNumber(n) {
		m.ScheduledEnqueueTime = new(time.Now().Add(chaosDelay))
	}
	return m
}

func (s *chaosStream) confirm(n, count int64) {
	chaosEvent{Kind: eventConfirmed, Name: s.target, N: n, Count: count}.tell()
}

func (s *chaosStream) try(ctx context.Context, m *servicebus.Message) bool {
	return s.child.call(ctx, "send", func(ctx context.Context) error { return s.sender.SendMessage(ctx, m, nil) }) == nil
}

func (s *chaosStream) sendOne(ctx context.Context) {
	if n := s.take(1); s.try(ctx, s.message(n)) {
		s.confirm(n, 1)
	}
}

func (s *chaosStream) sendBatch(ctx context.Context) {
	first := s.take(chaosBatch)
	err := s.child.call(ctx, "send", func(ctx context.Context) error {
		batch, err := s.sender.NewMessageBatch(ctx, nil)
		for n := first; n < first+chaosBatch && err == nil; n++ {
			err = batch.AddMessage(s.message(n), nil)
		}
		if err != nil {
			return err
		}
		return s.sender.SendMessageBatch(ctx, batch, nil)
	})
	if err == nil {
		s.confirm(first, chaosBatch)
	}
}

// scheduleAndCancel schedules two messages and cancels the first. If that fails or is late, the first may come or not.
func (s *chaosStream) scheduleAndCancel(ctx context.Context) {
	n, due := s.take(2), time.Now().Add(chaosDelay)
	var sequences []int64
	if s.child.call(ctx, "schedule", func(ctx context.Context) (err error) {
		sequences, err = s.sender.ScheduleMessages(ctx, []*servicebus.Message{s.message(n), s.message(n + 1)}, due, nil)
		return err
	}) != nil {
		return
	}
	chaosEvent{Kind: eventScheduled, Name: s.target, N: n + 1, Count: 1}.tell()
	// Repeating the number makes the record large, so that a checkpoint often comes between it and the message.
	cancelled := slices.Repeat(sequences[:1], 1000)
	err := s.child.call(ctx, "cancel", func(ctx context.Context) error { return s.sender.CancelScheduledMessages(ctx, cancelled, nil) })
	if err == nil && time.Now().Before(due.Truncate(time.Millisecond)) {
		chaosEvent{Kind: eventCancelled, Name: s.target, N: n}.tell()
	}
}

// sendTwice sends one id until it is confirmed, as a user of duplicate detection does, and then once more.
func (s *chaosStream) sendTwice(ctx context.Context) {
	if s.unconfirmed == nil {
		s.unconfirmed = new(s.take(1))
	}
	n, began := *s.unconfirmed, time.Now()
	if !s.try(ctx, s.message(n)) {
		return
	}
	s.unconfirmed = nil
	s.confirm(n, 1)
	repeat := s.message(n)
	repeat.ApplicationProperties = map[string]any{repeatProperty: true}
	if s.try(ctx, repeat) {
		chaosEvent{Kind: eventRepeated, Name: s.target, N: n, At: began}.tell()
	}
}
