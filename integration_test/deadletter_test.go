package integration_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

var dlqJobs = servicebus.Queue{Name: "jobs"}

func dlqOf(f *fixture, entity servicebus.Entity, options *deadletter.Options) *deadletter.Queue {
	f.t.Helper()
	dead, err := deadletter.New(f.Client, entity, options)
	f.ok(err)
	return dead
}

// dlqKill dead-letters the next n messages of an entity, each with its subject as the reason.
func dlqKill(f *fixture, path string, n int) {
	f.t.Helper()
	receiver := f.receiver(path)
	for _, m := range f.receive(receiver, n) {
		f.ok(receiver.DeadLetterMessage(f.ctx, m, &servicebus.DeadLetterOptions{Reason: m.Subject, ErrorDescription: new("about " + m.MessageID)}))
	}
	f.ok(receiver.Close(f.ctx))
}

// dlqFill gives the queue "jobs" the dead letters 0 to n-1, with the reasons "even" and "odd".
func dlqFill(f *fixture, n int) (bodies []string) {
	f.t.Helper()
	f.ensure(dlqJobs)
	var lines strings.Builder
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i))
		fmt.Fprintf(&lines, `{"format":"relbus-dead-letter","version":1,"messageId":"%d","body":"%[1]d","headers":`+
			`{"relbus-dead-source":"jobs","relbus-dead-at":%d,"DeadLetterReason":%q}}`+"\n", i, dlqDiedAt(i).UnixMilli(), []string{"even", "odd"}[i%2])
	}
	imported, err := dlqOf(f, dlqJobs, nil).Import(f.ctx, strings.NewReader(lines.String()))
	f.ok(err)
	f.equal(imported, n)
	return bodies
}

func dlqDiedAt(i int) time.Time { return time.Date(1999, 1, 1, i, 0, 0, 0, time.UTC) }

func dlqLetters(f *fixture, dead *deadletter.Queue, s *deadletter.Selection) (letters []*deadletter.Letter) {
	f.t.Helper()
	for letter, err := range dead.List(f.ctx, s) {
		f.ok(err)
		letters = append(letters, letter)
	}
	return letters
}

func dlqBodies(f *fixture, dead *deadletter.Queue, s *deadletter.Selection) (bodies []string) {
	f.t.Helper()
	for _, letter := range dlqLetters(f, dead, s) {
		bodies = append(bodies, string(letter.Body))
	}
	return bodies
}

func dlqRedrive(f *fixture, dead *deadletter.Queue, s *deadletter.Selection, want int) {
	f.t.Helper()
	result, err := dead.Redrive(f.ctx, s, nil)
	f.ok(err)
	f.equal(result, deadletter.RedriveResult{Redriven: want})
}

func dlqReady(f *fixture, entity servicebus.Entity) count.Counts {
	f.t.Helper()
	counts, err := core.BusOf(f.Client).Counter.Counts(f.ctx, []catalog.Entity{{Definition: entity.Definition()}}, true)
	f.ok(err)
	return counts[0]
}

func TestDeadletterListsWhoeverKilled(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 1}})
		dead, began := dlqOf(f, dlqJobs, nil), time.Now()
		f.equal(dlqBodies(f, dead, nil), []string{})
		f.send("jobs", &servicebus.Message{Body: []byte("late"), TimeToLive: new(time.Millisecond)})
		f.until("the broker has expired it", func() bool { return len(dlqLetters(f, dead, nil)) == 1 })
		f.send("jobs", &servicebus.Message{Body: []byte("bad"), Subject: new("BadInput"), MessageID: new("m1")})
		dlqKill(f, "jobs", 1)
		f.send("jobs", texts("poison")...)
		receiver := f.receiver("jobs")
		f.ok(receiver.AbandonMessage(f.ctx, f.receiveOne(receiver), nil))

		var got []string
		letters := dlqLetters(f, dead, nil)
		for _, l := range letters {
			got = append(got, fmt.Sprint(string(l.Body), " ", l.Reason, " ", l.Source, " ", l.Count))
			f.equal(l.DiedAt.Sub(began).Abs() < time.Minute && l.Description != "", true)
		}
		f.equal(got, []string{"late TTLExpiredException jobs 1", "bad BadInput jobs 1", "poison MaxDeliveryCountExceeded jobs 1"})
		f.equal(letters[1].Description, "about m1")
	})
}

