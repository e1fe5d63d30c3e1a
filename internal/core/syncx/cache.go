package syncx

import lru "github.com/hashicorp/golang-lru/v2"

// cacheSize bounds what a client remembers of each kind about the broker's objects.
const cacheSize = 4096

// Cache keeps values by name, and forgets those that were used least recently.
// So it suits only what can be found out, or made, again.
type Cache[V any] struct{ *lru.Cache[string, V] }

// NewCache returns an empty Cache.
func NewCache[V any]() Cache[V] {
	cache, _ := lru.New[string, V](cacheSize) // It fails only for a size below 1.
	return Cache[V]{cache}
}

// GetOrAdd returns the value for name, which create makes if there is none.
// Callers who race all get the same value, though each may have called create.
func (c Cache[V]) GetOrAdd(name string, create func() V) V {
	if value, found := c.Get(name); found {
		return value
	}
	value := create()
	if earlier, found, _ := c.PeekOrAdd(name, value); found {
		return earlier
	}
	return value
}
