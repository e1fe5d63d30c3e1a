package topology

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/arm"
	"github.com/relbus/relbus/topology/internal/tree"
)

const (
	armQueue        = "queues"
	armTopic        = "topics"
	armSubscription = "topics/subscriptions"
	armRule         = "topics/subscriptions/rules"
)

var (
	armEntities = []string{armQueue, armTopic, armSubscription, armRule}
	// armOthers are the resources in a namespace that are no part of a topology.
	armOthers = []string{
		"authorizationrules", "queues/authorizationrules", "topics/authorizationrules",
		"networkrulesets", "ipfilterrules", "virtualnetworkrules", "privateendpointconnections",
		"disasterrecoveryconfigs", "migrationconfigurations",
	}
	armKeys = []string{
		"$schema", "contentVersion", "languageVersion", "apiProfile", "metadata", "definitions",
		"parameters", "variables", "functions", "resources", "outputs", "imports", "extensions", "asserts",
	}
)

// readARM returns an error only if the parameters file cannot be opened or compiled.
func (r *reader) readARM(ctx context.Context, root *tree.Node) error {
	parameters, err := r.armParameters(ctx)
	if err == nil && r.faults == 0 {
		r.expandARM(root, parameters)
	}
	return err
}

// armParameters reads the parameters file, if there is one.
func (r *reader) armParameters(ctx context.Context) (parameters *tree.Node, err error) {
	switch path := r.options.ParametersFile; {
	case isBicepParameters(path):
		_, parameters, err = r.compileParameters(ctx, path, "")
	case path != "":
		var data []byte
		if data, err = textfile.ReadBytes(path, MaxFileSize); err == nil {
			parameters, _ = r.document(path, data, "")
		}
	}
	return parameters, err
}

func (r *reader) expandARM(root, parameters *tree.Node) {
	r.object(root, armKeys...)
	result := arm.Expand(root, arm.Inputs{File: parameters, Values: r.options.Parameters, Tier: r.options.Tier, Wanted: r.isEntityType})
	r.failAll(result.Errors)
	for _, warning := range result.Warnings {
		r.warn("left-out", warning.At, "%s", warning.Message)
	}
	r.readNamespace(result.Resources)
}

// readNamespace reads the resources of the one namespace that there is, or that the options name.
func (r *reader) readNamespace(resources []arm.Resource) {
	var namespaces []string
	for _, resource := range resources {
		namespaces = append(namespaces, strings.ToLower(resource.Namespace))
	}
	// A name with unknown parts is long to type, so any piece of it that no other has will do.
	wanted := strings.ToLower(r.options.Namespace)
	matches := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(namespaces))), func(name string) bool { return !strings.Contains(name, wanted) })
	if wanted != "" && len(matches) == 1 && strings.Contains(matches[0], "<") {
		wanted = matches[0]
	}
	if chosen, ok := r.choose("namespace", wanted, namespaces); ok {
		r.armResources(slices.DeleteFunc(resources, func(resource arm.Resource) bool {
			return strings.ToLower(resource.Namespace) != chosen
		}))
	} else {
		// Two of them may be one, which the user can show by supplying what is missing.
		for _, resource := range resources {
			if doubt := resource.Doubt; doubt != nil {
				r.warn("unknown-namespace", doubt.At, "the namespace %.160q is not wholly known: %s", resource.Namespace, doubt.Text)
			}
		}
	}
	r.matchSpellings()
}

func (r *reader) isEntityType(name string, at *tree.Location) bool {
	switch {
	case slices.Contains(armEntities, name):
		return true
	case slices.Contains(armOthers, name), strings.Contains(name, "providers/"):
		r.warn("ignored-resource", at, "a resource of the type %.80q is ignored: set up users, rights and networks in RabbitMQ", name)
	default:
		r.fail(at, "unknown resource type %.80q in a namespace%s", name, hint(name, slices.Concat(armEntities, armOthers)))
	}
	return false
}

func (r *reader) armResources(resources []arm.Resource) {
	// A name in a template has "~" for each "/" in the entity's own.
	entityName := func(resource arm.Resource) string { return strings.ReplaceAll(resource.Names[0], "~", "/") }
	path := func(resource arm.Resource) string { return entityName(resource) + "/" + resource.Names[1] }

	exact, folded := map[string]*entity{}, map[string]*entity{}
	for _, resource := range resources {
		switch resource.Type {
		case armQueue:
			r.azureEntity(mapping.QueueRef(entityName(resource)), resource.At, resource.Properties)
		case armTopic:
			r.azureEntity(mapping.TopicRef(entityName(resource)), resource.At, resource.Properties)
		case armSubscription:
			e := r.azureEntity(mapping.SubscriptionRef(entityName(resource), resource.Names[1]), resource.At, resource.Properties)
			e.takeEverything()
			exact[path(resource)], folded[strings.ToLower(path(resource))] = e, e
		}
	}

	hasRules := map[*entity]bool{}
	for _, resource := range resources {
		if resource.Type != armRule {
			continue
		}
		e := cmp.Or(exact[path(resource)], folded[strings.ToLower(path(resource))])
		if e == nil {
			whole := "template"
			if r.isTerraform() {
				whole = "configuration"
			}
			r.fail(resource.At, "rule %.60q belongs to the subscription %.120q, which the %s does not define: add it", resource.Names[2], path(resource), whole)
			continue
		}
		if !hasRules[e] {
			hasRules[e], e.rules = true, nil
		}
		r.azureRule(e, resource.Names[2], resource.At, resource.Properties)
	}
}
