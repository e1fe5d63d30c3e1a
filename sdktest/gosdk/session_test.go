package gosdk_test

import (
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/relbus/relbus/mapping"
)

func inSession(id string, bodies ...string) []*azservicebus.Message {
	messages := texts(bodies...)
	for _, m := range messages {
		m.SessionID = &id
	}
	return messages
}

func TestASessionHasOneOwnerAndKeepsItsOrderAndState(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{RequiresSession: true})
		f.send("q", inSession("s", "a", "b", "c")...)
		first := get(f.AcceptNextSessionForQueue(f.ctx, "q", nil))(f)
		f.equal([]any{first.SessionID(), time.Until(first.LockedUntil()).Round(time.Minute) <= time.Minute, first.LockedUntil().After(time.Now())}, []any{"s", true, true})
		f.fails(errorOf(f.AcceptSessionForQueue(f.ctx, "q", "s", nil)), "session-cannot-be-locked")
		f.equal(get(first.GetSessionState(f.ctx, nil))(f) == nil, true)
		f.ok(first.SetSessionState(f.ctx, []byte("after a"), nil))
		f.ok(first.RenewSessionLock(f.ctx, nil))
		f.equal(bodiesOf(get(first.PeekMessages(f.ctx, 10, nil))(f)), []string{"a", "b", "c"})
		messages := f.receive(first, 2)
		f.ok(first.CompleteMessage(f.ctx, messages[0], nil))
		f.ok(first.Close(f.ctx))

		second := get(f.AcceptSessionForQueue(f.ctx, "q", "s", nil))(f)
		f.equal(string(get(second.GetSessionState(f.ctx, nil))(f)), "after a")
		f.ok(second.SetSessionState(f.ctx, nil, nil))
		f.equal(get(second.GetSessionState(f.ctx, nil))(f) == nil, true)
		b := f.receive(second, 1)[0]
		f.ok(second.DeferMessage(f.ctx, b, nil))
		f.ok(second.CompleteMessage(f.ctx, get(second.ReceiveDeferredMessages(f.ctx, []int64{*b.SequenceNumber}, nil))(f)[0], nil))
		f.equal(string(b.Body), "b")
		f.holds(second, "c")
	})
}

func TestSessionsAreListed(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{RequiresSession: true})
		f.send("q", append(inSession("", "a"), inSession("two", "b")...)...)
		var ids []string
		for pager := f.NewListSessionsForQueuePager("q", nil); pager.More(); {
			ids = append(ids, get(pager.NextPage(f.ctx))(f).Sessions...)
		}
		f.equal(ids, []string{"", "two"})
		f.holds(get(f.AcceptSessionForQueue(f.ctx, "q", "", nil))(f), "a")
	})
}

func TestAnExpiredSessionGoesToTheNextOwner(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{RequiresSession: true, LockDuration: 3 * time.Second})
		f.send("q", inSession("s", "a")...)
		first := get(f.AcceptSessionForQueue(f.ctx, "q", "s", nil))(f)
		f.receive(first, 1)
		second := get(f.patient().AcceptNextSessionForQueue(f.ctx, "q", nil))(f)
		f.equal(f.receive(second, 1)[0].DeliveryCount, uint32(2))
		f.failsWith(first.RenewSessionLock(f.ctx, nil), azservicebus.CodeLockLost, "accept the session again")
	})
}
