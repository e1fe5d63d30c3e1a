package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

// In a chaos run the sender also sends to sessions, and two more children share those: one with a processor and one with receivers.

const (
	roleChatProcessor, roleChatReceiver = "session processor", "session receiver"
	// A blocked session has more messages than a keeper's window, and its first fails until it is so old. So the keeper must park.
	blockedLength, blockedFor = 600, 5 * time.Second
)

var (
	chaosChats = servicebus.Queue{Name: "chats", Settings: servicebus.Settings{RequiresSession: true, MaxDeliveryCount: 1000, LockDuration: 20 * time.Second}}
	chatRoles  = []string{roleChatProcessor, roleChatReceiver}

	// Each of these befalls one child and then the other, and so the keeper at least once.
	chaosSessionFaults = []chaosFault{
		sessionFault("session children killed", func(r *chaosRun, role string) {
			r.children[role].kill()
			r.start(role)
		}),
		sessionFault("session children stopped", func(r *chaosRun, role string) {
			r.stop(role)
			r.start(role)
		}),
		sessionFault("session children frozen", func(r *chaosRun, role string) {
			pid := strconv.Itoa(r.children[role].cmd.Process.Pid)
			r.ok(exec.CommandContext(r.ctx, "kill", "-STOP", pid).Run())
			time.Sleep(4 * chaosHeartbeat)
			r.ok(exec.CommandContext(r.ctx, "kill", "-CONT", pid).Run())
		}),
	}

	errNotYet = errors.New("not yet")
)

func sessionFault(name string, befall func(r *chaosRun, role string)) chaosFault {
	return chaosFault{name: name, sparesSender: true, inject: func(r *chaosRun) {
		for _, role := range chatRoles {
			befall(r, role)
			r.awaitSessions("after the " + role + " suffered")
		}
	}}
}

// awaitSessions waits until well more of their messages have been handled than may be on their way already.
func (r *chaosRun) awaitSessions(when string) {
	if r.plan.HasSessions {
		before := r.ledger.featureCounts()
		before[featureSessions] += 10
		r.awaitFeatures(when, before, featureSessions)
	}
}

// drainSessions waits until each confirmed message has been handled, and returns what is wrong.
func (r *chaosRun) drainSessions() (findings []string) {
	for progress, fewest := time.Now(), -1; ; time.Sleep(250 * time.Millisecond) {
		var audit sessionAudit
		r.ledger.update(func() { audit = auditSessions(r.ledger.chats) })
		if fewest < 0 || audit.lost < fewest {
			progress, fewest = time.Now(), audit.lost
		}
		if audit.lost == 0 || time.Since(progress) > r.plan.patience {
			r.t.Logf("%d messages in %d sessions: %d lost, %d duplicates", audit.confirmed, audit.sessions, audit.lost, audit.duplicates)
			return audit.findings
		}
	}
}

// chat sends to sessions of three kinds: a few that last, many of one message, and blocked ones.
func (c *child) chat(ctx context.Context) error {
	if !c.Chaos.HasSessions {
		<-ctx.Done()
		return nil
	}
	sender, err := c.client.NewSender(chaosChats.Name, nil)
	if err != nil {
		return err
	}
	// The next message must not be sent before this one is known to have arrived.
	send := func(id string, first, count int) {
		for ctx.Err() == nil && c.call(ctx, "send to a session", func(ctx context.Context) error {
			batch, err := sender.NewMessageBatch(ctx, nil)
			for n := first; n < first+count && err == nil; n++ {
				err = batch.AddMessage(&servicebus.Message{SessionID: &id, Body: strconv.AppendInt(nil, int64(n), 10)}, nil)
			}
			if err == nil {
				err = sender.SendMessageBatch(ctx, batch, nil)
			}
			if err == nil {
				chaosEvent{Kind: eventChatSent, Name: id, N: int64(first), Count: int64(count)}.tell()
			}
			return err
		}) != nil {
			chaosRest(ctx, 100*time.Millisecond)
		}
	}
	const lasting, blockedEvery = 4, 400
	for i := 0; ctx.Err() == nil; i++ {
		send(fmt.Sprint("lasting ", i%lasting), i/lasting, 1)
		if send(fmt.Sprint("single ", i), 0, 1); i%blockedEvery == 0 {
			send(fmt.Sprint("blocked ", i), 0, blockedLength)
		}
		chaosRest(ctx, 50*time.Millisecond)
	}
	return nil
}

