package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/cli"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/servicebus"
)

const (
	// moveDelay is that of a schedule: longer than a test takes, and short enough to sleep through offline.
	moveDelay = testDeadline * 3 / 4
	// moveAge is how much of its time to live a message uses up before it moves.
	moveAge = time.Second
)

// secondBus is an empty bus of the same kind as f's.
func (f *fixture) secondBus() *fixture {
	f.t.Helper()
	if !f.offline {
		return newFixture(f.t, testbroker.VHost(f.t))
	}
	return newOfflineFixture(f.t)
}

func newOfflineFixture(t *testing.T) *fixture {
	t.Helper()
	name := uuid.NewString()
	t.Cleanup(func() { memory.Drop(name) })
	return newFixture(t, "memory://"+name)
}

// move wants an exit code, and returns what became of the first source.
func (f *fixture) move(code int, args ...string) view.MovedEntity {
	f.t.Helper()
	var result view.Move
	f.cli(code, append([]string{"move", "--json"}, args...)...).decode(&result)
	return result.Entities[0]
}

// drained is holds with a receiver of its own, which takes no later message.
func (f *fixture) drained(path string, bodies ...string) {
	f.t.Helper()
	r := f.receiver(path)
	f.holds(r, bodies...)
	f.ok(r.Close(f.ctx))
}

// moveSession locks a session of a queue until the returned receiver is closed.
func (f *fixture) moveSession(queue, id string) *servicebus.SessionReceiver {
	f.t.Helper()
	session, err := f.AcceptSessionForQueue(f.ctx, queue, id, nil)
	f.ok(err)
	return session
}

func (f *fixture) giveState(queue, id, state string) {
	f.t.Helper()
	session := f.moveSession(queue, id)
	f.ok(errors.Join(session.SetSessionState(f.ctx, []byte(state), nil), session.Close(f.ctx)))
}

// sessionHas wants a state and these first messages, and completes those.
func (f *fixture) sessionHas(queue, id, state string, bodies ...string) {
	f.t.Helper()
	session := f.moveSession(queue, id)
	got, err := session.GetSessionState(f.ctx, nil)
	f.ok(err)
	f.equal(string(got), state)
	f.equal(f.take(session, len(bodies)), bodies)
	f.ok(session.Close(f.ctx))
}

func moveBodies(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i))
	}
	return bodies
}

// moveWholeMessage has every section, and a property of each type.
func moveWholeMessage() *servicebus.AMQPAnnotatedMessage {
	at := time.UnixMilli(1_700_000_000_123).UTC()
	return &servicebus.AMQPAnnotatedMessage{
		Header:              &servicebus.AMQPAnnotatedMessageHeader{Durable: true, Priority: 7, TTL: time.Hour},
		DeliveryAnnotations: map[any]any{"x-hop": "first"},
		MessageAnnotations:  map[any]any{"x-opt-partition-key": "p", "x-mine": int32(1)},
		Properties: &servicebus.AMQPAnnotatedMessageProperties{
			MessageID: amqp.UUID{1, 2}, CorrelationID: uint64(9), ContentType: new("text/plain"), ContentEncoding: new("identity"), Subject: new("high"),
			To: new("there"), ReplyTo: new("back"), GroupID: new("s"), ReplyToGroupID: new("r"), GroupSequence: new(uint32(3)), CreationTime: &at, UserID: []byte("me"),
		},
		ApplicationProperties: map[string]any{
			"i8": int8(-1), "u16": uint16(2), "i32": int32(3), "u64": uint64(1 << 63), "f32": float32(1.5), "f64": 2.0, "yes": true, "void": nil,
			"text": "é", "bytes": []byte{0}, "at": at, "span": time.Minute, "uuid": amqp.UUID{3}, "CC": "escaped", "DeadLetterReason": "not dead",
		},
		Body:   servicebus.AMQPAnnotatedMessageBody{Sequence: [][]any{{int16(1), "two"}, {map[string]any{"k": 3.5}}}},
		Footer: map[any]any{"x-hash": []byte{4}},
	}
}

// isCopyOf wants all that the sender gave, and the same moment of expiry.
func (f *fixture) isCopyOf(got, original *servicebus.ReceivedMessage) {
	f.t.Helper()
	if off := got.ExpiresAt.Sub(*original.ExpiresAt).Abs(); off > moveAge/2 {
		f.t.Fatalf("the copy expires %v apart from the original", off)
	}
	for _, m := range []*servicebus.AMQPAnnotatedMessage{got.RawAMQPMessage, original.RawAMQPMessage} {
		m.Header.TTL, m.DeliveryTag = 0, nil
		for _, name := range []string{"x-opt-sequence-number", "x-opt-enqueued-time", "x-opt-locked-until", "x-opt-lock-token"} {
			delete(m.MessageAnnotations, name)
			delete(m.DeliveryAnnotations, name)
		}
	}
	f.equal(got.RawAMQPMessage, original.RawAMQPMessage)
}

