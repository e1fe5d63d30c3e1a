package brokertest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var publishCases = []testCase{
	{"ConcurrentPublishersKeepTheirOrder", concurrentPublishersKeepTheirOrder},
	{"MissingExchange", missingExchange},
	{"Mandatory", mandatory},
	{"MandatoryAmongLookalikes", mandatoryAmongLookalikes},
	{"FullQueue", fullQueue},
}

// Each publisher sends batches of several sizes, enough to spread over channels.
func concurrentPublishersKeepTheirOrder(f *fixture) {
	const publishers, each = 8, 250
	f.queue("q", nil)
	f.exchange("x", routing.Fanout)
	f.bind("x", "q", "")
	for _, exchange := range []string{"", "x"} {
		var wg sync.WaitGroup
		for p := range publishers {
			wg.Go(func() {
				messages := make([]broker.Message, each)
				for i := range messages {
					messages[i] = broker.Message{Key: "q", MessageID: strconv.Itoa(p), Body: []byte(strconv.Itoa(i))}
				}
				for batch := range slices.Chunk(messages, 1+p*20) {
					if errs := f.conn.Publish(f.ctx, exchange, batch, p%2 == 0); errs != nil {
						f.Errorf("Publish gave %d results, want nil: %v", len(errs), errors.Join(errs...))
					}
				}
			})
		}
		wg.Wait()
		got := map[string][]string{}
		for _, d := range f.drain("q", publishers*each) {
			got[d.MessageID] = append(got[d.MessageID], string(d.Body))
		}
		for p := range publishers {
			f.equal("one publisher's messages", got[strconv.Itoa(p)], numbers(0, each))
		}
	}
}

func missingExchange(f *fixture) {
	f.queue("q", nil)
	for range 2 {
		errs := f.publish("x", false, make([]broker.Message, 50)...)
		f.equal("the number of errors", len(errs), 50)
		for _, err := range errs {
			f.refused("Publish", err, broker.CodeNotFound)
		}
		f.exchange("x", routing.Fanout)
		f.bind("x", "q", "")
		f.must(f.publish("x", true, broker.Message{})[0])
		f.must(f.conn.DeleteExchange(f.ctx, "x", false))
	}
	f.equal("ready", f.stats("q").Ready, 2)
}

func mandatory(f *fixture) {
	probe := broker.Message{Key: "q"}
	f.must(f.publish("", false, probe)[0])
	f.failed("before the queue exists", f.publish("", true, probe)[0], broker.ErrUnroutable)
	f.queue("q", nil)
	f.must(f.publish("", true, probe)[0])
	f.must(f.conn.DeleteQueue(f.ctx, "q"))
	f.failed("after it is deleted", f.publish("", true, probe)[0], broker.ErrUnroutable)
}

// The messages have no id, and differ only in the header that routes them.
func mandatoryAmongLookalikes(f *fixture) {
	const publishers, each = 6, 30
	f.exchange("x", routing.Headers)
	f.queue("q", nil)
	f.must(f.conn.Bind(f.ctx, routing.Binding{Source: "x", Destination: "q", Arguments: routing.Table{"routed": true}}))
	var wg sync.WaitGroup
	for p := range publishers {
		wg.Go(func() {
			messages := make([]broker.Message, each)
			for i := range messages {
				messages[i] = broker.Message{Headers: routing.Table{"routed": (p+i)%3 == 0}, Body: []byte{byte(i % 4)}}
			}
			for i, err := range f.publish("x", true, messages...) {
				want := broker.ErrUnroutable
				if (p+i)%3 == 0 {
					want = nil
				}
				f.failed(fmt.Sprintf("message %d of publisher %d", i, p), err, want)
			}
		})
	}
	wg.Wait()
	f.equal("ready", f.stats("q").Ready, publishers*each/3)
}

func fullQueue(f *fixture) {
	f.queue("q", routing.Table{"x-max-length": int64(2), "x-overflow": "reject-publish"})
	f.fill("q", 0, 2)
	// A quorum queue enforces its limit a little late.
	taken := 2
	f.eventually("the queue refuses", func() bool {
		err := f.publish("", false, broker.Message{Key: "q"})[0]
		if err == nil {
			taken++
			return false
		}
		f.failed("Publish", err, broker.ErrNacked)
		return true
	})
	f.equal("ready", f.stats("q").Ready, taken)
}
