package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

const (
	sessionQueue = "sessions"
	// sessionsQuiet is how long a process goes without a session before it takes the round to be over.
	sessionsQuiet = 500 * time.Millisecond
)

// shift is one process's part in a round of sessions.
type shift struct {
	Workers     int
	IsProcessor bool
}

// tally is what a shift has done. The processes share a clock.
type tally struct {
	Done int
	Last time.Time
}

func (a *arena) ensureSessions(ctx context.Context) error {
	return a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: sessionQueue, Settings: servicebus.Settings{RequiresSession: true}}}, nil)
}

// sendSessions sends one message to each of n sessions.
func sendSessions(ctx context.Context, client *servicebus.Client, body []byte, n int) error {
	sender, err := client.NewSender(sessionQueue, nil)
	for i := 0; i < n && err == nil; {
		var batch *servicebus.MessageBatch
		if batch, err = sender.NewMessageBatch(ctx, nil); err != nil {
			break
		}
		for ; i < n && batch.NumMessages() < 1000 && batch.NumBytes() < 8<<20 && err == nil; i++ {
			err = batch.AddMessage(&servicebus.Message{Body: body, SessionID: new(sessionID(i))}, nil)
		}
		err = cmp.Or(err, sender.SendMessageBatch(ctx, batch, nil))
	}
	return err
}

func sessionID(i int) string { return "order-" + strconv.Itoa(i) }

// measureSessions has this process keep the sessions, and share the work with a child.
func measureSessions(ctx context.Context, a *arena, r *report) error {
	receive, err := rawReceive(a)
	if err := cmp.Or(err, a.ensureSessions(ctx)); err != nil {
		return err
	}
	if err := a.keepSessions(ctx, a.client); err != nil {
		return err
	}
	child, err := startChild(ctx, errand{URL: a.url, Shifts: true})
	if err != nil {
		return err
	}
	a.later(child.stop)
	half := a.callers / 2
	for _, c := range []struct {
		work        string
		here, there int
		isProcessor bool
		target      target
	}{
		{"acceptors in one process", a.callers, 0, false, atLeast(0.5)},
		{"acceptors over two processes", a.callers - half, half, false, atLeast(0.25)},
		{"acceptors, none in the keeper's process", 0, a.callers, false, target{}},
		{"processor workers in one process", a.callers, 0, true, atLeast(0.5)},
		{"processor workers over two processes", a.callers - half, half, true, atLeast(0.25)},
	} {
		rates, rawRates, err := a.alternate(
			func() (float64, error) {
				return a.sessionsTurn(ctx, child, shift{c.here, c.isProcessor}, shift{c.there, c.isProcessor})
			},
			func() (float64, error) { return a.receiveTurn(ctx, receive, a.messages) })
		if err != nil {
			return err
		}
		r.add(row{fmt.Sprintf("sessions of one message, %d %s", a.callers, c.work), a.queueType, "%.0f/s", rates, "raw receiving", rawRates, c.target})
	}
	return nil
}