// sendWhole returns the message as a peek shows it, once it has used up some of its time to live.
func (f *fixture) sendWhole(queue string) *servicebus.ReceivedMessage {
	f.t.Helper()
	f.ok(f.sender(queue).SendAMQPAnnotatedMessage(f.ctx, moveWholeMessage(), nil))
	peeked, err := f.receiver(queue).PeekMessages(f.ctx, 1, nil)
	f.ok(err)
	time.Sleep(moveAge)
	return peeked[0]
}

// fillStates gives the queue "jobs" a dead letter, a deferred message, an active one and two schedules, and returns the numbers of the second and the last.
func (f *fixture) fillStates() (deferred, scheduled int64) {
	f.t.Helper()
	f.send("jobs", texts("dead", "deferred")...)
	r := f.receiver("jobs")
	f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), &servicebus.DeadLetterOptions{Reason: new("Bad"), ErrorDescription: new("no good")}))
	deferred = f.deferNext(r, 1)[0]
	f.ok(r.Close(f.ctx))
	f.send("jobs", texts("active")...)
	return deferred, f.schedule("jobs", time.Now().Add(moveDelay), texts("later", "cancelled")...)[1]
}

// hasStates wants what fillStates has made, under the same numbers.
func (f *fixture) hasStates(deferred, scheduled int64) {
	f.t.Helper()
	letter := f.receiveOne(f.deadReceiver("jobs"))
	f.equal([]string{string(letter.Body), *letter.DeadLetterReason, *letter.DeadLetterErrorDescription}, []string{"dead", "Bad", "no good"})
	r := f.receiver("jobs")
	f.equal(f.fetch(r, deferred), []string{"deferred"})
	f.holds(r, "active")
	f.ok(f.sender("jobs").CancelScheduledMessages(f.ctx, []int64{scheduled}, nil))
	peeked, err := r.PeekMessages(f.ctx, 10, nil)
	f.ok(err)
	f.equal(bodiesOf(peeked), []string{"later"})
	f.equal(peeked[0].State, servicebus.MessageStateScheduled)
}

var moveAllStates = view.MessageCounts{Active: 1, Scheduled: 2, Deferred: 1, Dead: 1}

func TestMoveKeepsMessagesWholeAndInOrder(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		// The target has seen one of the ids.
		f.ensure(dlqJobs, servicebus.Queue{Name: "new", Settings: servicebus.Settings{DuplicateWindow: time.Hour}})
		twin := &servicebus.Message{MessageID: new("twin"), Body: []byte("first twin")}
		f.send("new", twin)
		f.drained("new", "first twin")
		original := f.sendWhole("jobs")
		twin.Body = []byte("second twin")
		bodies := moveBodies(60)
		f.send("jobs", append(texts(bodies...), twin)...)

		f.cli(0, "move", "jobs", "new", "--dry-run").prints("Would move 62 messages from jobs to new; nothing would be left.")
		f.cli(0, "move", "jobs", "new").prints("Moved 62 messages from jobs to new; nothing left.")
		r := f.receiver("new")
		f.isCopyOf(f.receiveOne(r), original)
		f.equal(f.take(r, 61), append(bodies, "second twin"))
	})
}

func TestMoveLeavesAForeignMessageAsItWas(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs, servicebus.Queue{Name: "new"})
		ch := f.plainChannel()
		f.plainPublish(ch, "jobs", "job.high", cliForeignMessage())
		f.cli(0, "move", "jobs", "new")
		key, got := f.plainGet(ch, "new")
		f.equal(key, "job.high")
		f.equal(got, cliForeignMessage())
	})
}

func TestMoveSelectsAndSparesTheRest(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 1, LockDuration: 30 * time.Second}}, servicebus.Queue{Name: "new"})
		f.send("jobs", about("a1"), about("b1"), about("a2"), about("b2"), about("a 3"), about("b3"))
		f.cli(0, "move", "jobs", "new", "--where", "sys.Label LIKE 'b%'", "-n", "2").prints("Moved 2 messages", "4 active left")
		f.cli(0, "move", "jobs", "new", "--text", "A 3") // The space keeps it from being found in a generated id.
		f.cli(4, "move", "jobs", "new", "--id", "absent").says("no such message")
		f.drained("new", "b1", "b2", "a 3")
		rest := f.receive(f.receiver("jobs"), 3)
		f.equal(bodiesOf(rest), []string{"a1", "a2", "b3"})
		f.equal(rest[0].DeliveryCount, uint32(1))
	})
}

