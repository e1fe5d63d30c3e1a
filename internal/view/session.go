package view

import "github.com/relbus/relbus/internal/format/jsonl"

// Session is a session that has messages, an owner or a state.
type Session struct {
	ID jsonl.Text `json:"id"`
	// Messages is its depth, without its deferred and scheduled ones. Locked counts those of them that its owner has been given.
	Messages int `json:"messages"`
	Locked   int `json:"locked"`
	// Oldest is when its first message was sent, or "" if that is unknown.
	Oldest string        `json:"oldest,omitempty"`
	Owner  *SessionOwner `json:"owner"`
	State  *SessionState `json:"state"`
}

// SessionOwner is the client that has a session's lock.
type SessionOwner struct {
	// Client gives the application, its host and its process id. It is "" if the client does not say.
	Client      string `json:"client"`
	LockedUntil string `json:"lockedUntil"`
}

// SessionState is what the owners of a session have stored with it.
type SessionState struct {
	Bytes   int    `json:"bytes"`
	Updated string `json:"updated"`
	// Value is nil in a list if the state is large.
	Value *jsonl.Text `json:"value,omitempty"`
}

// SessionPage is some of an entity's sessions, in the order of their ids.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	// Next leads to the following page. It is nil on the last.
	Next *string `json:"-"`
	// Total counts all of the entity's sessions.
	Total int `json:"total"`
	// Warning says what is left out, if anything is.
	Warning string `json:"warning,omitempty"`
}
