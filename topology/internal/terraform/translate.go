package terraform

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/topology/internal/arm"
	"github.com/relbus/relbus/topology/internal/tree"
)

// kind is how a type of resource says where it belongs.
type kind struct {
	armType string
	// parentID is the attribute that version 3 of the provider brought, in place of parentNames.
	parentID, parentType string
	parentNames          []string
}

var kinds = map[string]kind{
	QueueType:        {"queues", "namespace_id", NamespaceType, []string{"namespace_name"}},
	TopicType:        {"topics", "namespace_id", NamespaceType, []string{"namespace_name"}},
	SubscriptionType: {"topics/subscriptions", "topic_id", TopicType, []string{"namespace_name", "topic_name"}},
	RuleType:         {"topics/subscriptions/rules", "subscription_id", SubscriptionType, []string{"namespace_name", "topic_name", "subscription_name"}},
}

// properties has the ARM property of each attribute of an entity, in every version of the provider.
var properties = map[string]string{
	"auto_delete_on_idle":                         "autoDeleteOnIdle",
	"batched_operations_enabled":                  "enableBatchedOperations",
	"client_scoped_subscription":                  "clientAffineProperties",
	"client_scoped_subscription_enabled":          "isClientAffine",
	"dead_lettering_on_filter_evaluation_error":   "deadLetteringOnFilterEvaluationExceptions",
	"dead_lettering_on_message_expiration":        "deadLetteringOnMessageExpiration",
	"default_message_ttl":                         "defaultMessageTimeToLive",
	"duplicate_detection_history_time_window":     "duplicateDetectionHistoryTimeWindow",
	"enable_batched_operations":                   "enableBatchedOperations",
	"enable_express":                              "enableExpress",
	"enable_filtering_messages_before_publishing": "enableFilteringMessagesBeforePublishing",
	"enable_partitioning":                         "enablePartitioning",
	"express_enabled":                             "enableExpress",
	"forward_dead_lettered_messages_to":           "forwardDeadLetteredMessagesTo",
	"forward_to":                                  "forwardTo",
	"lock_duration":                               "lockDuration",
	"max_delivery_count":                          "maxDeliveryCount",
	"max_message_size_in_kilobytes":               "maxMessageSizeInKilobytes",
	"max_size_in_megabytes":                       "maxSizeInMegabytes",
	"partitioning_enabled":                        "enablePartitioning",
	"requires_duplicate_detection":                "requiresDuplicateDetection",
	"requires_session":                            "requiresSession",
	"status":                                      "status",
	"support_ordering":                            "supportOrdering",
}

var (
	ruleAttributes = []string{"filter_type", "sql_filter", "sql_filter_compatibility_level", "correlation_filter", "action"}
	// otherAttributes say what a resource is called and where it is, or mean nothing to a topology.
	otherAttributes = []string{"name", "id", "resource_group_name", "location", "timeouts", "dead_lettering_on_filter_evaluation_exceptions"}
)

// Translate returns the ARM form of each resource that has no fault. If strict, an unknown attribute
// is one. A state or plan is not read so, because it has every attribute of however new a provider.
func (f *Findings) Translate(strict bool) []arm.Resource {
	var translated []arm.Resource
	for _, r := range f.Resources {
		faults := len(f.Errors)
		result := arm.Resource{At: r.At}
		if r.Type == APIType {
			if !f.translateAPI(r, &result) {
				continue
			}
		} else {
			f.translate(r, &result, strict)
		}
		result.Names = append(result.Names, f.name(r, "name"))
		if result.Doubt != nil && (result.Doubt.Kind != tree.Unresolved || !strings.Contains(result.Namespace, "<")) {
			result.Doubt = nil
		}
		if len(f.Errors) == faults {
			translated = append(translated, result)
		}
	}
	return translated
}

func (f *Findings) translate(r Resource, result *arm.Resource, strict bool) {
	k := kinds[r.Type]
	result.Type = k.armType
	if r.get(k.parentID) != nil || r.get(k.parentNames[len(k.parentNames)-1]) == nil {
		f.placeByID(r, k.parentID, result)
	} else {
		result.Namespace, result.Doubt = r.text("namespace_name"), r.get("namespace_name")
		for _, attribute := range k.parentNames[1:] {
			result.Names = append(result.Names, f.name(r, attribute))
		}
	}

	known := ruleAttributes
	if r.Type == RuleType {
		result.Properties = ruleProperties(r)
	} else {
		result.Properties, known = entityProperties(r), entityAttributes
	}
	known = slices.Concat(known, otherAttributes, k.parentNames, []string{k.parentID})
	for _, field := range r.Values.Fields {
		if strict && !slices.Contains(known, field.Key) {
			advice := ": remove it"
			if closest, ok := suggest.Closest(field.Key[:min(len(field.Key), 100)], known); ok {
				advice = fmt.Sprintf(": did you mean %q?", closest)
			}
			f.Fail(field.At, "unknown attribute %.60q%s", field.Key, advice)
		}
	}
}

var entityAttributes = slices.Sorted(maps.Keys(properties))

// isUnset reports whether a value is one by which a provider records that there is none.
func isUnset(n *tree.Node) bool {
	return n == nil || n.Kind == tree.Null || n.Kind == tree.String && n.Text == "" || n.Kind == tree.List && len(n.Items) == 0
}

// get returns an attribute that is set, or nil.
func (r Resource) get(attribute string) *tree.Node {
	if n := r.Values.Get(attribute); !isUnset(n) {
		return n
	}
	return nil
}

