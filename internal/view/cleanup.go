package view

import "github.com/relbus/relbus/mapping"

// PurgeRow is an entity whose waiting messages are to be deleted.
type PurgeRow struct {
	Entity string `json:"entity"`
	// Messages is how many waited when the purge was planned, and Purged how many were deleted.
	Messages int `json:"messages"`
	Purged   int `json:"purged"`
}

// PruneRow is an entity that is to be deleted or kept, and what it holds.
type PruneRow struct {
	Entity string       `json:"entity"`
	Kind   mapping.Kind `json:"kind"`
	// Messages includes the locked, deferred, scheduled and expired ones, and locked dead letters.
	Messages      Figure `json:"messages"`
	DeadLetters   Figure `json:"deadLetters"`
	Consumers     Figure `json:"consumers"`
	SessionStates int    `json:"sessionStates,omitempty"`
	// Kept says why the entity is spared, if it is.
	Kept    string `json:"kept,omitempty"`
	Deleted bool   `json:"deleted"`
}
