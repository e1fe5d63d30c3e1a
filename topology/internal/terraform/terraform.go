// Package terraform turns Terraform's Service Bus resources into the ARM
// resources that its providers make of them, and finds them in states and plans.
//
// It does not read HCL, so that a program which has no use for that need not
// compile it: see [ReadConfiguration].
package terraform

import (
	"context"

	"github.com/relbus/relbus/topology/internal/tree"
)

// The types of resource that a topology is made of.
const (
	NamespaceType    = "azurerm_servicebus_namespace"
	QueueType        = "azurerm_servicebus_queue"
	TopicType        = "azurerm_servicebus_topic"
	SubscriptionType = "azurerm_servicebus_subscription"
	RuleType         = "azurerm_servicebus_subscription_rule"
	// APIType is the azapi provider's, which holds any ARM resource.
	APIType = "azapi_resource"
)

// IsEntity reports whether a type of the azurerm provider is a queue, topic, subscription or rule.
func IsEntity(resourceType string) bool {
	_, ok := kinds[resourceType]
	return ok
}

// Resource is one instance of a resource.
type Resource struct {
	Type string
	At   *tree.Location
	// Values is an object of attributes. A nested block is a list of objects.
	Values *tree.Node
	// Sketches has what is known of the unresolved attributes that are text, with
	// a name in angle brackets for each unknown part.
	Sketches map[string]string
}

// Findings is what a configuration, state or plan holds.
type Findings struct {
	Resources []Resource
	Errors    []*tree.Error
	Warnings  []Warning
}

// Warning says what was left out or assumed. Those of one kind differ only in their place and names.
type Warning struct {
	Kind string
	*tree.Error
}

// Fail records an error.
func (f *Findings) Fail(at *tree.Location, format string, args ...any) {
	f.Errors = append(f.Errors, tree.Errorf(at, format, args...))
}

// Warn records a warning.
func (f *Findings) Warn(kind string, at *tree.Location, format string, args ...any) {
	f.Warnings = append(f.Warnings, Warning{kind, tree.Errorf(at, format, args...)})
}

// Configuration says where a root module is, and supplies what it leaves open.
type Configuration struct {
	Folder string
	// File, if set, is the one file in Folder whose resources are wanted. Data is its content.
	File string
	Data []byte
	// VarFiles override the folder's own, in order, and Vars override them.
	VarFiles []string
	Vars     map[string]string
	// Tier is the sku of a namespace that is a data source.
	Tier string
}

// ReadConfiguration evaluates HCL. It is nil unless the program imports package topology/terraform.
// An error means that a file could not be opened, or that the context ended.
var ReadConfiguration func(context.Context, Configuration) (Findings, error)
