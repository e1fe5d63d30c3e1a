package tfconfig

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/relbus/relbus/topology/internal/tree"
)

// config is the files of one folder.
type config struct {
	folder string
	// blocks are in the order of the files. byAddress has the same.
	blocks    []*block
	byAddress map[string]*block
	outputs   []string
}

// block is something that a configuration declares. A local is a block with the one attribute "value".
type block struct {
	kind, resourceType string
	// address is how an expression refers to it: var.a, local.a, module.a, output.a, type.a or data.type.a.
	address string
	body    *hclsyntax.Body
	header  hcl.Range
	// isAside marks a block outside the one file that is being read, which is there only to be referred to.
	isAside bool
	// mentionsServiceBus says that a file of its folder has that word in an ARM type.
	mentionsServiceBus bool
	// constraint is a variable's type, once it is needed.
	constraint *constraint
}

func (b *block) name() string { return b.address[strings.LastIndexByte(b.address, '.')+1:] }

func (b *block) expression(attribute string) hclsyntax.Expression {
	if written, ok := b.body.Attributes[attribute]; ok {
		return written.Expr
	}
	return nil
}

// declarations lists the blocks of a file that can bear on an entity.
func declarations(body *hclsyntax.Body) (blocks []*block, fault *tree.Error) {
	if attributes := members(&hclsyntax.Body{Attributes: body.Attributes}); len(attributes) > 0 {
		return nil, tree.Errorf(locate(attributes[0].key, ""), "an attribute cannot stand outside a block: values of variables belong in a .tfvars file")
	}
	for _, written := range body.Blocks {
		count, matters := labelCounts[written.Type]
		b := &block{kind: written.Type, body: written.Body, header: written.TypeRange, address: strings.Join(written.Labels, ".")}
		switch {
		case !matters:
			if advice := hint(written.Type, slices.Sorted(maps.Keys(labelCounts))); advice != "" && !slices.Contains(otherBlocks, written.Type) {
				return nil, tree.Errorf(locate(b.header, ""), "unknown kind of block %.60q%s", written.Type, advice)
			}
			continue
		case len(written.Labels) != count || slices.ContainsFunc(written.Labels, func(label string) bool { return !hclsyntax.ValidIdentifier("_" + label) }):
			return nil, tree.Errorf(locate(b.header, ""), `a %s block takes %d names, of letters, digits, "_" and "-"`, written.Type, count)
		case b.kind == "locals":
			for _, local := range members(&hclsyntax.Body{Attributes: written.Body.Attributes}) {
				value := &hclsyntax.Body{Attributes: hclsyntax.Attributes{"value": written.Body.Attributes[local.name]}}
				blocks = append(blocks, &block{kind: "local", address: "local." + local.name, body: value, header: local.key})
			}
			continue
		case b.kind == "variable":
			b.address = "var." + b.address
		case b.kind != "resource":
			b.address = b.kind + "." + b.address
		}
		if count == 2 {
			b.resourceType = written.Labels[0]
		}
		blocks = append(blocks, b)
	}
	return blocks, nil
}

var otherBlocks = []string{"terraform", "provider", "moved", "removed", "import", "check", "ephemeral", "action"}

// add declares a block, and returns an earlier one of the same address instead, if there is one.
func (c *config) add(b *block) (earlier *block) {
	if earlier = c.byAddress[b.address]; earlier == nil {
		c.blocks, c.byAddress[b.address] = append(c.blocks, b), b
		if b.kind == "output" {
			c.outputs = append(c.outputs, b.name())
		}
	}
	return earlier
}

// override replaces a block's attributes, and its nested blocks by type, as an override file does.
func (b *block) override(with *block) {
	maps.Copy(b.body.Attributes, with.body.Attributes)
	b.body.Blocks = append(slices.DeleteFunc(b.body.Blocks, func(nested *hclsyntax.Block) bool {
		return slices.ContainsFunc(with.body.Blocks, func(other *hclsyntax.Block) bool { return blockName(other) == blockName(nested) })
	}), with.body.Blocks...)
}

// addresses lists what the configuration declares, for a hint.
func (c *config) addresses() []string {
	if len(c.blocks) > 2000 {
		return nil
	}
	return slices.Sorted(maps.Keys(c.byAddress))
}
