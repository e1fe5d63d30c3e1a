// Package syncx has the pieces of concurrency that the core shares, on top of
// x/sync and an LRU cache. All but Alarm are safe for concurrent use. Their own mutexes are
// leaves: no other lock is taken while one of them is held.
package syncx
