package migrate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

// namespaceFormat stands where a file's format would.
const namespaceFormat topology.Format = "namespace"

// Found is an entity of a live namespace.
type Found struct {
	mapping.Definition
	// Fault says why the definition is not whole, if it is not.
	Fault error
	// Warnings have a text that follows the entity's name.
	Warnings []topology.Problem
}

// Namespace is what a live namespace has, held to the checks of a topology file.
type Namespace struct {
	// Name has no secret in it.
	Name string
	// File lacks each entity that Faults names. Its Topology is never nil.
	topology.File
	Faults []topology.Problem
}

// Review sorts a namespace's entities into those that RabbitMQ can have and those that it cannot, and warns of what will differ.
func Review(name string, found []Found) Namespace {
	n := Namespace{Name: name, File: topology.File{Format: namespaceFormat, Topology: mapping.Topology{}}}
	var sound []mapping.Definition
	for _, f := range found {
		for _, warning := range f.Warnings {
			n.Warnings = append(n.Warnings, topology.Problem{Kind: warning.Kind, Message: fmt.Sprintf("%v: %s", f.Ref, warning.Message)})
		}
		if d := f.Definition.Definition(); f.Fault != nil {
			n.fail(fmt.Errorf("%v: %w", f.Ref, f.Fault))
		} else if err := d.Check(); err != nil {
			n.fail(err)
		} else {
			sound = append(sound, d)
		}
	}
	for _, c := range mapping.Collisions(sound) {
		n.fail(c)
		sound = slices.DeleteFunc(sound, func(d mapping.Definition) bool { return d.Ref == c.Second || mapping.TopicRef(d.Topic) == c.Second })
	}
	for _, d := range sound {
		n.Topology = append(n.Topology, d)
	}
	if err := n.addAdvice(); err != nil {
		n.fail(err)
	}
	return n
}

func (n *Namespace) fail(err error) {
	n.Faults = append(n.Faults, topology.Problem{Message: strings.ReplaceAll(err.Error(), "\n", "; ")})
}

// addAdvice adds the warnings that the same entities would get in a file.
func (n *Namespace) addAdvice() error {
	if len(n.Topology) == 0 {
		n.Warnings = append(n.Warnings, topology.Problem{Kind: "empty", Message: "the namespace has no topic, subscription or queue to bring"})
		return nil
	}
	data, _, err := topology.Marshal(n.Topology, topology.JSON, nil)
	if err != nil {
		return err
	}
	file, err := topology.Parse("", data, nil)
	if err != nil {
		return err
	}
	for _, warning := range file.Warnings {
		n.Warnings = append(n.Warnings, topology.Problem{Kind: warning.Kind, Message: warning.Message})
	}
	return nil
}

// Whole returns the topology, unless that lacks an entity: applying it could then prune that one.
func (n *Namespace) Whole() (mapping.Topology, error) {
	if len(n.Faults) > 0 {
		return nil, fmt.Errorf("%s cannot be used as it is, so export it and mend the file:\n%w", n.Name, &topology.Error{Problems: n.Faults})
	}
	return n.Topology, nil
}

// Check is [Check] for a namespace.
func (n *Namespace) Check() view.FileCheck {
	result := checked(&n.File)
	result.Errors = view.OrEmpty(n.Faults)
	return result
}
