package journal

import (
	"cmp"
	"encoding/hex"
	"slices"
	"time"
)

const (
	// pageEntries fill 32 KiB.
	pageEntries = 32 << 10 / entrySize
	// maxRunEntries bounds the memory and the time that one merge takes.
	maxRunEntries = 1 << 20
	// A run is merged into the next if it is not growthFactor times as long, or has fewer than
	// minRunEntries. So the runs are few, and each entry is written again only a few times.
	growthFactor, minRunEntries = 3, 256
)

// Key is a key of a [Table]. Keys are ordered by High, and then by Low.
type Key struct{ High, Low uint64 }

// KeyOf returns the key that holds a [naming.Digest]. It reports false for any other text.
func KeyOf(digest string) (Key, bool) {
	var raw [keySize]byte
	if len(digest) != 24 {
		return Key{}, false
	}
	_, err := hex.Decode(raw[:], []byte(digest))
	return Key{word(raw[:], 0), word(raw[:], 1)}, err == nil
}

func (k Key) compare(other Key) int {
	if k.High != other.High {
		return cmp.Compare(k.High, other.High)
	}
	return cmp.Compare(k.Low, other.Low)
}

type entry struct {
	key   Key
	value int64
}

// run is entries in the order of their keys, in pages. It never changes.
type run struct {
	Count int `json:"count"`
	// Last is its highest key.
	Last Key `json:"last"`
	// Until is when the last of its entries expires, in Unix milliseconds, or 0 for never.
	Until int64     `json:"until,omitempty"`
	Pages directory `json:"pages"`
}

func (r run) hasExpired(now time.Time) bool {
	return r.Until != 0 && r.Until < now.Add(-clockSlack).UnixMilli()
}

// pageOf returns the page that has the highest key up to key, if that may have the same High.
func (r run) pageOf(key Key) (place, bool) {
	if key.High > r.Last.High {
		return place{}, false
	}
	page, ok := floor(r.Pages, key, func(p pageRef) Key { return p.first })
	return page.place, ok
}

// floorIn returns the entry of a page with the highest key up to key, if there is one.
func floorIn(page []entry, key Key) (entry, bool) {
	return floor(page, key, func(e entry) Key { return e.key })
}

func floor[T any](sorted []T, key Key, keyOf func(T) Key) (item T, ok bool) {
	i, found := slices.BinarySearchFunc(sorted, key, func(item T, key Key) int { return keyOf(item).compare(key) })
	if !found {
		i--
	}
	if i < 0 {
		return item, false
	}
	return sorted[i], true
}

// firstToMerge returns how many of the runs stay as they are when so many entries are added.
func firstToMerge(runs []run, entries int) int {
	kept := len(runs)
	for ; kept > 0 && entries > 0; kept-- {
		last := runs[kept-1].Count
		if last >= max(growthFactor*entries, minRunEntries) || last+entries > maxRunEntries {
			break
		}
		entries += last
	}
	return kept
}

// mergeSorted returns the entries of two sorted lists in order, with one for each key.
func mergeSorted(a, b []entry, combine func(int64, int64) int64) []entry {
	merged := make([]entry, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		switch a[0].key.compare(b[0].key) {
		case -1:
			merged, a = append(merged, a[0]), a[1:]
		case 1:
			merged, b = append(merged, b[0]), b[1:]
		default:
			merged, a, b = append(merged, entry{a[0].key, combine(a[0].value, b[0].value)}), a[1:], b[1:]
		}
	}
	return append(append(merged, a...), b...)
}
