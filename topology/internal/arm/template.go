// Package arm expands an Azure Resource Manager template into its Service Bus resources.
//
// What only a deployment could compute becomes a [tree.Unresolved] value, which
// is a fault only for a caller that needs it.
package arm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

const (
	namespaceType  = "microsoft.servicebus/namespaces"
	deploymentType = "microsoft.resources/deployments"
)

// Resource is something inside a Service Bus namespace.
type Resource struct {
	// Type is in lower case, and starts below the namespace: "topics/subscriptions".
	Type string
	// Namespace has each part that cannot be computed as a name in angle brackets.
	Namespace string
	// Doubt is the unresolved value that keeps Namespace from being known, or nil.
	Doubt *tree.Node
	// Names has one name for each part of Type.
	Names      []string
	Properties *tree.Node
	At         *tree.Location
}

// Result is an expanded template.
type Result struct {
	Resources        []Resource
	Errors, Warnings []*tree.Error
}

// Inputs supply what a template leaves open.
type Inputs struct {
	// File is a parameters file, or nil. Values override it.
	File   *tree.Node
	Values map[string]string
	// Tier is the sku of a namespace that the template uses, and does not define.
	Tier string
	// Wanted says whether to evaluate the resources of a type. It is told where each is written.
	Wanted func(string, *tree.Location) bool
}

// Expand evaluates a template's conditions, loops, modules, names and properties.
func Expand(template *tree.Node, inputs Inputs) Result {
	x := expand(template, inputs, map[string]*tree.Node{})
	// A module may ask for the sku of a namespace that is defined further down.
	if x.runaway == nil && slices.ContainsFunc(x.unknownSKUs, func(namespace string) bool { return x.skus[namespace] != nil }) {
		x = expand(template, inputs, x.skus)
	}
	if x.runaway != nil {
		return Result{Errors: []*tree.Error{x.runaway}}
	}
	return x.Result
}

func expand(template *tree.Node, inputs Inputs, skus map[string]*tree.Node) *expansion {
	x := &expansion{
		Inputs: inputs, skus: skus, unknowns: map[*tree.Node]unknown{}, parsed: map[*tree.Node]expression{},
		deferred: map[*tree.Node]func() *tree.Node{}, otherFields: map[*tree.Node]*tree.Node{}, idParts: map[*tree.Node][]*tree.Node{},
		relevances: map[*tree.Node]relevance{}, namesakes: map[string][]string{},
	}
	s := x.newScope(template)
	if inputs.File != nil {
		s.supplyFile(inputs.File)
	}
	s.supplyText(inputs.Values)
	s.resources(template.Get("resources"), parent{})
	return x
}

// expansion is the state that a template shares with those nested in it.
type expansion struct {
	Inputs
	Result
	spent, depth int
	runaway      *tree.Error

	// These keep what was worked out about a part of the template.
	parsed     map[*tree.Node]expression
	relevances map[*tree.Node]relevance

	// These say more about a value than a tree can.
	unknowns map[*tree.Node]unknown
	// deferred has the way to compute a module's output, once it is asked for.
	deferred map[*tree.Node]func() *tree.Node
	// otherFields has the value of each field that an object lacks, where Azure would add some.
	otherFields map[*tree.Node]*tree.Node
	// idParts has the parts between the slashes of a resource id.
	idParts map[*tree.Node][]*tree.Node

	// skus and unknownSKUs are by the identity of a namespace's name.
	skus        map[string]*tree.Node
	unknownSKUs []string
	// namesakes has the identities of the namespaces that would be shown under one name.
	namesakes map[string][]string
}

func (x *expansion) fail(at *tree.Location, format string, args ...any) {
	fault := tree.Errorf(at, format, args...)
	x.spend(at, valueCost+len(fault.Message))
	x.Errors = append(x.Errors, fault)
}

