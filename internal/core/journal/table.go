package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/syncx"
)

// maxPageGap is how many records a read passes over rather than begin another.
const maxPageGap = 16

// PageCache keeps the pages that were used last. Tables may share one.
type PageCache struct{ pages *lru.Cache[place, []entry] }

// NewPageCache returns a PageCache that holds up to so many bytes.
func NewPageCache(bytes int) PageCache {
	pages, _ := lru.New[place, []entry](max(bytes/(pageEntries*entrySize), 1)) // It fails only for a size below 1.
	return PageCache{pages}
}

// TableConfig describes a Table.
type TableConfig struct {
	Cache PageCache
	// Combine picks one of two values for a key. It must not go by their order.
	Combine func(a, b int64) int64
	// Expiry, if set, gives the time from which an entry may be forgotten, in Unix milliseconds.
	Expiry func(value int64) int64
}

// Table is a sorted map that need not fit in memory: a log-structured merge tree in the stream
// of one [Journal]. It holds the entries since the last checkpoint, and reads older ones from
// that one's runs. A page that the broker has removed counts as empty.
type Table struct {
	stream  *stream
	cache   PageCache
	combine func(a, b int64) int64
	expiry  func(value int64) int64

	mu     sync.Mutex
	recent map[Key]recentValue
	// runs is replaced, never changed.
	runs []run
	// clearedAt is the offset of the record that last emptied the table.
	clearedAt int64
}

type recentValue struct {
	value int64
	// offset is that of the last record that had the key.
	offset int64
}

// NewTable returns an empty Table, for the Config of one Journal.
func NewTable(config TableConfig) *Table {
	return &Table{cache: config.Cache, combine: config.Combine, expiry: config.Expiry, recent: map[Key]recentValue{}}
}

// Put adds an entry for the record that is being applied at offset.
func (t *Table) Put(offset int64, key Key, value int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if before, found := t.recent[key]; found {
		value = t.combine(before.value, value)
	}
	t.recent[key] = recentValue{value, offset}
}

// Clear removes every entry, for the record that is being applied at offset.
func (t *Table) Clear(offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replace(nil, map[Key]recentValue{})
	t.clearedAt = offset
}

// Recent returns a key's value among the entries since the last checkpoint, or 0. It does no I/O.
func (t *Table) Recent(key Key) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.recent[key].value
}

// Find returns the values of those keys that have one.
func (t *Table) Find(ctx context.Context, keys ...Key) (map[Key]int64, error) {
	found := map[Key]int64{}
	t.mu.Lock()
	runs := t.runs
	for _, key := range keys {
		if recent, ok := t.recent[key]; ok {
			found[key] = recent.value
		}
	}
	t.mu.Unlock()
	return found, t.search(ctx, runs, keys, func(key Key, e entry) {
		if e.key != key {
			return
		}
		if other, ok := found[key]; ok {
			e.value = t.combine(other, e.value)
		}
		found[key] = e.value
	})
}

// Floor returns the highest key up to key that has the same High, and its value, if there is one.
func (t *Table) Floor(ctx context.Context, key Key) (floor Key, value int64, found bool, err error) {
	consider := func(_ Key, e entry) {
		switch {
		case e.key.High != key.High || e.key.Low > key.Low:
		case !found || e.key.Low > floor.Low:
			floor, value, found = e.key, e.value, true
		case e.key == floor:
			value = t.combine(value, e.value)
		}
	}
	t.mu.Lock()
	runs := t.runs
	for other, recent := range t.recent {
		consider(key, entry{other, recent.value})
	}
	t.mu.Unlock()
	err = t.search(ctx, runs, []Key{key}, consider)
	return floor, value, found, err
}

