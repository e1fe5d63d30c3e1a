package terraform

import (
	"slices"

	"github.com/relbus/relbus/topology/internal/tree"
)

// ReadState finds the resources in what "terraform show -json" prints of a state, or in the state file itself.
// It reads nothing but Service Bus entities, so the keys and passwords in a state go no further.
func ReadState(root *tree.Node) Findings {
	var f Findings
	switch {
	case root.Get("format_version") != nil:
		f.readShownModule(root.Get("values").Get("root_module"))
	case root.TextOf("version") == "4":
		f.readStateFile(root)
	default:
		f.Fail(root.At, `this state is not of version 4: read the output of "terraform show -json" instead`)
	}
	return f
}

func isWanted(resource *tree.Node) bool {
	return resource.TextOf("mode") != "data" && (IsEntity(resource.TextOf("type")) || resource.TextOf("type") == APIType)
}

func (f *Findings) readShownModule(module *tree.Node) {
	for _, n := range module.Get("resources").Members() {
		if isWanted(n) && n.Get("deposed_key") == nil {
			f.Resources = append(f.Resources, shownResource(n))
		}
	}
	for _, child := range module.Get("child_modules").Members() {
		f.readShownModule(child)
	}
}

func shownResource(n *tree.Node) Resource {
	r := newResource(n.TextOf("type"), n.Get("values"), n.At)
	r.hideSecrets(n.Get("sensitive_values"))
	return r
}

func newResource(resourceType string, values *tree.Node, at *tree.Location) Resource {
	if values == nil || values.Kind != tree.Object {
		values = &tree.Node{Kind: tree.Object, At: at}
	}
	if name := values.Get("name"); name != nil {
		at = name.At
	}
	return Resource{Type: resourceType, At: at, Values: values, Sketches: map[string]string{}}
}

func (f *Findings) readStateFile(root *tree.Node) {
	for _, n := range root.Get("resources").Members() {
		for _, instance := range n.Get("instances").Members() {
			if !isWanted(n) || instance.Get("deposed") != nil {
				continue
			}
			r, secrets := newResource(n.TextOf("type"), instance.Get("attributes"), instance.At), tree.NewObject()
			for _, path := range instance.Get("sensitive_attributes").Members() {
				if steps := path.Members(); len(steps) > 0 {
					secrets.Add(steps[0].TextOf("value"), tree.NewBool(true))
				}
			}
			r.hideSecrets(secrets)
			f.Resources = append(f.Resources, r)
		}
	}
}

// hideSecrets replaces each value that the mask marks. An id is often sensitive only because it came from a
// key vault, and names its parents as the resource's own id does, so it is left.
func (r *Resource) hideSecrets(mask *tree.Node) {
	if mask == nil {
		return
	}
	if r.Values.TextOf("id") != "" && !mask.Get("id").IsTrue() {
		mask = &tree.Node{Kind: mask.Kind, Text: mask.Text, Fields: slices.DeleteFunc(slices.Clone(mask.Fields), func(field tree.Field) bool {
			return field.Key == kinds[r.Type].parentID || field.Key == "parent_id"
		})}
	}
	r.Values = masked(r.Values, mask, r.Values.At, "this value is sensitive, and a topology gets printed: give it by a plain value")
}

// masked returns n with an unresolved value wherever mask, which has its shape, has true. n may be nil.
func masked(n, mask *tree.Node, at *tree.Location, why string) *tree.Node {
	if n != nil {
		at = n.At
	}
	if mask.IsTrue() {
		return &tree.Node{Kind: tree.Unresolved, Text: why, At: at}
	}
	if n == nil || n.Kind != mask.Kind || len(mask.Items)+len(mask.Fields) == 0 {
		return n
	}
	result := &tree.Node{Kind: n.Kind, At: at, Items: slices.Clone(n.Items), Fields: slices.Clone(n.Fields)}
	for i, item := range mask.Items[:min(len(mask.Items), len(n.Items))] {
		result.Items[i] = masked(n.Items[i], item, at, why)
	}
	for _, field := range mask.Fields {
		if i := slices.IndexFunc(result.Fields, func(f tree.Field) bool { return f.Key == field.Key }); i >= 0 {
			result.Fields[i].Value = masked(result.Fields[i].Value, field.Value, at, why)
		} else if value := masked(nil, field.Value, at, why); value != nil {
			result.Add(field.Key, value)
		}
	}
	return result
}
