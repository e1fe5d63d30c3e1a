package topology

import (
	"cmp"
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
		"parameters", "variables", "functions", "resources", "outputs", "imports", "extensions",
	}
)

// readARM returns an error only if the parameters file cannot be opened.
func (r *reader) readARM(root *tree.Node) error {
	var parameters *tree.Node
	if path := r.options.ParametersFile; path != "" {
		data, err := textfile.ReadBytes(path, MaxFileSize)
		if err != nil {
			return err
		}
		if parameters, _ = r.document(path, data); parameters == nil {
			return nil
		}
	}
	r.object(root, armKeys...)
	result := arm.Expand(root, parameters, r.options.Parameters, r.isEntityType)
	for _, fault := range result.Errors {
		r.fail(fault.At, "%s", fault.Message)
	}
	for _, warning := range result.Warnings {
		r.warn(warning.At, "%s", warning.Message)
	}

	var namespaces []string
	for _, resource := range result.Resources {
		namespaces = append(namespaces, strings.ToLower(resource.Namespace))
	}
	if chosen, ok := r.choose("namespace", strings.ToLower(r.options.Namespace), namespaces); ok {
		r.armResources(slices.DeleteFunc(result.Resources, func(resource arm.Resource) bool {
			return strings.ToLower(resource.Namespace) != chosen
		}))
	}
	r.matchSpellings()
	return nil
}

func (r *reader) isEntityType(name string, at *tree.Location) bool {
	switch {
	case slices.Contains(armEntities, name):
		return true
	case slices.Contains(armOthers, name), strings.Contains(name, "providers/"):
		r.warn(at, "a resource of the type %.80q is ignored: set up users, rights and networks in RabbitMQ", name)
	default:
		r.fail(at, "unknown resource type %.80q in a namespace%s", name, hint(name, slices.Concat(armEntities, armOthers)))
	}
	return false
}

func (r *reader) armResources(resources []arm.Resource) {
	// A name in a template has "~" for each "/" in the entity's own.
	entityName := func(resource arm.Resource) string { return strings.ReplaceAll(resource.Names[0], "~", "/") }
	path := func(resource arm.Resource) string { return strings.Join(resource.Names[:2], "/") }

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
			r.fail(resource.At, "rule %.60q belongs to the subscription %.120q, which the template does not define: add it", resource.Names[2], path(resource))
			continue
		}
		if !hasRules[e] {
			hasRules[e], e.rules = true, nil
		}
		r.azureRule(e, resource.Names[2], resource.At, resource.Properties)
	}
}
