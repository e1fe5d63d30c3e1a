package terraform

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

// The limits on following a plan's references.
const (
	maxSteps = 50_000_000
	maxHops  = 64
)

// trail follows an expression to the resources of one type that it may mean. A plan has no expressions, only
// what each refers to, and nothing of locals. So it may not tell which of a resource's instances is meant.
type trail struct {
	*plan
	wanted string
	found  []*instance
	// keys has the values that an index is known to have. isKeyHidden says that it comes from a value that the plan lacks.
	keys        []string
	isKeyHidden bool
}

// parentOf returns the instance that an attribute refers to. If it cannot tell, it says among how many.
func (p *plan) parentOf(in *instance, attribute, parentType string) (parent *instance, candidates int) {
	t := &trail{plan: p, wanted: parentType}
	t.follow(in.expression(attribute), site{in.module, in.config, in.key}, 0)
	isTraced := len(t.found) > 0
	if !isTraced { // The id is unknown, so it is that of something still to be made.
		t.found, t.isKeyHidden = p.pending[parentType], true
	}
	if p.steps += len(t.found); len(t.found) == 1 {
		return t.found[0], 1
	} else if p.steps > maxSteps {
		return nil, 0
	}
	if parent = t.only(func(key string) bool { return slices.Contains(t.keys, unquoted(key)) }); parent != nil {
		return parent, 1
	}
	for _, own := range in.keys() {
		isCounted := !strings.HasPrefix(own, `["`)
		if isCounted && len(t.found) != max(len(in.module.resources[in.block]), in.module.siblings()) {
			continue
		}
		if parent = t.only(func(key string) bool {
			return key == own && !t.isKeyHidden || isJoined(unquoted(own), unquoted(key), in.Values.TextOf("name"))
		}); parent != nil {
			p.Warn("assumed", in.At, "a plan does not say which instance %s refers to: by their keys it is taken to be %.200q", attribute, parent.address)
			return parent, 1
		}
	}
	return nil, len(t.found)
}

// only returns the one candidate whose innermost key passes the test, or nil.
func (t *trail) only(test func(key string) bool) (match *instance) {
	for _, candidate := range t.found {
		if keys := candidate.keys(); len(keys) > 0 && test(keys[0]) {
			if match != nil && match != candidate {
				return nil
			}
			match = candidate
		}
	}
	return match
}

// keys lists an instance's key and those of its modules, from the inside out.
func (in *instance) keys() []string {
	keys := []string{in.key}
	for m := in.module; m != nil; m = m.parent {
		keys = append(keys, m.key)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}

// siblings counts the instances of a module's call.
func (m *moduleInstance) siblings() int {
	if m.parent != nil {
		for _, instances := range m.parent.children {
			if instances[0].call == m.call {
				return len(instances)
			}
		}
	}
	return 1
}

func unquoted(key string) string {
	key = strings.TrimSuffix(strings.TrimPrefix(key, "["), "]")
	if text, err := strconv.Unquote(key); err == nil {
		return text
	}
	return key
}

// isJoined reports whether a key is a parent's key and a name, with punctuation between, as "orders.audit" is.
func isJoined(key, parent, name string) bool {
	rest, hasParent := strings.CutPrefix(key, parent)
	between, hasName := strings.CutSuffix(rest, name)
	return hasParent && hasName && name != "" && between != "" && strings.Trim(between, "._-/:|") == ""
}

// site is where an expression is written: in one instance of a resource or of a module's call.
type site struct {
	module *moduleInstance
	block  *tree.Node
	key    string
}

// referenceParts splits module.a["k"].out into its root and name, its key, and the next name.
var referenceParts = regexp.MustCompile(`^((?:data\.)?[\w-]+)\.([\w-]+)(\[(?:\d+|"(?:[^"\\]|\\.)*")\])?(?:\.([\w-]+))?`)

func (t *trail) follow(expression *tree.Node, at site, hops int) {
	previous := ""
	for _, reference := range expression.Get("references").Members() {
		// Each reference is followed by the wider ones that contain it.
		isWider := strings.HasPrefix(previous, reference.Text+".") || strings.HasPrefix(previous, reference.Text+"[")
		previous = reference.Text
		if t.steps += 100; hops > maxHops || t.steps > maxSteps {
			return
		}
		if parts := referenceParts.FindStringSubmatch(reference.Text); parts != nil && !isWider {
			t.followOne(parts[1], parts[2], parts[3], parts[4], at, hops+1)
		}
	}
}

func (t *trail) followOne(root, name, key, next string, at site, hops int) {
	switch m := at.module; root {
	case "var":
		if m.parent != nil {
			t.follow(m.call.Get("expressions").Exact(name), site{m.parent, m.call, m.key}, hops)
		} else {
			t.noteKey(t.variables.Exact(name).Get("value"), next)
		}
	case "each":
		if name == "value" {
			t.followEach(next, at, hops)
		}
	case "local":
		t.isKeyHidden = true
	case "module":
		for _, child := range m.children[name] {
			for _, output := range child.config.Get("outputs").Members() {
				if t.steps++; (key == "" || key == child.key) && (next == "" || output == child.config.Get("outputs").Exact(next)) {
					t.follow(output.Get("expression"), site{module: child}, hops)
				}
			}
		}
	default:
		instances := m.resources[root+"."+name]
		t.steps += len(instances)
		for _, in := range instances {
			if (key == "" || key == in.key) && in.role() == t.wanted && !t.isFound(in) {
				t.found = append(t.found, in)
			}
		}
	}
}

// isFound is asked only of short lists. In a long one a repeat does no harm.
func (t *trail) isFound(in *instance) bool { return len(t.found) < 8 && slices.Contains(t.found, in) }

// followEach follows each.value, or one attribute of it.
func (t *trail) followEach(attribute string, at site, hops int) {
	collection := at.block.Get("for_each_expression")
	value := collection.Get("constant_value")
	if references := collection.Get("references").Members(); len(references) == 1 && at.module.parent == nil {
		if name, isVariable := strings.CutPrefix(references[0].Text, "var."); isVariable {
			value = t.variables.Exact(name).Get("value")
		}
	}
	t.steps += len(value.Members())
	if item := itemOf(value, unquoted(at.key)); item != nil {
		t.noteKey(item, attribute)
	} else if attribute == "id" || attribute == "" {
		t.follow(collection, site{module: at.module}, hops)
	} else {
		t.isKeyHidden = true
	}
}

// itemOf finds an instance's item in a map, or in a list that was made into a set, or into a map by one of its attributes.
func itemOf(collection *tree.Node, key string) (found *tree.Node) {
	if collection == nil || collection.Kind != tree.List {
		return collection.Exact(key)
	}
	isKey := func(n *tree.Node) bool { return n.IsScalar() && n.Text == key }
	for _, item := range collection.Items {
		if isKey(item) || slices.ContainsFunc(item.Members(), isKey) {
			if found != nil {
				return nil
			}
			found = item
		}
	}
	return found
}

func (t *trail) noteKey(value *tree.Node, attribute string) {
	if attribute != "" {
		value = value.Exact(attribute)
	}
	if t.isKeyHidden = true; value != nil && value.IsScalar() {
		t.keys = append(t.keys, value.Text)
	}
}
