package memory

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func TestMessagesExpireOnlyAtTheHead(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.declare("dead", nil)
		f.declare("q", deadTo("dead", table{"x-message-ttl": 5000}))
		dead := f.consume("dead", 10)
		f.publish("",
			broker.Message{Key: "q", Body: []byte("slow"), Expiration: "2000"},
			broker.Message{Key: "q", Body: []byte("quick"), Expiration: "1"},
			broker.Message{Key: "q", Body: []byte("capped"), Expiration: "9000"})
		for _, step := range []struct {
			millis int
			want   string
		}{{1999, ""}, {1, "slow quick"}, {2999, ""}, {1, "capped"}} {
			time.Sleep(time.Duration(step.millis) * time.Millisecond)
			f.info("dead")
			f.wantBodies(f.take(dead), step.want)
		}
	})
}

func TestAHeldMessageExpiresWhenItComesBack(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.declare("dead", nil)
		f.declare("q", deadTo("dead", table{"x-message-ttl": 0}))
		r := f.consume("q", 1)
		f.send("q", "held late")
		f.wantBodies(f.take(r), "held")
		f.wantBodies(f.drain("dead"), "late")
		f.must(r.Settle(1, broker.Requeue))
		f.wantBodies(f.take(r), "")
		f.wantBodies(f.drain("dead"), "held")
	})
}

func TestQueueExpiry(t *testing.T) {
	arguments := table{"x-expires": 10_000}
	for name, c := range map[string]struct {
		use      func(f *fixture)
		lifetime time.Duration // after the use, which is 6 s after the declare
	}{
		"publish": {func(f *fixture) { f.send("q", "m") }, 4 * time.Second},
		"declare": {func(f *fixture) { f.declare("q", arguments) }, 10 * time.Second},
		"stat":    {func(f *fixture) { _, err := f.conn.StatQueue(f.Context(), "q"); f.must(err) }, 10 * time.Second},
		"get":     {func(f *fixture) { _, _, err := f.reader("q").Get(f.Context()); f.must(err) }, 10 * time.Second},
		"consume": {func(f *fixture) { r := f.consume("q", 1); time.Sleep(time.Hour); f.must(r.Cancel(f.Context())) }, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f *fixture) {
				f.declare("q", arguments)
				time.Sleep(6 * time.Second)
				c.use(f)
				time.Sleep(c.lifetime - time.Nanosecond)
				if _, exists := f.info("q"); !exists {
					f.Fatal("the queue went early")
				}
				time.Sleep(time.Nanosecond)
				if _, exists := f.info("q"); exists {
					f.Fatal("the queue is still there")
				}
			})
		})
	}
}

func TestARetryLoopCountsItsDeaths(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.declare("work", deadTo("wait", nil))
		f.declare("wait", deadTo("work", table{"x-message-ttl": 1000}))
		start, sent := time.Now(), table{"mine": 1, "x-death": "forged"}
		r := f.consume("work", 1)
		f.publish("", broker.Message{Key: "work", Headers: sent, Expiration: "60000"})
		for tag := range uint64(2) {
			f.must(r.Settle(tag+1, broker.Reject))
			time.Sleep(time.Second)
			f.info("work")
		}
		want := &broker.Message{Key: "work", Headers: table{
			"mine": 1,
			"x-death": []any{
				table{"queue": "wait", "reason": "expired", "count": int64(2), "time": start.Add(time.Second), "exchange": "", "routing-keys": []any{"wait"}},
				table{"queue": "work", "reason": "rejected", "count": int64(2), "time": start, "exchange": "", "routing-keys": []any{"work"}, "original-expiration": "60000"},
			},
			"x-first-death-queue": "work", "x-first-death-reason": "rejected", "x-first-death-exchange": "",
			"x-last-death-queue": "wait", "x-last-death-reason": "expired", "x-last-death-exchange": "",
		}}
		if diff := cmp.Diff(want, f.take(r)[2].Message); diff != "" {
			f.Error(diff)
		}
		if !cmp.Equal(sent, table{"mine": 1, "x-death": "forged"}) {
			f.Errorf("the publisher's table became %v", sent)
		}
	})
}

func TestACycleWithNoRejectionDropsTheMessage(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.declare("a", deadTo("b", table{"x-max-length": 0}))
		f.declare("b", deadTo("a", table{"x-message-ttl": 1000}))
		f.send("a", "m")
		if b, _ := f.info("b"); b.Ready != 1 {
			f.Fatalf("b = %+v", b)
		}
		time.Sleep(time.Second)
		f.info("b")
		f.wantBodies(append(f.drain("a"), f.drain("b")...), "")
	})
}