// require reports whether n is of the given kind, and records an error if not.
func (x *expansion) require(n *tree.Node, kind tree.Kind) bool {
	if n.Kind == tree.Unresolved {
		x.fail(n.At, "%s", n.Text)
	} else if n.Kind != kind {
		x.fail(n.At, "expected %v, but found %v", kind, n.Kind)
	}
	return n.Kind == kind
}

// parent is the resource that another is written inside.
type parent struct {
	fullType string
	name     []segment
}

func (s scope) resources(list *tree.Node, in parent) {
	if list == nil || list.Kind == tree.Null {
		return
	}
	for _, field := range list.Fields { // Language version 2.0 gives them symbolic names.
		s.resource(field.Value, in)
	}
	if list.Kind != tree.Object && s.require(list, tree.List) {
		for _, item := range list.Items {
			s.resource(item, in)
		}
	}
}

var resourceKeys = []string{
	"type", "apiVersion", "name", "properties", "resources", "condition", "copy", "dependsOn", "existing",
	"location", "tags", "comments", "metadata", "scope", "sku", "kind", "identity", "id", "scale", "systemData", "@options",
}

func (s scope) resource(n *tree.Node, in parent) {
	if !s.spend(n.At, valueCost*(1+len(n.Fields))) || !s.require(n, tree.Object) {
		return
	}
	if n.Get("existing").IsTrue() && n.Get("resources") == nil {
		return
	}
	typeName := s.member(n, "type")
	if !s.require(typeName, tree.String) {
		return
	}
	fullType := strings.Trim(strings.ToLower(typeName.Text), "/")
	if provider, _, _ := strings.Cut(fullType, "/"); in.fullType != "" && !strings.Contains(provider, ".") {
		fullType = in.fullType + "/" + fullType
	}
	below, isInside := strings.CutPrefix(fullType, namespaceType+"/")
	switch {
	case isInside && s.Wanted(below, typeName.At):
		s.checkKeys(n, resourceKeys)
	case fullType == deploymentType && s.relevanceOf(n) == irrelevant:
		return
	case fullType == namespaceType, fullType == deploymentType:
	case !isInside && (strings.HasPrefix(fullType, "microsoft.servicebus") || hint(fullType, serviceBusTypes) != ""):
		s.fail(typeName.At, "unknown resource type %.80q%s", typeName.Text, hint(fullType, serviceBusTypes))
		return
	default:
		return
	}

	instances, failure := s.instances(n)
	if failure != nil && (isInside || s.relevanceOf(n) == hasEntities) {
		s.fail(failure.At, "%s", failure.Text)
	}
	for _, instance := range instances {
		if fullType == deploymentType {
			instance.deployment(n)
		} else {
			instance.instance(n, fullType, in)
		}
	}
}

// instances returns a scope for each copy of a resource, or an unresolved value that says why not.
func (s scope) instances(n *tree.Node) (copies []scope, failure *tree.Node) {
	if loop := n.Get("copy"); loop != nil {
		return s.iterations(loop, true)
	}
	return []scope{s}, nil
}

var serviceBusTypes = []string{
	namespaceType, namespaceType + "/queues", namespaceType + "/topics",
	namespaceType + "/topics/subscriptions", namespaceType + "/topics/subscriptions/rules",
}

func (s scope) checkKeys(n *tree.Node, known []string) {
	for _, field := range n.Fields {
		if !slices.ContainsFunc(known, func(key string) bool { return tree.SameKey(key, field.Key) }) {
			s.fail(field.At, "unknown field %.60q%s", field.Key, hint(field.Key, known))
		}
	}
}

// member evaluates a field that must be there.
func (s scope) member(n *tree.Node, key string) *tree.Node {
	if value := n.Get(key); value != nil {
		return s.resolve(value)
	}
	return s.unresolved(n.At, key, "%q is missing: add it", key)
}

func (s scope) isDeployed(n *tree.Node) bool {
	if n.Get("existing").IsTrue() {
		return false
	}
	if n.Get("condition") == nil {
		return true
	}
	condition := s.member(n, "condition")
	if isTrue, ok := truth(condition); ok {
		return isTrue
	}
	return s.require(condition, tree.Bool)
}

