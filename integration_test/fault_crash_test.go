package integration_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/servicebus"
)

// faultLines gathers what children say.
type faultLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *faultLines) hear(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

func (l *faultLines) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

// receivePoison completes messages and says which, but dies of one called "poison".
func (c *child) receivePoison(ctx context.Context) error {
	receiver, err := c.client.NewReceiverForQueue("jobs", nil)
	for err == nil {
		var messages []*servicebus.ReceivedMessage
		messages, err = receiver.ReceiveMessages(ctx, c.Batch, nil)
		for _, m := range messages {
			if string(m.Body) == "poison" {
				childDie()
			}
			if err := receiver.CompleteMessage(ctx, m, nil); err != nil {
				return err
			}
			childSay("%s", m.Body)
		}
	}
	return err
}

func TestFaultKillerMessageIsDeadLettered(t *testing.T) {
	t.Parallel()
	for _, batch := range []int{1, 10} {
		t.Run(fmt.Sprint("BatchOf", batch), func(t *testing.T) {
			onBroker(t, func(t *testing.T, f *fixture) { faultKiller(t, f, batch) })
		})
	}
}

func faultKiller(t *testing.T, f *fixture, batch int) {
	const maxDeliveries = 3
	f.ensure(servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: maxDeliveries}})
	innocent := faultNumbers(40)
	f.send("jobs", texts(slices.Insert(slices.Clone(innocent), 22, "poison")...)...)

	var said faultLines
	completed := func() []string { return slices.Compact(slices.Sorted(slices.Values(said.all()))) }
	direct, job := newBrokerConn(t, f.url), childJob{Role: "poisoned", URL: f.url, Batch: batch}
	worker, crashes := startChild(t, job, said.hear), 0
	f.until("each message is completed or dead", func() bool {
		if worker.isGone() {
			worker, crashes = startChild(t, job, said.hear), crashes+1
		}
		return len(completed())+faultReady(f, direct, "jobs-DLQ") > len(innocent)
	})
	f.equal(completed(), slices.Sorted(slices.Values(innocent)))
	dead := f.receiveOne(f.deadReceiver("jobs"))
	f.equal([]string{string(dead.Body), *dead.DeadLetterReason}, []string{"poison", deadletter.ReasonMaxDeliveryCount})
	// A crash is not counted on a first delivery, nor behind many other returned messages.
	if crashes < maxDeliveries || crashes > 3*maxDeliveries {
		t.Errorf("it took %d crashes, with a MaxDeliveryCount of %d", crashes, maxDeliveries)
	}
}

// ownSession takes ten messages of a session, completes three, and keeps the rest.
func (c *child) ownSession(ctx context.Context) error {
	session, err := c.client.AcceptNextSessionForQueue(ctx, "chats", nil)
	if err != nil {
		return err
	}
	for i := range 10 {
		messages, err := session.ReceiveMessages(ctx, 1, nil)
		if err == nil && i < 3 {
			err = session.CompleteMessage(ctx, messages[0], nil)
		}
		if err != nil {
			return err
		}
	}
	if err := session.SetSessionState(ctx, []byte("three done"), nil); err != nil {
		return err
	}
	childSay("holding")
	<-ctx.Done()
	return nil
}

func TestFaultSessionOutlivesItsOwner(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "chats", Settings: servicebus.Settings{RequiresSession: true}})
		bodies := faultNumbers(60)
		messages := texts(bodies...)
		for _, m := range messages {
			m.SessionID = new("ann")
		}
		f.send("chats", messages...)

		var said faultLines
		owner := startChild(t, childJob{Role: "owner", URL: f.url}, said.hear)
		f.until("the owner speaks", func() bool { return len(said.all()) > 0 })
		f.equal(said.all(), []string{"holding"})
		_, err := f.AcceptSessionForQueue(f.ctx, "chats", "ann", nil)
		f.fails(err, "locked")

		owner.kill()
		heir, err := f.AcceptNextSessionForQueue(f.within(receiveDeadline), "chats", nil)
		f.ok(err)
		state, err := heir.GetSessionState(f.ctx, nil)
		f.ok(err)
		f.equal(string(state), "three done")
		f.holds(heir, bodies[3:]...)
	})
}
