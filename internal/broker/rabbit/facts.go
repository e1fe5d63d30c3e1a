package rabbit

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const maxFacts = 4096

// facts remembers for a while what has been found out about nodes and queues.
type facts[T any] struct {
	life    time.Duration
	entries *lru.Cache[subject, fact[T]]
}

// subject is a node, or a queue as seen through one.
type subject struct{ address, vhost, queue string }

type fact[T any] struct {
	value T
	at    time.Time
}

func newFacts[T any](life time.Duration) facts[T] {
	entries, _ := lru.New[subject, fact[T]](maxFacts) // It fails only for a size below 1.
	return facts[T]{life: life, entries: entries}
}

func (f facts[T]) get(s subject) (value T, known bool) {
	entry, found := f.entries.Get(s)
	return entry.value, found && time.Since(entry.at) < f.life
}

func (f facts[T]) set(s subject, value T) { f.entries.Add(s, fact[T]{value, time.Now()}) }

func (f facts[T]) forget(s subject) { f.entries.Remove(s) }