// text returns an attribute's text, or its sketch.
func (r Resource) text(attribute string) string {
	if n := r.get(attribute); n != nil && n.Kind == tree.Unresolved {
		return cmp.Or(r.Sketches[attribute], "<unknown>")
	}
	return r.Values.TextOf(attribute)
}

// name returns an attribute that must be known text.
func (f *Findings) name(r Resource, attribute string) string {
	switch n := r.get(attribute); {
	case n == nil:
		f.Fail(r.At, "%q is missing or empty: give it a value", attribute)
	case n.Kind == tree.Unresolved:
		f.Fail(n.At, "%s", n.Text)
	case !n.IsScalar():
		f.Fail(n.At, "expected text, but found %v", n.Kind)
	default:
		return n.Text
	}
	return ""
}

// idParts takes the namespace, topic and subscription from a resource id, whose start may be unknown.
var idParts = regexp.MustCompile(`(?is)^(?:.*?/namespaces/)?(.*?)(?:/topics/(.*?)(?:/subscriptions/([^/]*))?)?/?$`)

// placeByID reads the names of a resource's parents from an id. That of the namespace may be unknown.
func (f *Findings) placeByID(r Resource, attribute string, result *arm.Resource) {
	id, parts := r.get(attribute), idParts.FindStringSubmatch(r.text(attribute))
	if id == nil || !id.IsScalar() && id.Kind != tree.Unresolved {
		f.name(r, attribute)
		return
	}
	result.Doubt = id
	result.Namespace, result.Names = parts[1], parts[2:2+strings.Count(result.Type, "/")]
	for i, name := range result.Names {
		if id.Kind == tree.Unresolved && (name == "" || strings.Contains(name, "<")) {
			f.Fail(id.At, "%s", id.Text)
			return
		} else if name == "" {
			f.Fail(id.At, "%q must be the id of a %s", attribute, []string{"topic", "subscription"}[len(result.Names)-1])
			return
		}
		result.Names[i] = strings.ReplaceAll(name, "/", "~")
	}
}

func entityProperties(r Resource) *tree.Node {
	object := &tree.Node{Kind: tree.Object, At: r.At}
	for _, field := range r.Values.Fields {
		property := properties[field.Key]
		// The provider records 0 where the tier has no such limit, and version 3 records some switches under two names.
		isNoLimit := field.Key == "max_message_size_in_kilobytes" && field.Value.Text == "0"
		if property != "" && !isUnset(field.Value) && !isNoLimit && object.Get(property) == nil {
			object.Fields = append(object.Fields, tree.Field{Key: property, Value: field.Value, At: field.At})
		}
	}
	return object
}

func ruleProperties(r Resource) *tree.Node {
	object := &tree.Node{Kind: tree.Object, At: r.At}
	if n := r.get("filter_type"); n != nil {
		object.Add("filterType", n)
	}
	if n := r.get("sql_filter"); n != nil {
		object.Add("sqlFilter", (&tree.Node{Kind: tree.Object, At: n.At}).Add("sqlExpression", n))
	}
	if n := r.get("action"); n != nil {
		object.Add("action", (&tree.Node{Kind: tree.Object, At: n.At}).Add("sqlExpression", n))
	}
	if n := r.get("correlation_filter"); n != nil {
		object.Add("correlationFilter", correlationFilter(n))
	}
	return object
}

// correlationFilter keeps the block's attributes as they are spelt, since keys are matched without their "_".
func correlationFilter(block *tree.Node) *tree.Node {
	if block.Kind == tree.List && len(block.Items) == 1 {
		block = block.Items[0]
	}
	if block.Kind != tree.Object {
		return block
	}
	filter := &tree.Node{Kind: tree.Object, At: block.At}
	for _, field := range block.Fields {
		if field.Key == "properties" && field.Value.Kind == tree.Object {
			field.Value = asTexts(field.Value)
		}
		if !isUnset(field.Value) {
			filter.Fields = append(filter.Fields, field)
		}
	}
	return filter
}

// asTexts converts an object to a map of strings, as Terraform does before the provider sees it.
func asTexts(object *tree.Node) *tree.Node {
	texts := &tree.Node{Kind: tree.Object, At: object.At}
	for _, field := range object.Fields {
		switch value := field.Value; {
		case value.IsScalar():
			texts.Add(field.Key, &tree.Node{Kind: tree.String, Text: value.Text, At: value.At})
		case value.Kind != tree.Null:
			texts.Add(field.Key, value)
		}
	}
	return texts
}

// APIEntity returns the type below the namespace, such as "queues", if an azapi resource's type is an entity's.
func APIEntity(versionedType string) (string, bool) {
	fullType, _, _ := strings.Cut(strings.ToLower(versionedType), "@")
	for _, k := range kinds {
		if fullType == "microsoft.servicebus/namespaces/"+k.armType {
			return k.armType, true
		}
	}
	return "", false
}

// translateAPI reports whether the resource is an entity.
func (f *Findings) translateAPI(r Resource, result *arm.Resource) (isEntity bool) {
	if result.Type, isEntity = APIEntity(r.text("type")); !isEntity {
		return false
	}
	f.placeByID(r, "parent_id", result)
	body := r.get("body")
	if body != nil && body.Kind == tree.String { // Version 1 of the provider takes JSON.
		parsed, err := tree.ParseJSON("", body.Text)
		if err != nil {
			f.Fail(body.At, "the body is not JSON: %v", err)
			return true
		}
		body = parsed.MovedTo(body.At)
	}
	if body.Get("type") != nil && body.Get("value") != nil { // A state file keeps the body's type beside it.
		body = body.Get("value")
	}
	if result.Properties = body.Get("properties"); body != nil && body.Kind == tree.Unresolved {
		result.Properties = body
	}
	return true
}
