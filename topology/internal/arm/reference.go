package arm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

var referenceFunctions = map[string]function{
	"resourceid":                  {2, many, true, resourceID},
	"subscriptionresourceid":      {2, many, true, resourceID},
	"managementgroupresourceid":   {2, many, true, resourceID},
	"tenantresourceid":            {2, many, true, resourceID},
	"extensionresourceid":         {3, many, true, resourceID},
	"reference":                   {1, 3, true, reference},
	"references":                  {1, 2, false, references},
	"listoutputswithsecurevalues": {1, 2, true, secureOutputs},
}

// resourceID gives an id of which the end, from the provider on, is known.
func resourceID(c *call) *tree.Node {
	start := slices.IndexFunc(c.args, func(n *tree.Node) bool {
		provider, _, isPath := strings.Cut(n.Text, "/")
		return n.Kind == tree.String && isPath && strings.Contains(provider, ".")
	})
	if start < 0 {
		return c.onlyInAzure()
	}
	types, names := strings.Split(strings.Trim(c.args[start].Text, "/"), "/"), c.args[start+1:]
	if len(types) != len(names)+1 {
		return c.onlyInAzure()
	}
	text := func(s string) *tree.Node { return &tree.Node{Kind: tree.String, Text: s, At: c.at} }
	place := c.onlyInAzure()
	parts := []*tree.Node{text(""), text("subscriptions"), place, text("resourceGroups"), place, text("providers"), text(types[0])}
	written := []*tree.Node{place, text("/providers/" + types[0])}
	for i, name := range names {
		parts, written = append(parts, text(types[i+1]), name), append(written, text("/"+types[i+1]+"/"), name)
	}
	id := c.joined(written)
	if strings.EqualFold(c.name, "resourceId") {
		c.idParts[id] = parts
	}
	return id
}

// target is one copy of a resource that reference() can name: a module or a namespace.
type target struct {
	scope
	resource *tree.Node
}

func (t target) isModule() bool { return strings.EqualFold(t.resource.TextOf("type"), deploymentType) }

// findTargets lists a template's modules and namespaces under each name that they go by.
func (s scope) findTargets() {
	s.targets, s.loops, s.bindings = map[string][]target{}, nil, nil
	resources := s.template.Get("resources")
	for i, n := range resources.Members() {
		fullType := strings.ToLower(n.TextOf("type"))
		if fullType != namespaceType && (fullType != deploymentType || n.Get("properties").Get("template").Get("resources") == nil) {
			continue
		}
		copies, _ := s.instances(n) // Without its count, a resource cannot be named.
		for j, instance := range copies {
			var keys []string
			if resources.Kind == tree.Object {
				symbol := strings.ToLower(resources.Fields[i].Key)
				keys = []string{symbolPrefix + symbol, fmt.Sprintf("%s%s[%d]", symbolPrefix, symbol, j)}
			}
			name := s.identityOf(instance.member(n, "name"))
			for _, key := range append(keys, name, fullType+"/"+name) {
				s.targets[key] = append(s.targets[key], target{instance, n})
			}
		}
	}
}

// symbolPrefix keeps symbolic names apart from the names that resources have in Azure.
const symbolPrefix = "\x00"

// named returns the resources that the first argument names, and its identity from the provider on.
func (c *call) named() (found []target, key string) {
	if c.targets == nil {
		c.findTargets()
	}
	key = c.identityOf(c.args[0])
	if i := strings.LastIndex(key, "/providers/"); i >= 0 {
		key = key[i+len("/providers/"):]
	}
	if found = c.targets[symbolPrefix+key]; found != nil {
		return found, key
	}
	// Two modules may have one name if their conditions exclude each other.
	if found = c.targets[key]; len(found) > 1 {
		found = slices.DeleteFunc(slices.Clone(found), func(t target) bool { return t.isRuledOut(t.resource) })
	}
	return found, key
}

func (c *call) wantsFull() bool {
	return len(c.args) > 1 && strings.EqualFold(c.args[len(c.args)-1].Text, "full")
}

func reference(c *call) *tree.Node {
	found, key := c.named()
	if len(found) == 1 {
		return c.state(found[0])
	}
	if name, ok := strings.CutPrefix(key, namespaceType+"/"); ok && !strings.Contains(name, "/") && c.wantsFull() {
		return c.namespaceState(name)
	}
	return c.onlyInAzure()
}

func references(c *call) *tree.Node {
	found, _ := c.named()
	if len(found) == 0 && !c.isEmptyLoop() {
		return c.onlyInAzure()
	}
	list := tree.NewList()
	for _, t := range found {
		if !t.isRuledOut(t.resource) {
			list.Items = append(list.Items, c.state(t))
		}
	}
	return list
}

func (c *call) isEmptyLoop() bool {
	n := c.template.Get("resources").Exact(c.text(0))
	if n == nil {
		return false
	}
	copies, failure := c.instances(n)
	return len(copies) == 0 && failure == nil
}

func secureOutputs(c *call) *tree.Node {
	if found, _ := c.named(); len(found) == 1 && found[0].isModule() {
		return found[0].outputs(found[0].resource, false)
	}
	return c.onlyInAzure()
}

// state is what the template itself says of a deployed resource.
func (c *call) state(t target) *tree.Node {
	switch {
	case t.isModule() && c.wantsFull():
		return c.partial("properties", c.partial("outputs", t.outputs(t.resource, true)))
	case t.isModule():
		return c.partial("outputs", t.outputs(t.resource, true))
	case c.wantsFull():
		return c.namespaceState(c.identityOf(t.member(t.resource, "name")))
	default:
		return c.onlyInAzure()
	}
}

// namespaceState has a namespace's sku, on which Azure Verified Modules make their entities' settings depend.
func (c *call) namespaceState(identity string) *tree.Node {
	name := c.skus[identity].Get("name")
	switch {
	case name != nil:
	case c.skus[identity] != nil && c.skus[identity].Kind == tree.Unresolved:
		name = c.skus[identity]
	case c.Tier != "":
		name = &tree.Node{Kind: tree.String, Text: c.Tier, At: c.at}
	default:
		name = c.unresolved(c.at, "sku", "this depends on the sku of a namespace that the template does not define: give its tier, such as Standard")
	}
	if c.skus[identity] == nil {
		c.unknownSKUs = append(c.unknownSKUs, identity)
	}
	return c.partial("sku", c.partial("name", name).Add("tier", name))
}

// partial makes an object of which one field is known, and any other only in Azure.
func (c *call) partial(key string, value *tree.Node) *tree.Node {
	object := (&tree.Node{Kind: tree.Object, At: c.at}).Add(key, value)
	c.otherFields[object] = c.onlyInAzure()
	return object
}
