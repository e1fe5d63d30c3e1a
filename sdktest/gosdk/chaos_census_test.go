package gosdk_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// census finds the revenants: messages that were handed out although the broker had confirmed the completion of every copy.
//
// Any message may have several copies. A gateway stores a changed delivery count by publishing the message again, and one
// that is killed before it acks the original leaves both. So the gateways announce what they publish, and the census counts that.
type census struct {
	mu sync.Mutex
	// messages is by sequence number, which copies share.
	messages map[int64]*history
}

// history tells deliveries apart by the end of their lock. The SDK may hand out a delivery
// from a gateway that has died since, so the order in which the test sees them says nothing.
type history struct {
	body      string
	copies    int
	latest    time.Time
	completed []time.Time
}

func (c *census) update(sequence int64, change func(*history)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.messages == nil {
		c.messages = map[int64]*history{}
	}
	if c.messages[sequence] == nil {
		c.messages[sequence] = &history{}
	}
	change(c.messages[sequence])
}

// countCopies takes all that one gateway has announced.
func (c *census) countCopies(announced string) {
	for field := range strings.FieldsSeq(announced) {
		c.update(must(strconv.ParseInt(field, 10, 64)), func(h *history) { h.copies++ })
	}
}

// countDelivery takes a delivery, and whether its completion was confirmed.
func (c *census) countDelivery(sequence int64, body string, lockedUntil time.Time, isCompleted bool) {
	c.update(sequence, func(h *history) {
		if h.body = body; lockedUntil.After(h.latest) {
			h.latest = lockedUntil
		}
		if isCompleted {
			h.completed = append(h.completed, lockedUntil)
		}
	})
}

// revenants returns their bodies. It is for when the clients and the gateways have ended.
func (c *census) revenants() (bodies []string) {
	for _, h := range c.messages {
		left := h.copies
		for _, lockedUntil := range h.completed {
			if lockedUntil.Before(h.latest) {
				left--
			}
		}
		if left <= 0 {
			bodies = append(bodies, h.body)
		}
	}
	slices.Sort(bodies)
	return bodies
}

// announcingConn writes each message's sequence number to the standard output before it publishes it.
type announcingConn struct{ broker.Conn }

func (c announcingConn) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) []error {
	for i := range messages {
		if _, err := fmt.Fprintln(os.Stdout, messages[i].Sequence); err != nil {
			log.Fatal(err)
		}
	}
	return c.Conn.Publish(ctx, exchange, messages, mandatory)
}

func TestTheCensusTellsARevenantFromATwin(t *testing.T) {
	t.Parallel()
	type delivery struct {
		second      int64
		isCompleted bool
	}
	for name, story := range map[string]struct {
		copies     int
		deliveries []delivery
		isRevenant bool
	}{
		"completed once":                     {1, []delivery{{1, true}}, false},
		"again after a failed completion":    {1, []delivery{{1, false}, {2, true}}, false},
		"an earlier delivery is seen late":   {1, []delivery{{2, true}, {1, false}}, false},
		"a twin":                             {2, []delivery{{1, true}, {2, true}}, false},
		"again after its completion":         {1, []delivery{{1, true}, {2, false}}, true},
		"again before the answer is seen":    {1, []delivery{{2, true}, {1, true}}, true},
		"again after both twins' completion": {2, []delivery{{1, true}, {2, true}, {3, false}}, true},
		"never announced":                    {0, []delivery{{1, true}}, true},
	} {
		var c census
		c.countCopies(strings.Repeat("7\n", story.copies))
		for _, d := range story.deliveries {
			c.countDelivery(7, "body", time.Unix(d.second, 0), d.isCompleted)
		}
		if got := c.revenants(); slices.Contains(got, "body") != story.isRevenant {
			t.Errorf("%s: the revenants are %q", name, got)
		}
	}
}
