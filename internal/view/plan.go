package view

import (
	"cmp"
	"fmt"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/routing"
)

// Plan is what it takes to give a broker a topology.
type Plan struct {
	Steps []Step `json:"steps"`
	// Unlisted are the entities that the topology lacks, and that stay.
	Unlisted []Entity `json:"unlisted"`
	// Conflicts are why the plan cannot be carried out.
	Conflicts []string `json:"conflicts"`
	Applied   bool     `json:"applied"`
}

// Step is the change to one entity.
type Step struct {
	Action Action `json:"action"`
	Entity
	Changes []Difference `json:"changes,omitempty"`
	// Add has the missing objects, and Remove the stray ones.
	Add    []Object `json:"add,omitempty"`
	Remove []Object `json:"remove,omitempty"`
	// Holds is set if the entity is to be removed or recreated.
	Holds *Holdings `json:"holds,omitempty"`
	// LosesMessages says that Holds is not known to be empty and unused.
	LosesMessages bool `json:"-"`
}

// Action is what a step does to its entity.
type Action string

// The actions.
const (
	Create   Action = "create"
	Update   Action = "update"
	Recreate Action = "recreate"
	Remove   Action = "remove"
)

// Holdings is all that would go with an entity.
type Holdings struct {
	Counts
	Expired       int `json:"expired,omitempty"`
	SessionStates int `json:"sessionStates,omitempty"`
	// Doubt says why some figures are unknown, if any are.
	Doubt string `json:"-"`
}

// Difference is a setting or rule that is to change. From or To is "" for a rule that comes or goes.
type Difference struct {
	// Type is "setting" or "rule".
	Type string `json:"type"`
	Name string `json:"name"`
	From string `json:"from"`
	To   string `json:"to"`
}

// String gives the change on one line, as in "lockDuration: 1m0s → 30s".
func (d Difference) String() string {
	name := d.Name
	if d.Type == "rule" {
		name = fmt.Sprintf("rule %q", d.Name)
	}
	return fmt.Sprintf("%s: %s → %s", name, cmp.Or(d.From, "(absent)"), cmp.Or(d.To, "(absent)"))
}

// Object is an exchange, a queue or a binding.
type Object struct {
	// Type is "exchange", "queue" or "binding".
	Type string `json:"type"`
	Name string `json:"name,omitempty"`
	// The rest is a binding's.
	Source          string        `json:"source,omitempty"`
	Destination     string        `json:"destination,omitempty"`
	DestinationType string        `json:"destinationType,omitempty"`
	Key             string        `json:"key,omitempty"`
	Arguments       routing.Table `json:"arguments,omitempty"`
}

// String names the object on one line.
func (o Object) String() string {
	if o.Type != "binding" {
		return fmt.Sprintf("%s %q", o.Type, o.Name)
	}
	text := fmt.Sprintf("binding %q → %s %q", o.Source, o.DestinationType, o.Destination)
	if o.Key != "" {
		text += fmt.Sprintf(" with key %q", o.Key)
	}
	if len(o.Arguments) > 0 {
		text += fmt.Sprintf(" with %v", filter.Correlation{Properties: o.Arguments})
	}
	return text
}