// chatOwners numbers this child's locks.
var chatOwners atomic.Int64

// chatOwner is one lock on a session, as far as its holder can tell.
type chatOwner struct {
	name     string
	since    time.Time
	getState func(context.Context) ([]byte, error)
	setState func(context.Context, []byte) error
}

func newChatOwner() chatOwner {
	return chatOwner{name: fmt.Sprint(os.Getpid(), "/", chatOwners.Add(1)), since: time.Now()}
}

// handle keeps the highest number so far as the session's state.
func (o chatOwner) handle(ctx context.Context, m *servicebus.ReceivedMessage) error {
	id := *m.SessionID
	n, err := strconv.ParseInt(string(m.Body), 10, 64)
	if err != nil {
		return err
	}
	chaosEvent{Kind: eventChatSeen, Name: id, N: n, At: time.Now()}.tell()
	if n == 0 && strings.HasPrefix(id, "blocked") && time.Since(*m.EnqueuedTime) < blockedFor || n%7 == 3 && m.DeliveryCount == 1 {
		return errNotYet
	}
	turn := chatTurn{Owner: o.name, Since: o.since, ReadAt: time.Now(), Read: -1}
	state, err := o.getState(ctx)
	if err == nil && state != nil {
		turn.Read, err = strconv.ParseInt(string(state), 10, 64)
	}
	if turn.WroteAt = time.Now(); err == nil {
		err = o.setState(ctx, strconv.AppendInt(nil, max(n, turn.Read), 10))
	}
	if err == nil {
		chaosEvent{Kind: eventChatDone, Name: id, N: n, At: time.Now(), Turn: turn}.tell()
	}
	return err
}

func (c *child) processChats(ctx context.Context) error {
	processor, err := c.client.NewSessionProcessorForQueue(chaosChats.Name, func(ctx context.Context, m *servicebus.ReceivedMessage) error {
		owner := newChatOwner()
		owner.getState, owner.setState = servicebus.SessionState, servicebus.SetSessionState
		return owner.handle(ctx, m)
	}, &procOptions{Concurrency: 4, RetryDelay: procDelay(200 * time.Millisecond), DrainTimeout: 5 * time.Second})
	if err != nil {
		return err
	}
	return processor.Run(ctx)
}

func (c *child) receiveChats(ctx context.Context) error {
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			for ctx.Err() == nil {
				session, err := c.client.AcceptNextSessionForQueue(ctx, chaosChats.Name, nil)
				if err == nil {
					err = errors.Join(serveChat(ctx, session), session.Close(ctx))
				}
				if err != nil && ctx.Err() == nil {
					chaosEvent{Kind: eventError, Name: "session", Text: err.Error()}.tell()
					chaosRest(ctx, 100*time.Millisecond)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// serveChat holds a session until it is idle, for two seconds at most.
func serveChat(ctx context.Context, session *servicebus.SessionReceiver) error {
	owner := newChatOwner()
	owner.getState = func(ctx context.Context) ([]byte, error) { return session.GetSessionState(ctx, nil) }
	owner.setState = func(ctx context.Context, state []byte) error { return session.SetSessionState(ctx, state, nil) }
	for time.Since(owner.since) < 2*time.Second {
		waiting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		messages, err := session.ReceiveMessages(waiting, 1, nil)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		if err = owner.handle(ctx, messages[0]); errors.Is(err, errNotYet) {
			chaosRest(ctx, 100*time.Millisecond)
			err = session.AbandonMessage(ctx, messages[0], nil)
		} else if err == nil {
			err = session.CompleteMessage(ctx, messages[0], nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
