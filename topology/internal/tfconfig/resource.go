package tfconfig

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/topology/internal/terraform"
)

// resourceMark is an attribute that holds a resource's address, and tells it from other objects.
const resourceMark = placeholderStart

func resourceAddress(v cty.Value) (string, bool) {
	if v, _ = v.Unmark(); !v.IsKnown() || v.IsNull() || !v.Type().IsObjectType() || !v.Type().HasAttribute(resourceMark) {
		return "", false
	}
	address, _ := v.GetAttr(resourceMark).Unmark()
	if address.Type() != cty.String || !address.IsKnown() || address.IsNull() {
		return "", false
	}
	return address.AsString(), true
}

// holdsResources reports whether v is a resource, or a collection of them.
func holdsResources(v cty.Value) bool {
	if _, ok := resourceAddress(v); ok {
		return true
	}
	if v, _ = v.Unmark(); !v.IsKnown() || v.IsNull() || !v.CanIterateElements() {
		return false
	}
	for _, element := range v.Elements() {
		if _, ok := resourceAddress(element); !ok {
			return false
		}
	}
	return true
}

// resourceValue is an object of what a block sets and, for Service Bus, of the id that Azure would give it.
func (m *module) resourceValue(b *block, in *instance) cty.Value {
	if in.value != nil {
		return *in.value
	}
	in.value = new(m.circular(in.address, b.header))
	values := m.bodyValues(b.body, in.ctx, in.address, metaArguments)
	address := m.prefix() + in.address
	if collection := collectionOf(b, values); collection != "" {
		m.addID(values, collection, b, address)
	}
	values[resourceMark] = cty.StringVal(address)
	in.value = new(cty.ObjectVal(values))
	return *in.value
}

var collections = map[string]string{
	terraform.NamespaceType: "namespaces", terraform.QueueType: "queues", terraform.TopicType: "topics",
	terraform.SubscriptionType: "subscriptions", terraform.RuleType: "rules",
}

// collectionOf is the word before a Service Bus resource's name in its id, or "".
func collectionOf(b *block, values map[string]cty.Value) string {
	written, ok := values["type"]
	if b.resourceType != terraform.APIType || !ok {
		return collections[b.resourceType]
	}
	var text string
	if c := markedCause(written); c != nil {
		text = c.text
	} else if written.IsKnown() && !written.IsNull() && written.Type() == cty.String {
		text = written.AsString()
	}
	if text, _, _ = strings.Cut(strings.ToLower(text), "@"); !strings.HasPrefix(text, "microsoft.servicebus/") {
		return ""
	}
	return text[strings.LastIndexByte(text, '/')+1:]
}

func (m *module) addID(values map[string]cty.Value, collection string, b *block, address string) {
	text := func(attribute string) string {
		v, ok := values[attribute]
		if !ok {
			return ""
		}
		written, _ := m.textOf(v, b.header)
		return written
	}
	if text("name") == "" { // A data source of azapi may be given by its id.
		if id, ok := values["resource_id"]; ok {
			values["id"] = id
		}
		return
	}
	at := locate(b.header, address)
	if collection == "namespaces" {
		// Two namespaces whose names are computed from one unknown value are still two.
		if c := markedCause(values["name"]); c != nil && c.isDerived {
			values["name"] = m.because(cause{at: c.at, message: c.message, label: address})
		}
		if _, isSet := values["sku"]; !isSet && m.tier != "" {
			values["sku"] = cty.StringVal(m.tier)
		} else if !isSet {
			values["sku"] = m.unknown(at, address+".sku", "this namespace's sku is needed, and the configuration does not define it: give its tier, such as Standard")
		}
	}

	somewhere := m.place(markedCause(m.unknown(at, address+".id", "%s.id%s", address, untilApplied)))
	parent := "/subscriptions/" + somewhere + "/resourceGroups/" + somewhere + "/providers/Microsoft.ServiceBus"
	if collection != "namespaces" {
		parent += "/namespaces/" + text("namespace_name")
		if topic := text("topic_name"); topic != "" {
			parent += "/topics/" + topic
		}
		parent = cmp.Or(text("namespace_id"), text("topic_id"), text("subscription_id"), text("parent_id"), parent)
	}
	values["id"] = cty.StringVal(parent + "/" + collection + "/" + text("name"))
}

// bodyValues evaluates attributes, and gives nested blocks as lists of objects.
func (m *module) bodyValues(body *hclsyntax.Body, ctx *hcl.EvalContext, path string, skipped []string) map[string]cty.Value {
	values := map[string]cty.Value{}
	for _, a := range members(&hclsyntax.Body{Attributes: body.Attributes}) {
		if !slices.Contains(skipped, a.name) {
			values[a.name] = m.value(body.Attributes[a.name].Expr, ctx, path+"."+a.name)
		}
	}
	lists := map[string][]cty.Value{}
	for _, nested := range body.Blocks {
		name := blockName(nested)
		if slices.Contains(skipped, name) || !m.spend(nested.TypeRange, stepCost) {
			continue
		}
		if nested.Type != "dynamic" {
			lists[name] = append(lists[name], cty.ObjectVal(m.bodyValues(nested.Body, ctx, path+"."+name, nil)))
		} else if made, failure := m.dynamicBlocks(nested, ctx, path+"."+name); failure != nil {
			values[name] = m.derived(failure)
		} else {
			lists[name] = append(lists[name], made...)
		}
	}
	for name, list := range lists {
		if _, isUnknown := values[name]; !isUnknown {
			values[name] = cty.TupleVal(list)
		}
	}
	return values
}

func (m *module) dynamicBlocks(dynamic *hclsyntax.Block, ctx *hcl.EvalContext, path string) (made []cty.Value, failure *cause) {
	each, iterator := dynamic.Body.Attributes["for_each"], blockName(dynamic)
	i := slices.IndexFunc(dynamic.Body.Blocks, func(b *hclsyntax.Block) bool { return b.Type == "content" })
	if each == nil || i < 0 {
		return nil, m.refuse(dynamic.TypeRange, path, "a dynamic block needs for_each and content").failure
	}
	if written, ok := dynamic.Body.Attributes["iterator"]; ok {
		iterator = hcl.ExprAsKeyword(written.Expr)
	}
	v := m.value(each.Expr, ctx, path)
	collection, _ := v.Unmark()
	if !v.IsKnown() || collection.Type().IsSetType() && !collection.IsWhollyKnown() {
		return nil, m.causeOf(v, each.Expr.Range())
	}
	if collection.IsNull() || !collection.CanIterateElements() || collection.LengthInt() > MaxCopies {
		return nil, m.refuse(each.Expr.Range(), path, "for_each must be a collection of at most %d items", MaxCopies).failure
	}
	for key, value := range collection.Elements() {
		if !m.spend(dynamic.TypeRange, 10*stepCost) {
			break
		}
		inner := with(ctx, iterator, map[string]cty.Value{"key": key, "value": value})
		made = append(made, cty.ObjectVal(m.bodyValues(dynamic.Body.Blocks[i].Body, inner, path, nil)))
	}
	return made, nil
}
