package catalog

import (
	"sync/atomic"

	"github.com/relbus/relbus/mapping"
)

// Follower is [Catalog.StoredOrDefault] for one who asks about the same entity with every message.
// It takes no lock while the catalog is unchanged, and is safe for concurrent use.
type Follower struct {
	catalog *Catalog
	ref     mapping.Ref
	last    atomic.Pointer[followed]
}

// followed is an entry, and how many changes the catalog had had before that was read.
type followed struct {
	changes uint64
	entry   *Entry
}

// Follow returns the Follower of an entity, which need not exist.
func (c *Catalog) Follow(ref mapping.Ref) *Follower { return &Follower{catalog: c, ref: ref} }

// Entry returns the entity's settings as last read.
func (f *Follower) Entry() *Entry {
	changes, last := f.catalog.changes.Load(), f.last.Load()
	if last == nil || last.changes != changes {
		last = &followed{changes, f.catalog.StoredOrDefault(f.ref)}
		f.last.Store(last)
	}
	return last.entry
}
