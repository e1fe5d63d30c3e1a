package arm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

// relevance is how much a resource, with all that is nested in it, has to do with a topology.
type relevance int

const (
	irrelevant relevance = iota
	// worthALook has a namespace, its rights, or a linked template. What cannot be computed in it is no fault.
	worthALook
	hasEntities
)

// relevanceOf spares the other modules of a large template from needing their parameters.
func (x *expansion) relevanceOf(n *tree.Node) relevance {
	found, isKnown := x.relevances[n]
	if isKnown {
		return found
	}
	fullType, inside := strings.ToLower(n.TextOf("type")), n.Get("resources")
	provider, _, _ := strings.Cut(fullType, "/")
	last := fullType[strings.LastIndexByte(fullType, '/')+1:]
	switch {
	case n.Get("existing").IsTrue():
	case strings.HasPrefix(fullType, "["):
		found = hasEntities
	case fullType == deploymentType:
		if inside = n.Get("properties").Get("template").Get("resources"); inside == nil {
			found = worthALook
		}
	case strings.Contains(provider, ".") && !strings.HasPrefix(provider, "microsoft.servicebus"):
		inside = nil
	case slices.Contains([]string{"queues", "topics", "subscriptions", "rules"}, last):
		found = hasEntities
	default:
		found = worthALook
	}
	for _, child := range inside.Members() {
		found = max(found, x.relevanceOf(child))
	}
	x.relevances[n] = found
	return found
}

// deployment expands a nested template, which is what a Bicep module compiles to.
func (s scope) deployment(n *tree.Node) {
	template := n.Get("properties").Get("template")
	switch {
	case s.isRuledOut(n):
	case template == nil || template.Kind != tree.Object:
		s.Warnings = append(s.Warnings, tree.Errorf(n.At, "this deployment's template is not in the file, so its entities are left out: read that template by itself"))
	case s.relevanceOf(n) != hasEntities || s.isDeployed(n):
		s.module(n).resources(template.Get("resources"), parent{})
	}
}

// turn is one copy of a resource.
type turn struct {
	resource *tree.Node
	loops    string
}

// module returns the scope in which a deployment's template is evaluated.
func (s scope) module(n *tree.Node) scope {
	properties := n.Get("properties")
	evaluation := properties.Get("expressionEvaluationOptions").TextOf("scope")
	if isDefault := evaluation == "" && s.template.Get("languageVersion") != nil; !isDefault && !strings.EqualFold(evaluation, "inner") {
		return s
	}
	key := turn{n, fmt.Sprint(s.loops)}
	inner, ok := s.modules[key]
	if !ok {
		inner = s.newScope(properties.Get("template"))
		s.modules[key] = inner
		if given := properties.Get("parameters"); given != nil {
			inner.supplyFrom(s, given)
		}
	}
	return inner
}

// outputs returns a module's outputs, each as {"value": …} if wrapped. None is computed until it is asked for.
func (s scope) outputs(n *tree.Node, wrapped bool) *tree.Node {
	inner, outputs := s.module(n), &tree.Node{Kind: tree.Object, At: n.At}
	declared := n.Get("properties").Get("template").Get("outputs")
	if declared == nil {
		return outputs
	}
	for _, field := range declared.Fields {
		output := &symbol{name: field.Key, declaration: field.Value}
		pending := s.unresolved(field.At, field.Key, "the output %.60q must be used by its name", field.Key)
		s.deferred[pending] = func() *tree.Node {
			value := inner.compute(output, func(s scope) *tree.Node { return s.output(field) })
			if wrapped {
				return (&tree.Node{Kind: tree.Object, At: field.At}).Add("value", value)
			}
			return value
		}
		outputs.Add(field.Key, pending)
	}
	return outputs
}

func (s scope) output(field tree.Field) *tree.Node {
	switch kind, _ := s.typeOf(field.Value); {
	case strings.HasPrefix(kind, "secure"):
		return s.unresolved(field.At, field.Key, "output %.60q is secure, and a topology gets printed: use a plain output here", field.Key)
	case field.Value.Get("copy") != nil:
		return s.repeat(field.Value.Get("copy"), true)
	default:
		return s.member(field.Value, "value")
	}
}

// force computes n if it is an output that has been put off.
func (x *expansion) force(n *tree.Node) *tree.Node {
	if compute := x.deferred[n]; compute != nil {
		return compute()
	}
	return n
}
