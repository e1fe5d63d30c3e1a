package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// sessionProgress fails if a message comes before an earlier one of its session has been handled. Repeats may come.
type sessionProgress struct {
	t  *testing.T
	mu sync.Mutex
	// next has each session's first message that has not been handled, and total their sum.
	next  map[string]int
	total int
}

func (p *sessionProgress) handle(_ context.Context, m *procMessage) error {
	n, _ := strconv.Atoi(string(m.Body))
	p.mu.Lock()
	if next := p.next[*m.SessionID]; n > next {
		p.t.Errorf("session %s got message %d before %d", *m.SessionID, n, next)
	} else if n == next {
		p.next[*m.SessionID]++
		p.total++
	}
	p.mu.Unlock()
	time.Sleep(20 * time.Millisecond)
	return nil
}

func (p *sessionProgress) await(f *fixture, total int) {
	f.t.Helper()
	f.until(fmt.Sprint(total, " messages are handled"), func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.total >= total
	})
}

func roundRobin(sessions, from, each int) (messages []*servicebus.Message) {
	for i := range sessions * each {
		messages = append(messages, inSession(strconv.Itoa(i%sessions), strconv.Itoa(from+i/sessions))...)
	}
	return messages
}

func TestFaultSessionsSurviveKillsOfTheBroker(t *testing.T) {
	t.Parallel()
	const sessions, each = 20, 20
	node := testbroker.StartNode(t, testbroker.Options{})
	f, progress := newFixture(t, testbroker.VHostOn(t, node.URL())), &sessionProgress{t: t, next: map[string]int{}}
	f.queue(withSessions)
	f.send("q", roundRobin(sessions, 0, each)...)
	run := procOnSessions(f, &procOptions{Concurrency: 4}, progress.handle)
	for _, after := range []time.Duration{150 * time.Millisecond, 400 * time.Millisecond} {
		progress.mu.Lock()
		handled := progress.total
		progress.mu.Unlock()
		progress.await(f, min(handled+1, sessions*each))
		time.Sleep(after)
		node.Kill()
		node.Start()
	}
	progress.await(f, sessions*each)
	run.stop()
}

func TestSessionsStayInOrderAsProcessorsTakeOverFromEachOther(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		const sessions, stops, each = 6, 10, 5
		f.queue(withSessions)
		progress := &sessionProgress{t: t, next: map[string]int{}}
		start := func() (*fixture, *procRun) {
			client := f.elsewhere()
			return client, procOnSessions(client, &procOptions{Concurrency: 3}, progress.handle)
		}
		client, run := start()
		for stop := range stops {
			var sending sync.WaitGroup
			sending.Go(func() {
				for batch := range slices.Chunk(roundRobin(sessions, stop*each, each), 3) {
					f.send("q", batch...)
				}
			})
			nextClient, nextRun := start()
			progress.await(f, stop*each*sessions+sessions)
			run.stop()
			client.close()
			sending.Wait()
			client, run = nextClient, nextRun
		}
		progress.await(f, stops*each*sessions)
		run.stop()
	})
}
