package tfconfig

import (
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/gocty"
)

// instance is one copy of a resource or of a module's call.
type instance struct {
	// address lacks the modules around it.
	address, key string
	// ctx has each or count.
	ctx *hcl.EvalContext
	// child is a call's module, and value a resource's, once they are needed.
	child *module
	value *cty.Value
}

// expansion is the copies of a block, or the reason why they are not known.
type expansion struct {
	instances []*instance
	failure   *cause
}

func (m *module) expand(b *block) *expansion {
	x := m.expansions[b]
	if x != nil {
		return x
	}
	m.expansions[b] = &expansion{failure: markedCause(m.circular(b.address, b.header))}
	switch count, each := b.expression("count"), b.expression("for_each"); {
	case count != nil && each != nil:
		x = m.refuse(count.Range(), b.address, "a block takes count or for_each, not both")
	case count != nil:
		x = m.counted(b, m.value(count, nil, b.address+".count"), count.Range())
	case each != nil:
		x = m.keyed(b, m.value(each, nil, b.address+".for_each"), each.Range())
	default:
		x = &expansion{instances: []*instance{{address: b.address}}}
	}
	m.instances += len(x.instances)
	if !m.within(b.header, m.instances, MaxInstances, "the configuration has more than %d resources and modules") {
		x = &expansion{failure: m.causeOf(cty.DynamicVal, b.header)}
	}
	m.expansions[b] = x
	return x
}

func (m *module) refuse(at hcl.Range, path, format string, args ...any) *expansion {
	return &expansion{failure: markedCause(m.unknown(m.locate(at, path), m.prefix()+path, format, args...))}
}

func (m *module) counted(b *block, v cty.Value, at hcl.Range) *expansion {
	if !v.IsKnown() {
		return &expansion{failure: m.causeOf(v, at)}
	}
	v, _ = v.UnmarkDeep()
	var count int
	number, err := convert.Convert(v, cty.Number)
	if err == nil {
		m.measure(number, at)
	}
	if err != nil || m.runaway != nil || gocty.FromCtyValue(number, &count) != nil || count < 0 || count > MaxCopies {
		return m.refuse(at, b.address, "count must be a whole number from 0 to %d", MaxCopies)
	}
	x := &expansion{}
	for i := range count {
		ctx := with(nil, "count", map[string]cty.Value{"index": cty.NumberIntVal(int64(i))})
		x.instances = append(x.instances, &instance{address: fmt.Sprintf("%s[%d]", b.address, i), ctx: ctx})
	}
	return x
}

func (m *module) keyed(b *block, v cty.Value, at hcl.Range) *expansion {
	collection, _ := v.Unmark()
	if !v.IsKnown() || collection.Type().IsSetType() && !collection.IsWhollyKnown() {
		return &expansion{failure: m.causeOf(v, at)}
	}
	const wanted = "for_each must be a map, or a set of strings, of at most %d items"
	if collection.IsNull() || !collection.CanIterateElements() || collection.LengthInt() > MaxCopies {
		return m.refuse(at, b.address, wanted, MaxCopies)
	}
	x, seen := &expansion{}, map[string]bool{}
	for key, value := range collection.Elements() {
		// A list is taken as a set, which is what Terraform makes of it in "condition ? list : set".
		if t := collection.Type(); !t.IsMapType() && !t.IsObjectType() {
			if key = value; !key.IsKnown() {
				return &expansion{failure: m.causeOf(key, at)}
			}
		}
		name, ok := m.textOf(key, at)
		if !ok {
			return m.refuse(at, b.address, wanted, MaxCopies)
		}
		if !seen[name] {
			ctx := with(nil, "each", map[string]cty.Value{"key": cty.StringVal(name), "value": value})
			seen[name] = true
			x.instances = append(x.instances, &instance{address: fmt.Sprintf("%s[%.200q]", b.address, m.shown(name)), key: name, ctx: ctx})
		}
	}
	return x
}

// with adds an object to the variables of ctx, which may be nil.
func with(ctx *hcl.EvalContext, name string, attributes map[string]cty.Value) *hcl.EvalContext {
	inner := ctx.NewChild()
	inner.Variables = map[string]cty.Value{name: cty.ObjectVal(attributes)}
	return inner
}

// allInstances is what a reference to a block gives: one value, a list under count, or an object under for_each.
func (m *module) allInstances(b *block, valueOf func(*instance) cty.Value) cty.Value {
	return m.once(b.address, b.header, func() cty.Value {
		x := m.expand(b)
		if x.failure != nil {
			return m.because(cause{at: x.failure.at, message: x.failure.message, label: m.prefix() + b.address})
		}
		list, byKey := make([]cty.Value, len(x.instances)), map[string]cty.Value{}
		for i, in := range x.instances {
			list[i] = valueOf(in)
			byKey[in.key] = list[i]
		}
		switch {
		case b.expression("count") != nil:
			return cty.TupleVal(list)
		case b.expression("for_each") != nil:
			return cty.ObjectVal(byKey)
		default:
			return list[0]
		}
	})
}
