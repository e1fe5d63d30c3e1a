package view

import "slices"

// Move is what a move did or, in a dry run, would do.
type Move struct {
	// From and To name the namespace or the brokers, with no secret.
	From     string        `json:"from"`
	To       string        `json:"to"`
	DryRun   bool          `json:"dryRun"`
	Entities []MovedEntity `json:"entities"`
}

// IsObstructed reports whether something that was asked for has stayed at the source.
func (m Move) IsObstructed() bool {
	return slices.ContainsFunc(m.Entities, func(e MovedEntity) bool { return len(e.Obstacles) > 0 })
}

// MovedEntity is one source's part of a [Move].
type MovedEntity struct {
	Source Entity        `json:"source"`
	Target Entity        `json:"target"`
	Moved  MessageCounts `json:"moved"`
	// SessionStates counts the sessions whose state was moved.
	SessionStates int `json:"sessionStates"`
	// Left is what the source has afterwards. It is nil if that was not counted.
	Left *MessageCounts `json:"left"`
	// Obstacles say why some of what was asked for has stayed.
	Obstacles []Obstacle `json:"obstacles"`
}

// MessageCounts are messages by their state.
type MessageCounts struct {
	Active    int `json:"active"`
	Scheduled int `json:"scheduled"`
	Deferred  int `json:"deferred"`
	Dead      int `json:"dead"`
}

// Total adds them up.
func (c MessageCounts) Total() int { return c.Active + c.Scheduled + c.Deferred + c.Dead }

// Obstacle is why some messages or sessions stay at the source.
type Obstacle struct {
	Count int `json:"count"`
	// Of is "message" or "session".
	Of     string `json:"of"`
	Reason string `json:"reason"`
}
