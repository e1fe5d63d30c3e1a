package status

import (
	"context"
	"sync"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

// Monitor gives overviews of a broker to any number of callers. It keeps none, and has nothing to close.
type Monitor struct {
	read func(context.Context) (view.Overview, error)

	mu sync.Mutex // Guards current, and its count of waiters.
	// current is the listing that a caller would join, or nil.
	current *listing
}

// listing is one reading of the broker, which lasts while anybody waits for it.
type listing struct {
	waiters int
	cancel  context.CancelFunc
	// done is closed once overview and err are set.
	done     chan struct{}
	overview view.Overview
	err      error
}

// NewMonitor returns a Monitor. It does no I/O.
func NewMonitor(conn ops.Conn) *Monitor {
	return &Monitor{read: func(ctx context.Context) (view.Overview, error) { return ops.OnBus(ctx, conn, 0, readOverview) }}
}

// Overview shows every entity. It needs the management API, touches no message, and counts as no use of a queue.
// A call that finds a listing under way shares its result, so the caller must not change that.
func (m *Monitor) Overview(ctx context.Context) (view.Overview, error) {
	l := m.join(ctx)
	defer m.leave(l)
	select {
	case <-l.done:
		return l.overview, l.err
	case <-ctx.Done():
		return view.Overview{}, ctx.Err()
	}
}

func (m *Monitor) join(ctx context.Context) *listing {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // The first caller's leaving must not fail the others.
		l := &listing{cancel: cancel, done: make(chan struct{})}
		m.current = l
		go func() {
			defer close(l.done)
			l.overview, l.err = m.read(ctx)
			m.mu.Lock()
			defer m.mu.Unlock()
			m.retireLocked(l)
		}()
	}
	m.current.waiters++
	return m.current
}

// leave has the last waiter stop the listing and wait for its end, so that no goroutine outlives the calls.
func (m *Monitor) leave(l *listing) {
	m.mu.Lock()
	l.waiters--
	isLast := l.waiters == 0
	if isLast {
		m.retireLocked(l)
	}
	m.mu.Unlock()
	if isLast {
		l.cancel()
		<-l.done
	}
}

func (m *Monitor) retireLocked(l *listing) {
	if m.current == l {
		m.current = nil
	}
}
