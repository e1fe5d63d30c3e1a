package shelf

import (
	"sync/atomic"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// Budget is the memory that a client spends on messages which it holds for later.
type Budget struct {
	limit int64
	spent atomic.Int64
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(bytes int64) *Budget { return &Budget{limit: bytes} }

// Spend reports whether there was room for so many bytes.
func (b *Budget) Spend(bytes int) bool { return b.spendUpTo(bytes, b.limit) }

// Refund undoes Spend.
func (b *Budget) Refund(bytes int) { b.spent.Add(-int64(bytes)) }

func (b *Budget) spendUpTo(bytes int, limit int64) bool {
	if b.spent.Add(int64(bytes)) <= limit {
		return true
	}
	b.Refund(bytes)
	return false
}

// Cost estimates the memory that m takes.
func Cost(m *broker.Message) int {
	const structs, perHeader = 512, 64
	return wire.Size(m) + structs + perHeader*len(m.Headers)
}