func TestMoveAmongSubscriptions(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		where := func(topic, name, sql string) servicebus.Entity {
			return servicebus.FilteredSubscription{Topic: topic, Name: name, Rules: []filter.Rule{{Name: "r", Filter: filter.SQL{Expression: sql}}}}
		}
		f.ensure(where("t", "from", "sys.Label LIKE 'a%'"), where("t", "to", "sys.Label LIKE 'z%'"), servicebus.Subscription{Topic: "t", Name: "sibling"},
			where("picky", "s", "sys.Label LIKE '%1'"), servicebus.Topic{Name: "bare"})
		f.send("t", about("a1"), about("b1"), about("a2"))

		// The source's rules have their say, and the target's do not.
		f.equal(f.move(0, "t/from", "t/to").Moved.Active, 2)
		f.drained("t/sibling", "a1", "b1", "a2")
		f.cli(3, "move", "t/to", "bare").says("2 messages of t/to: selected by no subscription")
		f.cli(3, "move", "t/to", "picky").prints("Moved 1 message").says("1 message of t/to: selected by no subscription")
		f.drained("picky/s", "a1")
		f.drained("t/to", "a2")
		f.cli(2, "move", "t/to", "t").says("come back")
	})
}

func TestMoveEveryStateToAnotherBrokerAndBack(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		old := f.secondBus()
		old.ensure(dlqJobs)
		deferred, scheduled := old.fillStates()
		f.cli(4, "move", "*", "--from", old.url).says(`lacks 1 of the 1 entities, such as queue "jobs"`)
		f.ensure(dlqJobs)
		f.equal(f.move(0, "*", "--from", old.url, "--state", "all", "--dry-run").Moved, moveAllStates)
		f.cli(0, "move", "jobs", "--from", old.url).prints("Moved 1 message", "2 scheduled, 1 deferred, 1 dead left: see --state")
		f.equal(*f.move(0, "*", "--from", old.url, "--state", "all").Left, view.MessageCounts{})
		f.hasStates(deferred, scheduled)

		// Its number is cancelled where it came from, and it must not be taken for that one.
		f.equal(old.move(0, "jobs", "--from", f.url, "--state", "scheduled").Moved.Scheduled, 1)
		peeked, err := old.receiver("jobs").PeekMessages(f.ctx, 10, nil)
		f.ok(err)
		f.equal(bodiesOf(peeked), []string{"later"})
		if f.offline {
			time.Sleep(moveDelay)
			old.drained("jobs", "later")
			f.drained("jobs")
		}
	})
}

func TestMoveSessions(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		sessions := servicebus.Settings{RequiresSession: true}
		f.ensure(servicebus.Queue{Name: "old", Settings: sessions}, servicebus.Queue{Name: "new", Settings: sessions}, dlqJobs)
		bodies := moveBodies(40)
		f.send("old", slices.Concat(inSession("long", bodies[:20]...), inSession("split", "stays", "goes"), inSession("long", bodies[20:]...),
			inSession("clash", "c"), inSession("busy", "b"))...)
		for id, state := range map[string]string{"long": "L", "split": "S", "clash": "old", "idle": "I"} {
			f.giveState("old", id, state)
		}
		f.giveState("new", "clash", "new")

		f.equal(f.move(0, "old", "new", "--text", "goes").SessionStates, 0)
		f.sessionHas("new", "split", "", "goes")
		busy := f.moveSession("old", "busy")
		f.cli(3, "move", "old", "new").prints("41 active, 3 session states").says("1 session of old: locked by a receiver", "has another state")
		f.ok(busy.Close(f.ctx))
		f.sessionHas("new", "long", "L", bodies...)
		f.sessionHas("new", "split", "S", "stays")
		f.sessionHas("new", "idle", "I")
		f.sessionHas("old", "long", "")
		f.sessionHas("old", "clash", "old", "c")

		f.send("jobs", texts("no session")...)
		f.cli(3, "move", "jobs", "new").says("no session id")
		f.drained("jobs", "no session")
	})
}

