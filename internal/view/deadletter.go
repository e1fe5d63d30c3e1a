package view

import "time"

// NoReason stands for the empty reason of a dead letter, both in output and in a filter.
const NoReason = "(none)"

// DeadLetterGroup is the dead letters of one entity that share a reason.
type DeadLetterGroup struct {
	Entity      string `json:"entity"`
	Reason      string `json:"reason"`
	Count       int    `json:"count"`
	Oldest      string `json:"oldest,omitempty"`
	Newest      string `json:"newest,omitempty"`
	Description string `json:"description"`
	// OldestTime and NewestTime are Oldest and Newest as times. They are zero if unknown.
	OldestTime time.Time `json:"-"`
	NewestTime time.Time `json:"-"`
}
