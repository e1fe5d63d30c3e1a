package bus

import (
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// arguments reads the map in a request. It keeps its first error, and what it returns after that means nothing.
type arguments struct {
	entries codec.Map
	err     error
}

func (a *arguments) has(name string) bool { return a.entries.Get(name) != nil }

func (a *arguments) text(name string) string   { return argument(a, name, "a string", codec.Text) }
func (a *arguments) integer(name string) int64 { return argument(a, name, "an integer", codec.Integer) }
func (a *arguments) time(name string) time.Time {
	return argument(a, name, "a timestamp", as[time.Time])
}
func (a *arguments) table(name string) codec.Map { return argument(a, name, "a map", as[codec.Map]) }

func (a *arguments) integers(name string) []int64 {
	return argument(a, name, "a list of integers", listOf(codec.Integer))
}

func (a *arguments) tokens(name string) []codec.UUID {
	return argument(a, name, "a list of UUIDs", listOf(as[codec.UUID]))
}

// page returns the part of a list that the arguments skip and top select.
func page[T any](a *arguments, all []T) (selected []T, end int) {
	start := int(min(max(a.integer("skip"), 0), int64(len(all))))
	end = start + int(min(max(a.integer("top"), 0), int64(len(all)-start)))
	return all[start:end], end
}

func argument[T any](a *arguments, name, kind string, read func(any) (T, bool)) T {
	value, ok := read(a.entries.Get(name))
	if !ok && a.err == nil {
		a.err = argumentError("the request needs %q as %s", name, kind)
	}
	return value
}

func as[T any](value any) (T, bool) {
	v, ok := value.(T)
	return v, ok
}

func listOf[T any](read func(any) (T, bool)) func(any) ([]T, bool) {
	return func(value any) ([]T, bool) {
		items, ok := codec.Items(value)
		list := make([]T, len(items))
		for i := 0; i < len(items) && ok; i++ {
			list[i], ok = read(items[i])
		}
		return list, ok
	}
}