func TestOnlyAtLeastOnceWaitsForTheDeadLetterExchange(t *testing.T) {
	for strategy, want := range map[string]string{"at-least-once": "m", "at-most-once": ""} {
		inBubble(t, func(f *fixture) {
			f.declare("q", table{
				"x-queue-type": "quorum", "x-message-ttl": 0, "x-overflow": "reject-publish",
				"x-dead-letter-exchange": "late", "x-dead-letter-strategy": strategy,
			})
			f.send("q", "m")
			time.Sleep(10 * time.Minute)
			f.declare("dead", nil)
			f.must(f.conn.DeclareExchange(f.Context(), routing.Exchange{Name: "late", Type: routing.Fanout}))
			f.must(f.conn.Bind(f.Context(), routing.Binding{Source: "late", Destination: "dead"}))
			time.Sleep(10 * time.Minute)
			f.wantBodies(f.drain("dead"), want)
		})
	}
}

func TestDropEndsEverything(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.declare("q", table{"x-expires": 1000})
		q, r := f.broker.queues["q"], f.consume("q", 1)
		if Open(f.Name()) != f.broker {
			f.Error("one name gave two brokers")
		}
		Drop(f.Name())
		<-f.conn.Done()
		_, takeErr := r.Take(nil)
		_, dialErr := f.broker.Dial(f.Context(), "again")
		if takeErr == nil || dialErr == nil || q.timer.Stop() || len(Open(f.Name()).queues) > 0 {
			f.Errorf("something outlived Drop; Take gave %v and Dial %v", takeErr, dialErr)
		}
	})
}

func TestOnlyAGetOrAConsumerRenewsAQuorumQueue(t *testing.T) {
	inBubble(t, func(f *fixture) {
		arguments := table{"x-queue-type": "quorum", "x-expires": 10_000}
		f.declare("q", arguments)
		time.Sleep(6 * time.Second)
		_, _, err := f.reader("q").Get(f.Context())
		f.must(err)
		time.Sleep(9 * time.Second)
		_, err = f.conn.StatQueue(f.Context(), "q")
		f.must(err)
		f.declare("q", arguments)
		time.Sleep(time.Second)
		if _, exists := f.info("q"); exists {
			f.Fatal("the queue is still there")
		}
	})
}

func TestAHeldDeadLetterGoesOnlyToTheTargetThatRefusedIt(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.declare("q", table{
			"x-queue-type": "quorum", "x-message-ttl": 0, "x-overflow": "reject-publish", "x-max-length": 1,
			"x-dead-letter-exchange": "amq.fanout", "x-dead-letter-strategy": "at-least-once",
		})
		for _, name := range []string{"takes", "full"} {
			f.declare(name, nil)
			f.must(f.conn.Bind(f.Context(), routing.Binding{Source: "amq.fanout", Destination: name}))
		}
		f.must(f.broker.SetPolicy(broker.Policy{Name: "p", Pattern: "full", Definition: table{"max-length": 0, "overflow": "reject-publish"}}))
		if sent := f.send("q", "a b c"); sent != "a b" {
			f.Fatalf("the queue took %q, though held dead letters count towards its length", sent)
		}
		time.Sleep(10 * time.Minute)
		f.broker.ClearPolicy("p", false)
		time.Sleep(deadLetterRetry)
		f.wantBodies(f.drain("full"), "a b")
		f.send("q", "d")
		f.wantBodies(f.drain("takes"), "a b d")
	})
}

func TestDelayedRetryGrowsWithFailures(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.broker.SetMode(Mode{Version: broker.Version{4, 3, 5}})
		f.must(f.broker.SetPolicy(broker.Policy{Name: "p", Definition: table{
			"delayed-retry-type": "all", "delayed-retry-min": 1000, "delayed-retry-max": 2500,
		}}))
		f.declare("q", table{"x-queue-type": "quorum"})
		f.send("q", "m")
		for _, delay := range []time.Duration{time.Second, 2 * time.Second, 2500 * time.Millisecond} {
			f.consume("q", 1).HandOver(f.Context())
			time.Sleep(delay - time.Nanosecond)
			before, _ := f.info("q")
			time.Sleep(time.Nanosecond)
			if after, _ := f.info("q"); before.Ready != 0 || after.Ready != 1 {
				f.Fatalf("at %v, ready went from %d to %d", delay, before.Ready, after.Ready)
			}
		}
	})
}
