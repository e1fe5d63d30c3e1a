package bus

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

// The limits of a connection's transactions.
const (
	transactionTimeout = 2 * time.Minute
	maxTransactions    = 1024
	// maxEnlisted is the most bytes that they may hold in all. Each step counts stepSize beside its messages.
	maxEnlisted = 64 << 20
	stepSize    = 1 << 10
)

// step is work that waits for a commit.
type step struct {
	// settles is the lock that the step ends, or zero.
	settles receive.Token
	size    int
	// prepare, if not nil, fails if do would. It changes nothing that a rollback must undo.
	prepare, do func(context.Context) error
	// done, if not nil, is called when do has succeeded.
	done func()
}

// transactions has the open transactions of one connection. The broker knows nothing of them, so a rollback only forgets.
type transactions struct {
	mu   sync.Mutex
	open map[string]*transaction
	size int
}

type transaction struct {
	// owner is the coordinator that declared it.
	owner   *server.Link
	steps   []step
	settled map[receive.Token]bool
	size    int
	expiry  *time.Timer
}

func (ts *transactions) declare(owner *server.Link) ([]byte, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.open) >= maxTransactions {
		return nil, codec.Errorf(codec.ResourceLimitExceeded, "the connection has %d open transactions, which is the limit: commit some", maxTransactions)
	}
	if ts.open == nil {
		ts.open = map[string]*transaction{}
	}
	id := rand.Text()
	ts.open[id] = &transaction{owner: owner, settled: map[receive.Token]bool{}, expiry: time.AfterFunc(transactionTimeout, func() { _, _ = ts.end([]byte(id)) })}
	return []byte(id), nil
}

var errNoTransaction = codec.Errorf(codec.TransactionUnknown,
	"the transaction is not open on this connection: it was discharged, or rolled back with its coordinator's link or after %v", transactionTimeout)

func (ts *transactions) enlist(id []byte, s step) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t, size := ts.open[string(id)], stepSize+s.size
	switch {
	case t == nil:
		return errNoTransaction
	case t.settled[s.settles]:
		return codec.Errorf(codec.NotAllowed, "the message is settled in this transaction already")
	case ts.size+size > maxEnlisted:
		return codec.Errorf(codec.ResourceLimitExceeded, "the connection's open transactions would hold over %d bytes: commit sooner", maxEnlisted)
	}
	if s.settles != (receive.Token{}) {
		t.settled[s.settles] = true
	}
	t.steps, t.size, ts.size = append(t.steps, s), t.size+size, ts.size+size
	return nil
}

// end closes a transaction, and returns its steps.
func (ts *transactions) end(id []byte) ([]step, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[string(id)]
	if t == nil {
		return nil, errNoTransaction
	}
	ts.removeLocked(string(id))
	return t.steps, nil
}

func (ts *transactions) rollBackAllOf(owner *server.Link) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for id, t := range ts.open {
		if t.owner == owner {
			ts.removeLocked(id)
		}
	}
}

func (ts *transactions) removeLocked(id string) {
	ts.open[id].expiry.Stop()
	ts.size -= ts.open[id].size
	delete(ts.open, id)
}

func (ts *transactions) count() int {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return len(ts.open)
}

// commitOrder puts the settlements last. If a commit fails midway, the messages that caused it then come again, and nothing is lost.
func commitOrder(steps []step) []step {
	isSettlement := func(s step) bool { return s.settles != receive.Token{} }
	return slices.Concat(
		slices.DeleteFunc(slices.Clone(steps), isSettlement),
		slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return !isSettlement(s) }))
}

// inTransaction is the answer to a delivery that is part of a transaction. A failure goes bare, which is how the SDKs look for it.
func inTransaction(state *codec.TransactionalState, outcome codec.Composite, err error) codec.Composite {
	if err != nil {
		return rejection(err)
	}
	return &codec.TransactionalState{ID: state.ID, Outcome: outcome}
}
