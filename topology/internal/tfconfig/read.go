// Package tfconfig evaluates a Terraform configuration as far as its Service Bus
// entities need, with no provider, state or network.
//
// HashiCorp's library parses the files and does the operators. This package adds
// what Terraform does: variables, locals, modules, count, for_each and functions.
// Nothing is evaluated until an entity needs it, and what only Terraform could
// compute is an unknown value that carries its [cause].
package tfconfig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/topology/internal/terraform"
	"github.com/relbus/relbus/topology/internal/tree"
)

// evaluation is the state that all modules share.
type evaluation struct {
	terraform.Findings
	*budget
	*loader
	placeholders
	tier, workspace string
	// causes counts those made so far.
	causes int
}

// Read finds the entities of a configuration. An error means that a file could not be opened, or that ctx ended.
func Read(ctx context.Context, c terraform.Configuration) (terraform.Findings, error) {
	e := &evaluation{budget: &budget{ctx: ctx}, tier: c.Tier, workspace: workspace(c.Folder)}
	e.loader = newLoader(c.Folder, &e.Findings, e.budget)
	config, err := e.loadRoot(c.File, c.Data)
	if err != nil {
		return terraform.Findings{}, err
	}
	root := e.newModule(config, nil)
	if len(e.Errors) == 0 {
		if err := root.supply(c); err != nil {
			return terraform.Findings{}, err
		}
	}
	if len(e.Errors) == 0 {
		root.collect()
	}
	if e.runaway != nil {
		return terraform.Findings{Errors: []*tree.Error{e.runaway}}, ctx.Err()
	}
	return e.Findings, nil
}

// workspace is the one that Terraform would use in a folder.
func workspace(folder string) string {
	if name := os.Getenv("TF_WORKSPACE"); name != "" {
		return name
	}
	if data, err := readRegular(filepath.Join(folder, ".terraform", "environment")); err == nil && len(data) > 0 {
		return strings.TrimSpace(string(data))
	}
	return "default"
}

// collect adds the entities of a module, and of those that it calls, to the findings.
func (m *module) collect() {
	for _, b := range m.config.blocks {
		switch {
		case m.runaway != nil:
			return
		case b.isAside:
			if b.mayBeEntity() || b.kind == "module" && m.mayHaveEntities(m.config, b, m.key(b)) && m.callee(m.config, b, m.key(b)).config != nil {
				m.Warn("left-out", m.locate(b.header, b.address), "this is in another file, so it is left out: read the folder to get it")
			}
		case b.kind == "module":
			m.collectCall(b)
		case b.mayBeEntity():
			m.collectResource(b)
		case b.kind == "resource" && strings.HasSuffix(b.resourceType, "template_deployment"):
			m.Warn("left-out", m.locate(b.header, b.address), "a template's entities are left out: read that template by itself")
		case b.kind == "resource" && strings.HasPrefix(b.resourceType, "azurerm_servicebus_") && b.resourceType != terraform.NamespaceType:
			m.noteOther(b)
		}
	}
}

var otherTypes = regexp.MustCompile(`^azurerm_servicebus_(namespace_\w+|\w+_authorization_rule)$`)

func (m *module) noteOther(b *block) {
	at := m.locate(b.header, b.address)
	if !otherTypes.MatchString(b.resourceType) {
		known := []string{terraform.NamespaceType, terraform.QueueType, terraform.TopicType, terraform.SubscriptionType, terraform.RuleType}
		m.Fail(at, "unknown resource type %.80q%s", b.resourceType, hint(b.resourceType, known))
	} else if x := m.expand(b); x.failure != nil || len(x.instances) > 0 {
		m.Warn("ignored-resource", at, "a resource of the type %.80q is ignored: set up users, rights and networks in RabbitMQ", b.resourceType)
	}
}

func (m *module) collectCall(b *block) {
	if !m.mayHaveEntities(m.config, b, m.key(b)) {
		return
	}
	x, callee := m.expand(b), m.callee(m.config, b, m.key(b))
	at := m.locate(b.header, b.address)
	switch {
	case x.failure == nil && len(x.instances) == 0:
	case callee.config == nil && callee.isSuspect:
		m.Fail(at, "%s", callee.problem)
	case callee.config == nil:
		m.Warn("left-out", at, "%s", callee.problem)
	case x.failure != nil && m.hasEntities(callee.config, m.key(b)):
		m.Fail(x.failure.at, "%s", x.failure.message)
	case x.failure != nil:
		m.Warn("left-out", at, "this module calls others that are not downloaded, so any entities in them are left out: run \"terraform get\"")
	default:
		for _, in := range x.instances {
			m.child(b, in).collect()
		}
	}
}

func (m *module) collectResource(b *block) {
	x := m.expand(b)
	if x.failure != nil {
		m.Fail(x.failure.at, "%s", x.failure.message)
	}
	for _, in := range x.instances {
		values := m.resourceValue(b, in)
		if !values.IsKnown() {
			c := m.causeOf(values, b.header)
			m.Fail(c.at, "%s", c.message)
			continue
		}
		r := terraform.Resource{Type: b.resourceType, At: m.locate(b.header, in.address), Sketches: map[string]string{}}
		r.Values = &tree.Node{Kind: tree.Object, At: r.At}
		for _, member := range members(b.body) {
			if !values.Type().HasAttribute(member.name) {
				continue
			}
			value, at := values.GetAttr(member.name), m.locate(member.value, in.address+"."+member.name)
			r.Values.Fields = append(r.Values.Fields, tree.Field{Key: member.name, Value: m.toTree(value, at), At: locate(member.key, at.Path())})
			if text, ok := m.textOf(value, member.value); ok {
				r.Sketches[member.name] = m.shown(text)
			}
			if member.name == "name" {
				r.At = at
			}
		}
		if n := r.Values.Get("type"); b.resourceType == terraform.APIType && n != nil && n.Kind == tree.Unresolved && !strings.Contains(r.Sketches["type"], "@") {
			m.Warn("left-out", n.At, "this resource's type is not known, so it is left out: %s", n.Text)
		}
		m.Resources = append(m.Resources, r)
	}
}

// mayBeEntity spares an azapi resource of another type from needing its count computed.
func (b *block) mayBeEntity() bool {
	if b.kind != "resource" || b.resourceType != terraform.APIType {
		return b.kind == "resource" && terraform.IsEntity(b.resourceType)
	}
	written, ok := b.body.Attributes["type"]
	if !ok {
		return false
	}
	start := written.Expr
	if template, ok := start.(*hclsyntax.TemplateExpr); ok && len(template.Parts) > 0 {
		start = template.Parts[0]
	}
	if literal, ok := start.(*hclsyntax.LiteralValueExpr); ok && literal.Val.Type() == cty.String {
		_, isEntity := terraform.APIEntity(literal.Val.AsString())
		return isEntity || !strings.Contains(literal.Val.AsString(), "@") && strings.HasPrefix(strings.ToLower(literal.Val.AsString()), "microsoft.servicebus")
	}
	// A computed type is some other resource's, unless it is written for Service Bus.
	return b.mentionsServiceBus
}

func hint(name string, known []string) string {
	if closest, ok := suggest.Closest(name[:min(len(name), 100)], known); ok {
		return fmt.Sprintf(": did you mean %.80q?", closest)
	}
	return ""
}