// keepSessions has a client be the keeper until the case ends, by holding a session.
func (a *arena) keepSessions(ctx context.Context, client *servicebus.Client) error {
	session, err := client.AcceptSessionForQueue(ctx, sessionQueue, "held", nil)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var renewing errgroup.Group
	renewing.Go(func() error {
		for ticks := time.Tick(10 * time.Second); ; {
			select {
			case <-ticks:
				if err := session.RenewSessionLock(context.WithoutCancel(ctx), nil); err != nil {
					return err
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	a.later(func() error {
		stop()
		return renewing.Wait()
	})
	return nil
}

func (a *arena) sessionsTurn(ctx context.Context, child *childProcess, here, there shift) (float64, error) {
	if err := sendSessions(ctx, a.client, a.body, a.messages); err != nil {
		return 0, err
	}
	var ours, theirs tally
	var group errgroup.Group
	runtime.GC() // As for the baseline, the garbage of sending does not count.
	began := time.Now()
	group.Go(func() error { return child.ask(there, &theirs) })
	group.Go(func() (err error) {
		ours, err = here.work(ctx, a.client)
		return err
	})
	if err := group.Wait(); err != nil {
		return 0, err
	}
	if done := ours.Done + theirs.Done; done != a.messages {
		return 0, fmt.Errorf("%d sessions were served, want %d", done, a.messages)
	}
	return float64(a.messages) / max(ours.Last.Sub(began), theirs.Last.Sub(began)).Seconds(), nil
}

// workShifts is the child's side of measureSessions.
func workShifts(ctx context.Context, client *servicebus.Client) error {
	for orders, tallies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var s shift
		if err := orders.Decode(&s); errors.Is(err, io.EOF) {
			return client.Close(ctx)
		} else if err != nil {
			return err
		}
		done, err := s.work(ctx, client)
		if err := cmp.Or(err, tallies.Encode(done)); err != nil {
			return err
		}
	}
}

// work serves sessions until none has come for a while.
func (s shift) work(ctx context.Context, client *servicebus.Client) (done tally, err error) {
	if s.Workers == 0 {
		return done, nil
	}
	var mu sync.Mutex
	count := func() {
		mu.Lock()
		defer mu.Unlock()
		done = tally{done.Done + 1, time.Now()}
	}
	accepting, stop := context.WithCancel(ctx)
	defer stop()
	var group errgroup.Group
	if s.IsProcessor {
		p, err := client.NewSessionProcessorForQueue(sessionQueue, func(context.Context, *servicebus.ReceivedMessage) error {
			count()
			return nil
		}, &servicebus.ProcessorOptions{Concurrency: s.Workers})
		if err != nil {
			return done, err
		}
		group.Go(func() error { return p.Run(accepting) })
	}
	for i := 0; i < s.Workers && !s.IsProcessor; i++ {
		group.Go(func() error {
			for {
				session, err := client.AcceptNextSessionForQueue(accepting, sessionQueue, nil)
				if err != nil && accepting.Err() != nil {
					return nil
				} else if err != nil {
					return err
				}
				if err := takeOne(ctx, session); err != nil {
					return err
				}
				count()
			}
		})
	}
	for before, now := -1, 0; now != before; {
		time.Sleep(sessionsQuiet)
		mu.Lock()
		before, now = now, done.Done
		mu.Unlock()
	}
	stop()
	err = group.Wait()
	return done, err
}

// takeOne receives and completes a message, and closes the session.
func takeOne(ctx context.Context, session *servicebus.SessionReceiver) error {
	messages, err := session.ReceiveMessages(ctx, 1, nil)
	if err == nil {
		err = session.CompleteMessage(ctx, messages[0], nil)
	}
	return errors.Join(err, session.Close(ctx))
}

// measureSessionReplies times a request whose reply comes in a new session, which another client keeps, beside one whose reply comes in a plain queue.
func measureSessionReplies(ctx context.Context, a *arena, r *report) error {
	const replyQueue = "replies"
	server, err := servicebus.NewClientFromConnectionString(a.url, nil)
	if err != nil {
		return err
	}
	a.later(func() error { return server.Close(context.WithoutCancel(ctx)) })
	if err := cmp.Or(a.ensureSessions(ctx), a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: replyQueue}}, nil)); err != nil {
		return err
	}
	toSession, sessionErr := server.NewSender(sessionQueue, nil)
	toQueue, queueErr := server.NewSender(replyQueue, nil)
	requests, senderErr := a.client.NewSender(queue, nil)
	replies, receiverErr := a.client.NewReceiverForQueue(replyQueue, nil)
	echo, echoErr := server.NewProcessorForQueue(queue, func(ctx context.Context, m *servicebus.ReceivedMessage) error {
		if m.ReplyToSessionID == nil {
			return toQueue.SendMessage(ctx, &servicebus.Message{Body: m.Body}, nil)
		}
		return toSession.SendMessage(ctx, &servicebus.Message{Body: m.Body, SessionID: m.ReplyToSessionID}, nil)
	}, nil)
	if err := cmp.Or(sessionErr, queueErr, senderErr, receiverErr, echoErr, a.keepSessions(ctx, server)); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	var serving errgroup.Group
	serving.Go(func() error { return echo.Run(running) })

	p50 := func(call func() error) func() (float64, error) {
		return func() (float64, error) {
			var micros series
			for range a.featureSingles() {
				began := time.Now()
				if err := call(); err != nil {
					return 0, err
				}
				micros = append(micros, float64(time.Since(began))/float64(time.Microsecond))
			}
			return micros.median(), nil
		}
	}
	bySession, plain, err := a.alternate(p50(func() error {
		id := rand.Text()
		session, err := a.client.AcceptSessionForQueue(ctx, sessionQueue, id, nil)
		if err != nil {
			return err
		}
		if err := requests.SendMessage(ctx, &servicebus.Message{Body: a.body, ReplyToSessionID: &id}, nil); err != nil {
			return err
		}
		return takeOne(ctx, session)
	}), p50(func() error {
		if err := requests.SendMessage(ctx, &servicebus.Message{Body: a.body}, nil); err != nil {
			return err
		}
		return completeEach(ctx, replies, 1)
	}))
	r.add(row{"request and reply by session, p50", a.queueType, "%.0f µs", bySession, "by plain queues", plain, atMost(3)})
	stop()
	return errors.Join(err, serving.Wait())
}