// isRuledOut reports whether a resource's condition is known to be false.
func (s scope) isRuledOut(n *tree.Node) bool {
	if n.Get("condition") == nil {
		return false
	}
	isTrue, ok := truth(s.member(n, "condition"))
	return ok && !isTrue
}

func (s scope) instance(n *tree.Node, fullType string, in parent) {
	below, isInside := strings.CutPrefix(fullType, namespaceType+"/")
	nameNode := s.member(n, "name")
	name, length := s.segments(nameNode), strings.Count(fullType, "/")
	if len(name) < length {
		name = slices.Concat(in.name, name)
	}
	if !isInside && n.Get("sku") != nil && !s.isRuledOut(n) {
		s.skus[name[0].identity] = s.member(n, "sku")
	}
	// As in Azure, a false condition does not extend to the resources written inside.
	if isInside && s.isDeployed(n) {
		resource := Resource{Type: below, Namespace: s.namespaceName(name[0]), Doubt: name[0].unknown, At: nameNode.At}
		if written := n.Get("name"); written != nil {
			resource.At = written.At
		}
		if s.setNames(&resource, name, length) {
			if n.Get("properties") != nil {
				resource.Properties = s.member(n, "properties")
				s.spendOn(resource.Properties, n.At, 0)
			}
			s.Resources = append(s.Resources, resource)
		}
	}
	s.resources(n.Get("resources"), parent{fullType, name})
}

// setNames reports whether the name has the right length, and is known apart from its namespace.
func (x *expansion) setNames(r *Resource, name []segment, length int) bool {
	before := len(x.Errors)
	for i, part := range name {
		if part.unknown != nil && (i > 0 || len(name) != length) {
			x.fail(part.unknown.At, "%s", part.unknown.Text)
		}
		if i > 0 {
			r.Names = append(r.Names, part.text)
		}
	}
	if len(name) != length && len(x.Errors) == before {
		x.fail(r.At, `the name has %d parts between "/", and its type needs %d, starting with the namespace`, len(name), length)
	}
	return len(x.Errors) == before
}

// namespaceName numbers the namespaces that differ only in what is unknown of their names.
func (x *expansion) namespaceName(name segment) string {
	shown := strings.ToLower(name.text)
	i := slices.Index(x.namesakes[shown], name.identity)
	if i < 0 {
		i, x.namesakes[shown] = len(x.namesakes[shown]), append(x.namesakes[shown], name.identity)
	}
	if i > 0 {
		return fmt.Sprintf("%s#%d", name.text, i+1)
	}
	return name.text
}

// segment is a part of a name between slashes.
type segment struct {
	// text has a label for each unknown piece, and identity its fingerprint.
	text, identity string
	unknown        *tree.Node
}

func (s scope) segments(name *tree.Node) []segment {
	var text, identity strings.Builder
	var segments []segment
	var unknown *tree.Node
	end := func() {
		segments, unknown = append(segments, segment{text.String(), identity.String(), unknown}), nil
		text.Reset()
		identity.Reset()
	}
	for _, piece := range pieces(name) {
		if !piece.IsScalar() && piece.Kind != tree.Unresolved {
			piece = s.unresolved(piece.At, "name", "a name must be text, not %v", piece.Kind)
		}
		if piece.Kind == tree.Unresolved {
			fmt.Fprintf(&text, "<%s>", s.unknowns[piece].label)
			identity.WriteString(s.identityOf(piece))
			unknown = piece
			continue
		}
		s.spend(name.At, len(piece.Text)+valueCost*strings.Count(piece.Text, "/"))
		for i, part := range strings.SplitN(piece.Text, "/", tree.MaxDepth) {
			if i > 0 {
				end()
			}
			text.WriteString(part)
			identity.WriteString(strings.ToLower(part))
		}
	}
	end()
	return segments
}
