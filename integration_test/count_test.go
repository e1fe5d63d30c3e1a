package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/servicebus"
)

// lateHelpers has a helper queue tell its depth only once a time has come.
type lateHelpers struct {
	broker.Conn
	until *time.Time
}

func (c lateHelpers) StatQueue(ctx context.Context, queue string) (broker.QueueStats, error) {
	if _, isHelper := naming.ParseHelper(queue); isHelper {
		time.Sleep(time.Until(*c.until))
	}
	return c.Conn.StatQueue(ctx, queue)
}

func TestAMessageThatFallsDueDuringACountIsCounted(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		var afterDue time.Time
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return lateHelpers{conn, &afterDue} })
		f.ensure(servicebus.Queue{Name: "q"})
		due := time.Now().Add(time.Second)
		_, err := f.sender("q").ScheduleMessages(f.ctx, texts("a"), due, nil)
		f.ok(err)

		afterDue = due.Add(time.Second)
		counts, err := f.admin().GetQueueRuntimeProperties(f.ctx, "q", nil)
		f.ok(err)
		f.equal(time.Now().Before(afterDue), false)
		f.equal([]int32{counts.ScheduledMessageCount, counts.ActiveMessageCount}, []int32{0, 1})
	})
}
