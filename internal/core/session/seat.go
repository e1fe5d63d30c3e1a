package session

import (
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/syncx"
)

const (
	// An unused member stays for minLinger, or for lingerFactor times as long as it took to become the keeper, up to maxLinger.
	minLinger, maxLinger, lingerFactor = 5 * time.Second, 10 * time.Minute, 100
	// drainTimeout bounds each wait of a member that leaves, for the keeper's answers and for its own keeper's work.
	drainTimeout = 2 * time.Second
)

// seat keeps a member for as long as it is used, and a little longer.
type seat struct {
	member   *member
	settings *catalog.Follower
	// unused is signalled when the last user has gone, and gone is closed when the member has.
	unused, gone chan struct{}

	mu       sync.Mutex
	users    int
	lastUsed time.Time
	// isOver says that it takes no more users.
	isOver bool
}

func newSeat(m *member) *seat {
	return &seat{member: m, settings: m.deps.Catalog.Follow(m.ref), unused: make(chan struct{}, 1), gone: make(chan struct{})}
}

// use reports whether the member will stay until done is called.
func (st *seat) use() bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !st.isOver {
		st.users++
	}
	return !st.isOver
}

func (st *seat) done() {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.users--; st.users == 0 {
		st.lastUsed = time.Now()
		syncx.Signal(st.unused)
	}
}

// run returns once the member has gone: because it has failed or is unused, or because the client closes.
func (st *seat) run() {
	m := st.member
	var watching sync.WaitGroup
	defer close(st.gone)
	defer watching.Wait()
	alive, ended := context.WithCancel(m.tr.Tasks.UntilStopped())
	defer ended()
	watching.Go(func() {
		defer close(m.leaving)
		st.awaitEndOfUse(alive)
		st.mu.Lock()
		st.isOver = true
		st.mu.Unlock()
		if alive.Err() != nil || m.tr.Tasks.UntilStopped().Err() != nil { // A stop may reach alive last.
			return // Its sessions are lost, and know it.
		}
		ctx, cancel := context.WithTimeout(alive, drainTimeout)
		defer cancel()
		var ending sync.WaitGroup
		for _, s := range m.calls.holders() {
			ending.Go(func() { s.end(ctx, buserr.ErrClosed, false) })
		}
		ending.Wait()
		m.calls.awaitSettled(ctx)
	})
	m.run(func() {
		st.mu.Lock()
		defer st.mu.Unlock()
		st.isOver = true
		ended()
	})
}

func (st *seat) awaitEndOfUse(alive context.Context) {
	var due <-chan time.Time
	for {
		unused := st.unused
		if due != nil { // A busy client's uses end all the time, and one timer will do for them.
			unused = nil
		}
		select {
		case <-unused:
		case <-due:
		case <-st.member.tr.Tasks.UntilClosing().Done():
			return
		case <-alive.Done():
			return
		}
		linger := min(max(lingerFactor*st.member.takeOverTime(), minLinger), maxLinger)
		st.mu.Lock()
		left, isUnused := time.Until(st.lastUsed.Add(linger)), st.users == 0
		st.isOver = st.isOver || isUnused && left <= 0
		st.mu.Unlock()
		if due = nil; isUnused && left <= 0 {
			return
		} else if isUnused {
			due = time.After(left)
		}
	}
}
