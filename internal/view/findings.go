package view

import "github.com/relbus/relbus/topology"

// FileCheck is what a topology file defines, and what is wrong with it. The numbers are zero if it has errors.
type FileCheck struct {
	Format        topology.Format    `json:"format,omitempty"`
	Topics        int                `json:"topics"`
	Subscriptions int                `json:"subscriptions"`
	Queues        int                `json:"queues"`
	Errors        []topology.Problem `json:"errors"`
	Warnings      []topology.Problem `json:"warnings"`
}

// Verification is how a broker's objects differ from what its entities need.
type Verification struct {
	Entities int       `json:"entities"`
	Repaired []Finding `json:"repaired"`
	Problems []Finding `json:"problems"`
	Notes    []Finding `json:"notes"`
}

// Finding is one thing that is not as it should be. Its Entity is zero if none is concerned.
type Finding struct {
	Finding string `json:"finding"`
	Entity
	Object     *Object `json:"object,omitempty"`
	Detail     string  `json:"detail,omitempty"`
	Repairable bool    `json:"repairable"`
}

// Text gives the finding on one line, without its kind.
func (f Finding) Text() string {
	var text string
	if f.Path != "" {
		text = string(f.Kind) + " " + f.Path + ": "
	}
	switch {
	case f.Object == nil:
		return text + f.Detail
	case f.Detail == "":
		return text + f.Object.String()
	}
	return text + f.Object.String() + ": " + f.Detail
}
