package view

import (
	"strconv"
	"time"
)

// Figure is a count that the broker may not have given. Then it is null in JSON.
type Figure struct {
	// N is the sum of the queues that did answer, even if the figure is not Known.
	N     int
	Known bool
}

// String gives the number, or "unknown".
func (f Figure) String() string {
	if !f.Known {
		return "unknown"
	}
	return strconv.Itoa(f.N)
}

// MarshalJSON implements [json.Marshaler].
func (f Figure) MarshalJSON() ([]byte, error) {
	if !f.Known {
		return []byte("null"), nil
	}
	return []byte(f.String()), nil
}

// Counts are an entity's messages by state, and its consumers.
type Counts struct {
	Active    Figure `json:"active"`
	Locked    Figure `json:"locked"`
	Dead      Figure `json:"dead"`
	Deferred  Figure `json:"deferred"`
	Scheduled Figure `json:"scheduled"`
	Consumers Figure `json:"consumers"`
	// Unknown names the fields that are null, since many JSON readers turn that into 0.
	Unknown []string `json:"unknown,omitempty"`
}

// Status is the state of some entities at one time.
type Status struct {
	Time     time.Time      `json:"time"`
	Entities []EntityStatus `json:"entities"`
	// Checked counts the entities that were looked at, listed or not, and Alerting those with an alert.
	Checked  int `json:"-"`
	Alerting int `json:"-"`
}

// EntityStatus is one entity's figures, and the limits that they pass.
type EntityStatus struct {
	Entity
	Counts
	Alerts []string `json:"alerts"`
}