func TestDeadletterRedriveReachesOneSubscription(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		high := servicebus.FilteredSubscription{Topic: "t", Name: "high", Value: "high"}
		f.ensure(high, servicebus.FilteredSubscription{Topic: "t", Name: "twin", Value: "high"}, servicebus.Subscription{Topic: "t", Name: "all"})
		f.send("t", &servicebus.Message{Body: []byte("job"), Subject: new("high"), ApplicationProperties: map[string]any{"n": int32(7)}})
		dead := dlqOf(f, high, nil)
		for deaths := 1; deaths <= 2; deaths++ {
			dlqKill(f, "t/high", 1)
			f.equal(dlqLetters(f, dead, nil)[0].Count, deaths)
			dlqRedrive(f, dead, nil, 1)
		}
		m := f.receiveOne(f.receiver("t/high"))
		f.equal([]any{*m.Subject, m.ApplicationProperties, m.DeliveryCount, m.DeadLetterReason}, []any{"high", map[string]any{"n": int32(7)}, uint32(1), (*string)(nil)})
		f.holds(f.receiver("t/twin"), "job")
		f.holds(f.receiver("t/all"), "job")
		f.equal(dlqBodies(f, dead, nil), []string{})
	})
}

func TestDeadletterSelections(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		dlqFill(f, 9)
		dead := dlqOf(f, dlqJobs, nil)
		groups, err := dead.Summarize(f.ctx, nil)
		f.ok(err)
		f.equal(groups, []deadletter.Group{
			{Reason: "even", Letters: 5, Oldest: dlqDiedAt(0), Newest: dlqDiedAt(8)},
			{Reason: "odd", Letters: 4, Oldest: dlqDiedAt(1), Newest: dlqDiedAt(7)},
		})
		f.equal(dlqBodies(f, dead, &deadletter.Selection{DiedAfter: dlqDiedAt(2), DiedBefore: dlqDiedAt(5)}), []string{"3", "4"})
		dlqRedrive(f, dead, &deadletter.Selection{MessageIDs: []string{"4"}}, 1)
		dlqRedrive(f, dead, &deadletter.Selection{Reasons: []string{"odd"}, Limit: 2}, 2)
		dlqRedrive(f, dead, &deadletter.Selection{Match: func(l *deadletter.Letter) bool { return string(l.Body) == "8" }}, 1)
		f.holds(f.receiver("jobs"), "4", "1", "3", "8")

		for _, step := range []struct {
			selection *deadletter.Selection
			purged    int
			left      []string
		}{
			{&deadletter.Selection{MessageIDs: []string{}}, 0, []string{"0", "2", "5", "6", "7"}},
			{&deadletter.Selection{Reasons: []string{"odd"}}, 2, []string{"0", "2", "6"}},
			{&deadletter.Selection{Limit: 1}, 1, []string{"2", "6"}},
			{nil, 2, nil},
		} {
			purged, err := dead.Purge(f.ctx, step.selection)
			f.ok(err)
			f.equal(purged, step.purged)
			f.equal(dlqBodies(f, dead, nil), step.left)
		}
	})
}

// Those that stay are held on several channels. The second purge ends early, with some behind it that the first has given back.
func TestDeadletterPurgeAmongThousandsKeepsTheirOrder(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		bodies, dead := dlqFill(f, 5000), dlqOf(f, dlqJobs, nil)
		for _, s := range []deadletter.Selection{{Reasons: []string{"even"}}, {MessageIDs: []string{"1", "4001"}, Limit: 2}} {
			_, err := dead.Purge(f.ctx, &s)
			f.ok(err)
		}
		var left []string
		for i := 3; i < len(bodies); i += 2 {
			if i != 4001 {
				left = append(left, bodies[i])
			}
		}
		f.equal(dlqBodies(f, dead, nil), left)
	})
}

func TestDeadletterRedriveStopsAtItsFirstDepth(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		bodies, diedAgain := dlqFill(f, 8), 0
		dead := dlqOf(f, dlqJobs, &deadletter.Options{Progress: func(done, total int) {
			f.equal(total, 8)
			if done > diedAgain {
				dlqKill(f, "jobs", done-diedAgain)
				diedAgain = done
			}
		}})
		dlqRedrive(f, dead, nil, 8)
		f.equal(dlqBodies(f, dlqOf(f, dlqJobs, nil), nil), bodies)
	})
}

func TestDeadletterInterruptedRedrive(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		bodies := dlqFill(f, 30)
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		began := time.Now()
		result, err := dlqOf(f, dlqJobs, &deadletter.Options{Progress: func(done, _ int) {
			if done == 7 {
				cancel()
			}
		}}).Redrive(ctx, nil, &deadletter.RedriveOptions{PerSecond: 10})
		f.equal([]any{errors.Is(err, context.Canceled), result.Redriven}, []any{true, 7})
		if f.offline {
			f.equal(time.Since(began).Round(100*time.Millisecond), 600*time.Millisecond)
		}
		f.holds(f.receiver("jobs"), bodies[:7]...)
		f.equal(dlqBodies(f, dlqOf(f, dlqJobs, nil), nil), bodies[7:])
	})
}

func TestDeadletterListingChangesNothing(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		bodies := dlqFill(f, 12)
		dead := dlqOf(f, dlqJobs, nil)
		for range 30 {
			f.equal(dlqBodies(f, dead, nil), bodies)
			for _, err := range dead.List(f.ctx, nil) {
				f.ok(err)
				break
			}
		}
		f.holds(f.deadReceiver("jobs"), bodies...)
	})
}