// These take minutes, which pass at once offline.
func TestMoveSlowlyAndFollow(t *testing.T) {
	t.Parallel()
	runOn(t, offlineBackends[:1], true, func(t *testing.T, f *fixture) {
		brief := servicebus.Settings{RequiresSession: true, LockDuration: time.Second, MaxDeliveryCount: 1}
		f.ensure(servicebus.Queue{Name: "old", Settings: brief}, servicebus.Queue{Name: "new", Settings: brief},
			servicebus.Queue{Name: "aged", Settings: servicebus.Settings{TimeToLive: time.Hour}}, servicebus.Queue{Name: "hasty", Settings: servicebus.Settings{TimeToLive: 20 * time.Second}})
		f.send("old", inSession("s", "1", "2", "3", "4")...)
		f.send("aged", texts("older than the target's limit")...)
		began := time.Now()
		f.equal(f.move(0, "old", "new", "--rate", "0.1").Moved.Active, 4)
		if took := time.Since(began); took < 30*time.Second || took > 45*time.Second {
			t.Fatalf("4 messages at 0.1 a second took %v", took)
		}
		f.sessionHas("new", "s", "", "1", "2", "3", "4")

		ctx, interrupt := context.WithCancel(f.ctx)
		var out strings.Builder
		code := make(chan int)
		go func() {
			code <- cli.Run(ctx, []string{"move", "aged", "hasty", "--follow", "--url", f.url}, nil, &out, &out, func(string) string { return "" })
		}()
		r := f.receiver("hasty")
		f.equal(f.take(r, 1), []string{"older than the target's limit"})
		time.Sleep(time.Minute)
		f.send("aged", texts("late")...)
		f.equal(f.take(r, 1), []string{"late"})
		interrupt()
		f.equal(fmt.Sprint(<-code, " ", out.String()), "130 Moved 2 messages from aged to hasty.\nrelbus: interrupted\n")
	})
}

func TestMoveRefuses(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	f.ensure(dlqJobs, servicebus.Queue{Name: "relay", Settings: servicebus.Settings{ForwardTo: "jobs"}}, servicebus.Subscription{Topic: "t", Name: "s"},
		servicebus.Queue{Name: "off", Settings: servicebus.Settings{Status: "SendDisabled"}})
	f.send("jobs", texts("kept")...)
	alias := testbroker.NewProxy(t, f.url).URL()
	for _, c := range []struct {
		code       int
		args, says string
	}{
		{2, "jobs", "name a TARGET"},
		{2, "jobs jobs", "come back"},
		{2, "jobs relay", "come back"},
		{2, "jobs --from " + alias, "come back"},
		{2, "t jobs", `"t/*"`},
		{4, "jobs jbos", `did you mean "jobs"`},
		{4, "x* jobs", "no entity matches"},
		{3, "jobs off", "SendDisabled"},
		{2, "jobs t/s --rate -1", "positive"},
		{2, "jobs t/s --state lost", "unknown"},
		{2, "jobs t/s --reason Bad", "--state dead"},
		{2, "jobs t/s --follow --dry-run", "cannot follow"},
		{2, "jobs t/s --where (", "SQL filter"},
		{2, "jobs t/s --from-ca-file ca.pem", "needs --from"},
		{2, "jobs --from=", "bad connection string"},
		{2, "jobs --from env:UNSET", "UNSET is empty"},
		{2, "jobs --from env:Endpoint=sb://localhost;SharedAccessKey=hunter2", "no $"},
		{2, "jobs --from Endpoint=sb://localhost", "SharedAccessKeyName"},
		{2, "Endpoint=sb://localhost;SharedAccessSignature=hunter2 jobs", "--from"},
	} {
		f.cli(c.code, append([]string{"move"}, strings.Fields(c.args)...)...).says(c.says).omits("hunter2")
	}
	f.drained("jobs", "kept")
}

// Partitions need a plugin, so this runs offline.
func TestMoveThroughPartitionsAndActions(t *testing.T) {
	t.Parallel()
	runOn(t, offlineBackends[:1], true, func(_ *testing.T, f *fixture) {
		tag := func(name string) filter.Rule {
			return filter.Rule{Name: name, Filter: filter.All{}, Action: &filter.Action{Expression: "SET rule = '" + name + "'"}}
		}
		spread := servicebus.Settings{Partitions: 3}
		f.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "twice", Rules: []filter.Rule{tag("a"), tag("b")}},
			servicebus.Subscription{Topic: "u", Name: "spread", Settings: spread}, servicebus.Queue{Name: "spread", Settings: spread}, dlqJobs)
		sent := texts(moveBodies(10)...)
		for _, m := range sent {
			m.PartitionKey = new(string(m.Body))
		}
		f.send("t", sent...)
		for _, hop := range [][]string{{"t/twice", "u/spread"}, {"u/spread", "spread"}, {"spread", "jobs"}} {
			e := f.move(0, hop...)
			f.equal([]view.MessageCounts{e.Moved, *e.Left}, []view.MessageCounts{{Active: 20}, {}})
		}
		rules := map[string]string{}
		for _, m := range f.receive(f.receiver("jobs"), 20) {
			rules[string(m.Body)] += m.ApplicationProperties["rule"].(string)
		}
		for _, body := range moveBodies(10) {
			f.equal(rules[body], "ab")
		}
	})
}
