package catalog

import (
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// historyCacheBytes hold the places of about 40,000 sets of rules.
const historyCacheBytes = 1 << 20

// ruleHistory finds the rules that a subscription had long ago, for a message that has waited so long.
type ruleHistory struct {
	// table has the offset of each record that changed a subscription's rules, by subscription and sequence number.
	table    *journal.Table
	versions syncx.Cache[ruleVersion]
}

func newRuleHistory() *ruleHistory {
	return &ruleHistory{versions: syncx.NewCache[ruleVersion](), table: journal.NewTable(journal.TableConfig{
		Cache: journal.NewPageCache(historyCacheBytes), Combine: func(a, b int64) int64 { return max(a, b) },
	})}
}

func historyKey(ref mapping.Ref, sequence int64) journal.Key {
	subscription, _ := journal.KeyOf(naming.Digest(ref.Topic + "\x00" + ref.Name))
	return journal.Key{High: subscription.High, Low: uint64(sequence)}
}

func (h *ruleHistory) add(offset int64, ref mapping.Ref, since int64) {
	h.table.Put(offset, historyKey(ref, since), offset)
}

// find returns the rules that held at a sequence number. They are nil if a policy has erased their record.
func (h *ruleHistory) find(ctx context.Context, records *journal.Journal[Record], ref mapping.Ref, sequence int64) (ruleVersion, error) {
	key, offset, found, err := h.table.Floor(ctx, historyKey(ref, sequence))
	if !found || err != nil {
		return ruleVersion{}, err
	}
	name := fmt.Sprint(key)
	if version, isCached := h.versions.Get(name); isCached {
		return version, nil
	}
	body, err := records.RecordAt(ctx, offset)
	if err != nil {
		return ruleVersion{}, err
	}
	var version ruleVersion
	if r, err := decodeRecord(body); err == nil && historyKey(r.ref(), r.At) == key {
		if e := (*Entry)(nil).After(r); len(e.history) > 0 {
			version = e.history[0]
		}
	}
	h.versions.Add(name, version)
	return version, nil
}