func TestDeadletterOfATopic(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		topic := servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}}
		f.ensure(topic, servicebus.Topic{Name: "plain"})
		f.send("t", about("a"), about("b"))
		dead := dlqOf(f, topic, nil)
		letter := dlqLetters(f, dead, nil)[0]
		f.equal([]string{letter.Reason, letter.Source}, []string{deadletter.ReasonUnrouted, "t"})
		f.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "s", Value: "b"})
		result, err := dead.Redrive(f.ctx, nil, nil)
		f.ok(err)
		f.equal(result, deadletter.RedriveResult{Redriven: 1, Unrouted: 1})
		f.holds(f.receiver("t/s"), "b")
		f.equal(dlqBodies(f, dead, nil), []string{"a"})

		_, err = dlqOf(f, servicebus.Topic{Name: "plain"}, nil).Summarize(f.ctx, nil)
		f.failsWith(err, servicebus.CodeNotFound, "CaptureUnrouted")
		_, err = dlqOf(f, dlqJobs, nil).Purge(f.ctx, nil)
		f.failsWith(err, servicebus.CodeNotFound, "jobs-DLQ")
	})
}

func TestDeadletterExportAndImport(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		other := servicebus.Queue{Name: "other"}
		f.ensure(dlqJobs, other)
		f.send("jobs", &servicebus.Message{
			Body: []byte{0, 0xff, '\n'}, Subject: new("why"), SessionID: new(""), CorrelationID: new("\xfe"), TimeToLive: new(time.Hour),
			ApplicationProperties: map[string]any{"i": int8(-1), "u": uint64(1 << 63), "f": 2.0, "t": time.UnixMilli(5).UTC(), "b": []byte{1}, "nil": nil},
		}, &servicebus.Message{})
		dlqKill(f, "jobs", 2)
		var file bytes.Buffer
		source, target := dlqOf(f, dlqJobs, nil), dlqOf(f, other, nil)
		exported, err := source.Export(f.ctx, &file, nil)
		f.ok(err)
		f.equal(exported, 2)

		damaged := file.String() + "\n{\"format\":\n"
		imported, err := target.Import(f.ctx, strings.NewReader(damaged))
		f.fails(err, "line 4")
		f.equal([]int{imported, len(dlqLetters(f, target, nil))}, []int{0, 0})
		imported, err = target.Import(f.ctx, io.MultiReader(strings.NewReader(damaged))) // It cannot seek.
		f.fails(err, "line 4")
		f.equal(imported, 2)
		f.equal(dlqLetters(f, target, nil), dlqLetters(f, source, nil))
	})
}

// Somebody else's quorum queues drop a message that is returned 20 times, and looking at one returns it.
func TestDeadletterOnAForeignQuorumQueue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	address, _, _ := strings.Cut(f.url, "?")
	conn, err := amqp.Dial(address)
	f.ok(err)
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	f.ok(err)
	for exchange, queue := range map[string]string{"jobs": "jobs", "jobs-DLE": "jobs-DLQ"} {
		arguments := amqp.Table{"x-queue-type": "quorum"}
		if queue == "jobs" {
			arguments["x-dead-letter-exchange"] = "jobs-DLE"
		}
		f.ok(ch.ExchangeDeclare(exchange, "fanout", true, false, false, false, nil))
		_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
		f.ok(err)
		f.ok(ch.QueueBind(queue, "", exchange, false, nil))
	}
	bodies := []string{"a", "b", "c", "d", "e"}
	headers := amqp.Table{"x-theirs": amqp.Table{"list": []any{int16(1), "two", time.Unix(3, 0).UTC()}}}
	deliveries, err := ch.Consume("jobs", "rejecter", false, false, false, false, nil)
	f.ok(err)
	for _, body := range bodies {
		f.ok(ch.PublishWithContext(f.ctx, "jobs", "key", false, false, amqp.Publishing{Body: []byte(body), Headers: headers, Type: "T", AppId: "A", Priority: 2}))
		f.ok((<-deliveries).Reject(false))
	}
	dead := dlqOf(f, dlqJobs, nil)
	f.until("all are dead", func() bool { return dlqReady(f, dlqJobs).Dead == len(bodies) })
	for range 30 {
		f.equal(dlqBodies(f, dead, nil), bodies)
	}
	f.equal(dlqLetters(f, dead, nil)[0].Reason, deadletter.ReasonRejected)

	var file bytes.Buffer
	_, err = dead.Export(f.ctx, &file, nil)
	f.ok(err)
	_, err = dead.Purge(f.ctx, nil)
	f.ok(err)
	_, err = dead.Import(f.ctx, &file)
	f.ok(err)
	dlqRedrive(f, dead, nil, len(bodies))
	for _, body := range bodies {
		d := <-deliveries
		f.equal([]any{string(d.Body), d.Headers["x-theirs"], d.Type, d.AppId, d.Priority}, []any{body, headers["x-theirs"], "T", "A", uint8(2)})
	}
}
