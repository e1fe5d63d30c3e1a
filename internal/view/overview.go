package view

import (
	"time"

	"github.com/relbus/relbus/mapping"
)

// Overview is the state of every entity at one time. Several readers may share one, so none may change it.
type Overview struct {
	Time time.Time `json:"time"`
	// Entities has each topic before its subscriptions, and queues last. It is never nil.
	Entities []EntityOverview `json:"entities"`
}

// EntityOverview is one entity's figures and condition. Of a topic's counts, only Scheduled
// and Dead, its captured unrouted messages, mean anything.
type EntityOverview struct {
	Entity
	// Ref tells topic from subscription, which a path with a slash in a name does not.
	Ref mapping.Ref `json:"-"`
	Counts
	// Oldest is the timestamp of the oldest active or locked message. It is zero if there is none, or the broker cannot tell.
	Oldest time.Time `json:"oldest,omitzero"`
	// Status is "Active", "Disabled", "SendDisabled" or "ReceiveDisabled".
	Status string `json:"status"`
	// ForwardTo names the entity that gets its messages. Nobody receives from one that forwards.
	ForwardTo       string `json:"forwardTo,omitempty"`
	RequiresSession bool   `json:"requiresSession,omitempty"`
	Health          Health `json:"health"`
	// Problems say why it is not Healthy, in a phrase each.
	Problems []string `json:"problems,omitempty"`
}

// ExpectsConsumers reports whether the entity's messages wait for a receiver of its own.
func (e EntityOverview) ExpectsConsumers() bool {
	return e.Kind != mapping.KindTopic && e.ForwardTo == ""
}

// Health says whether the broker has all that an entity needs.
type Health string

// The kinds of health.
const (
	Healthy Health = "ok"
	// Broken is an entity that lacks an exchange or a binding, has a queue that is down, or has settings that cannot be read.
	Broken Health = "broken"
	// HalfPresent is an entity that has lost a queue, as when a policy expires it.
	HalfPresent Health = "half-present"
)