// search calls each with a key and its floor in a run, unless that is sure to have another High.
func (t *Table) search(ctx context.Context, runs []run, keys []Key, each func(Key, entry)) error {
	look := func(page []entry, key Key) {
		if e, ok := floorIn(page, key); ok {
			each(key, e)
		}
	}
	missing, now := map[place][]Key{}, time.Now()
	for _, r := range runs {
		if r.hasExpired(now) {
			continue
		}
		for _, key := range keys {
			if at, ok := r.pageOf(key); !ok {
				continue
			} else if page, isCached := t.cache.pages.Get(at); isCached {
				look(page, key)
			} else {
				missing[at] = append(missing[at], key)
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return t.stream.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		return t.load(ctx, conn, slices.Collect(maps.Keys(missing)), func(at place, page []entry) {
			t.cache.pages.Add(at, page)
			for _, key := range missing[at] {
				look(page, key)
			}
		})
	})
}

// load reads pages from the stream, those that lie close together in one pass. It calls each for one at a time.
func (t *Table) load(ctx context.Context, conn broker.Conn, places []place, each func(place, []entry)) error {
	slices.SortFunc(places, func(a, b place) int { return cmp.Compare(a.Offset, b.Offset) })
	var passes [][]place
	for i, at := range places {
		if i == 0 || at.Offset-places[i-1].Offset > maxPageGap {
			passes = append(passes, nil)
		}
		passes[len(passes)-1] = append(passes[len(passes)-1], at)
	}
	var mu sync.Mutex
	return syncx.Parallel(ctx, passes, func(ctx context.Context, pass []place) error {
		return t.stream.readRange(ctx, conn, pass[0].Offset, pass[len(pass)-1].Offset+1, func(offset int64, body []byte) {
			i := slices.IndexFunc(pass, func(at place) bool { return at.Offset == offset })
			if i >= 0 && pass[i].Digest == digest(body) {
				page := decodePage(body)
				mu.Lock()
				defer mu.Unlock()
				each(pass[i], page)
			}
		})
	})
}

// contents returns the runs, and the entries that are in none of them.
func (t *Table) contents() ([]run, []entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entries := make([]entry, 0, len(t.recent))
	for key, recent := range t.recent {
		entries = append(entries, entry{key, recent.value})
	}
	return t.runs, entries
}

// merge returns the runs that stay, and in order the live entries of the others together with the given ones.
func (t *Table) merge(ctx context.Context, conn broker.Conn, runs []run, entries []entry) ([]run, []entry, error) {
	now := time.Now()
	runs = slices.DeleteFunc(slices.Clone(runs), func(r run) bool { return r.hasExpired(now) })
	kept := firstToMerge(runs, len(entries))
	slices.SortFunc(entries, func(a, b entry) int { return a.key.compare(b.key) })
	for _, r := range slices.Backward(runs[kept:]) {
		older, err := t.entriesOf(ctx, conn, r)
		if err != nil {
			return nil, nil, err
		}
		entries = mergeSorted(older, entries, t.combine)
	}
	if t.expiry != nil {
		limit := now.Add(-clockSlack).UnixMilli()
		entries = slices.DeleteFunc(entries, func(e entry) bool { return t.expiry(e.value) < limit })
	}
	return runs[:kept], entries, nil
}

func (t *Table) entriesOf(ctx context.Context, conn broker.Conn, r run) ([]entry, error) {
	pages := map[place][]entry{}
	var missing []place
	for _, ref := range r.Pages {
		if page, isCached := t.cache.pages.Peek(ref.place); isCached {
			pages[ref.place] = page
		} else {
			missing = append(missing, ref.place)
		}
	}
	if err := t.load(ctx, conn, missing, func(at place, page []entry) { pages[at] = page }); err != nil {
		return nil, err
	}
	entries := make([]entry, 0, len(r.Pages)*pageEntries)
	for _, ref := range r.Pages {
		entries = append(entries, pages[ref.place]...)
	}
	return entries, nil
}

// latestExpiry is the Until of a run of these entries.
func (t *Table) latestExpiry(entries []entry) (until int64) {
	if t.expiry != nil {
		for _, e := range entries {
			until = max(until, t.expiry(e.value))
		}
	}
	return until
}

// restore makes the table that of a checkpoint.
func (t *Table) restore(runs []run) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replace(runs, map[Key]recentValue{})
	t.clearedAt = 0
}

// adopt forgets the entries up to an offset, which the runs of a checkpoint have.
func (t *Table) adopt(runs []run, through int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if through < t.clearedAt {
		return
	}
	later := map[Key]recentValue{} // A map does not shrink.
	for key, recent := range t.recent {
		if recent.offset > through {
			later[key] = recent
		}
	}
	t.replace(runs, later)
}

// replace also frees the pages of the runs that go. The caller holds mu.
func (t *Table) replace(runs []run, recent map[Key]recentValue) {
	for _, old := range t.runs {
		if !slices.ContainsFunc(runs, func(r run) bool { return slices.Equal(r.Pages, old.Pages) }) {
			for _, page := range old.Pages {
				t.cache.pages.Remove(page.place)
			}
		}
	}
	t.runs, t.recent = runs, recent
}
