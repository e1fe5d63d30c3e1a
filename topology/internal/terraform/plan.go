package terraform

import (
	"cmp"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

const untilApplied = "this value is not known until the plan is applied: apply it and read the state, or read the configuration's folder"

// computed are the attributes that Azure fills in if they are null, so that a plan calls them unknown.
var computed = []string{
	"auto_delete_on_idle", "default_message_ttl", "duplicate_detection_history_time_window", "lock_duration",
	"max_message_size_in_kilobytes", "max_size_in_megabytes", "sql_filter_compatibility_level",
	"batched_operations_enabled", "enable_batched_operations", "express_enabled", "enable_express", "partitioning_enabled", "enable_partitioning",
}

// plan is what "terraform show -json" prints of a saved plan.
type plan struct {
	Findings
	variables *tree.Node
	// unknowns has, by a resource's address, the mask of its values that are not known yet.
	unknowns  map[string]*tree.Node
	instances []*instance
	// pending has, by type, the instances whose id is not known yet.
	pending map[string][]*instance
	// steps counts the work of following references.
	steps int
}

// moduleInstance joins a module's planned values with its configuration.
type moduleInstance struct {
	address, key string
	parent       *moduleInstance
	// call is its block in the parent's configuration, and config its own. Either may be nil.
	call, config *tree.Node
	// children are by the name of their call, and resources by their address without module and key.
	children  map[string][]*moduleInstance
	resources map[string][]*instance
}

// instance is a resource as it will be.
type instance struct {
	Resource
	// address is whole; block lacks the module and the key, which has its brackets: ["a"] or [0].
	address, block, key string
	module              *moduleInstance
	config              *tree.Node
	isWanted, isPlaced  bool
	// isLost says that its place is not known, which has been reported.
	isLost bool
}

// ReadPlan finds the resources that there will be once a plan is applied.
func ReadPlan(root *tree.Node) Findings {
	p := &plan{variables: root.Get("variables"), unknowns: map[string]*tree.Node{}, pending: map[string][]*instance{}}
	if errored := root.Get("errored"); errored.IsTrue() {
		p.Fail(errored.At, "planning failed, so this plan lacks resources: mend its errors and plan again")
		return p.Findings
	}
	if complete := root.Get("complete"); complete != nil && !complete.IsTrue() {
		p.Warn("left-out", complete.At, "this plan is not complete, so entities may be missing: plan without -target")
	}
	for _, change := range root.Get("resource_changes").Members() {
		if change.Get("deposed") == nil {
			p.unknowns[change.TextOf("address")] = change.Get("change").Get("after_unknown")
		}
	}
	p.readModule(root.Get("planned_values").Get("root_module"), &moduleInstance{config: root.Get("configuration").Get("root_module")})
	for _, in := range p.instances {
		if in.isWanted {
			p.markUnknowns(in)
		}
	}
	for _, in := range p.instances {
		if in.isWanted {
			if p.place(in); !in.isLost {
				p.Resources = append(p.Resources, in.Resource)
			}
		}
	}
	if p.steps > maxSteps {
		return Findings{Errors: []*tree.Error{tree.Errorf(root.At, "the plan has too many references to follow: apply it and read the state")}}
	}
	return p.Findings
}

func (p *plan) readModule(values *tree.Node, m *moduleInstance) {
	m.children, m.resources = map[string][]*moduleInstance{}, map[string][]*instance{}
	local := func(n *tree.Node) (block, key string) {
		address := strings.TrimPrefix(strings.TrimPrefix(n.TextOf("address"), m.address), ".")
		block, _, _ = strings.Cut(address, "[")
		return block, address[len(block):]
	}
	configs := map[string]*tree.Node{}
	for _, config := range m.config.Get("resources").Members() {
		configs[config.TextOf("address")] = config
	}
	for _, n := range values.Get("resources").Members() {
		if resourceType := n.TextOf("type"); !IsEntity(resourceType) && resourceType != NamespaceType && resourceType != APIType {
			continue
		}
		in := &instance{Resource: shownResource(n), address: n.TextOf("address"), module: m, isWanted: isWanted(n)}
		in.block, in.key = local(n)
		in.config = configs[in.block]
		m.resources[in.block], p.instances = append(m.resources[in.block], in), append(p.instances, in)
		if in.Values.TextOf("id") == "" {
			p.pending[in.role()] = append(p.pending[in.role()], in)
		}
	}
	for _, n := range values.Get("child_modules").Members() {
		block, key := local(n)
		name := strings.TrimPrefix(block, "module.")
		child := &moduleInstance{address: n.TextOf("address"), key: key, parent: m, call: m.config.Get("module_calls").Exact(name)}
		child.config, m.children[name] = child.call.Get("module"), append(m.children[name], child)
		p.readModule(n, child)
	}
}

// role is the azurerm type that does what this resource does.
func (r Resource) role() string {
	if r.Type != APIType {
		return r.Type
	}
	if strings.HasPrefix(strings.ToLower(r.text("type")), "microsoft.servicebus/namespaces@") {
		return NamespaceType
	}
	below, _ := APIEntity(r.text("type"))
	for resourceType, k := range kinds {
		if k.armType == below {
			return resourceType
		}
	}
	return APIType
}

func (in *instance) expression(attribute string) *tree.Node {
	return in.config.Get("expressions").Exact(attribute)
}

// markUnknowns puts in the values that the plan leaves out because they are not known, unless that is
// only because the configuration does not set them.
func (p *plan) markUnknowns(in *instance) {
	mask, unknowns := tree.NewObject(), p.unknowns[in.address]
	if unknowns == nil {
		return
	}
	for _, field := range unknowns.Fields {
		expression := in.expression(field.Key)
		switch {
		case !field.Value.IsTrue():
		case in.config != nil && expression.Get("references") == nil, strings.HasSuffix(field.Key, "_name") && expression == nil:
			continue
		case slices.Contains(computed, field.Key) && !refersToResource(expression):
			if expression != nil {
				p.Warn("assumed", expression.At, "%s is null or not known yet, which a plan does not tell apart: it is taken as null", field.Key)
			}
			continue
		}
		mask.Fields = append(mask.Fields, field)
	}
	in.Values = masked(in.Values, mask, in.At, untilApplied)
}

func refersToResource(expression *tree.Node) bool {
	return slices.ContainsFunc(expression.Get("references").Members(), func(reference *tree.Node) bool {
		root, _, _ := strings.Cut(reference.Text, ".")
		return !slices.Contains([]string{"var", "local", "each", "count"}, root)
	})
}

// place sketches the id of a resource's parent, which a plan leaves out if the parent is still to be made.
func (p *plan) place(in *instance) {
	k, isEntity := kinds[in.role()]
	if !isEntity || in.isPlaced {
		return
	}
	in.isPlaced = true
	attribute := k.parentID
	if in.Type == APIType {
		attribute = "parent_id"
	} else if in.expression(attribute) == nil && (in.expression("namespace_name") != nil || in.Values.TextOf(k.parentNames[len(k.parentNames)-1]) != "") {
		attribute, k.parentType = "namespace_name", NamespaceType
	}
	if n := in.get(attribute); n != nil && n.Text != untilApplied {
		return
	}

	at := cmp.Or(in.expression(attribute), &tree.Node{At: in.At}).At
	in.Values = masked(in.Values, tree.NewObject().Add(attribute, tree.NewBool(true)), at, untilApplied)
	in.Values.Get(attribute).At = at
	parent, candidates := p.parentOf(in, attribute, k.parentType)
	switch {
	case parent == nil && candidates > 1:
		p.Fail(at, "the plan does not say which of %d this belongs to: apply it and read the state, or read the configuration's folder", candidates)
		in.isLost = true
	case parent != nil:
		in.Sketches[attribute] = p.sketchOfID(parent)
		in.isLost = parent.isLost
	}
}

// sketchOfID gives the end of a resource's id, from the namespace's name on.
func (p *plan) sketchOfID(in *instance) string {
	name := cmp.Or(in.Values.TextOf("name"), "<"+strings.ReplaceAll(in.address, "/", "~")+">")
	k, isEntity := kinds[in.role()]
	if !isEntity {
		return name
	}
	p.place(in)
	parent := cmp.Or(in.text("parent_id"), in.text(k.parentID), in.text("namespace_name")+"/topics/"+in.text("topic_name"))
	return strings.TrimSuffix(parent, "/topics/") + "/" + k.armType[strings.LastIndexByte(k.armType, '/')+1:] + "/" + name
}
