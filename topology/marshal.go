package topology

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/tree"
)

// MarshalOptions are the options of [Marshal].
type MarshalOptions struct {
	// VHost is the virtual host of a definitions file. The default is "/".
	// With any other format it is an error.
	VHost string
}

// Marshal checks a topology and writes it as [YAML], [JSON] or [Definitions].
// The result does not depend on the order of the entities. Options may be nil.
//
// YAML and JSON lose nothing: [Parse] gives equal definitions back. A
// definitions file holds only the layout, and the warnings say what is lost.
func Marshal(topology mapping.Topology, format Format, options *MarshalOptions) (data []byte, warnings []Problem, err error) {
	if options == nil {
		options = &MarshalOptions{}
	}
	definitions, err := topology.Definitions()
	if err != nil {
		return nil, nil, err
	}
	var root *tree.Node
	switch {
	case format == Definitions:
		root, err = definitionsTree(topology, options.VHost)
		warnings = lostInDefinitions(definitions)
	case format != YAML && format != JSON:
		err = fmt.Errorf("the format %q cannot be written: choose %q, %q or %q", format, YAML, JSON, Definitions)
	case options.VHost != "":
		err = fmt.Errorf("the format %q has no virtual host: leave that option out", format)
	default:
		root, err = nativeTree(definitions)
	}
	if err == nil {
		data, err = write(root, format)
	}
	if err != nil {
		return nil, nil, err
	}
	return data, warnings, nil
}

func write(root *tree.Node, format Format) ([]byte, error) {
	if format == YAML {
		data, err := tree.YAML(root)
		if err == nil && len(data) > tree.MaxYAMLSize {
			err = fmt.Errorf("this topology needs more than the %d MiB of YAML that can be read back: choose %q", tree.MaxYAMLSize>>20, JSON)
		}
		return data, err
	}
	line, err := tree.JSON(root)
	if err != nil {
		return nil, err
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, line, "", "  ")
	return append(indented.Bytes(), '\n'), err
}

// nativeTree needs the definitions in order, each topic before its subscriptions.
func nativeTree(definitions []mapping.Definition) (*tree.Node, error) {
	root := tree.NewObject().Add("version", tree.NewInt(version))
	topics := map[string]*tree.Node{}
	for _, d := range definitions {
		n := tree.NewObject()
		switch {
		case d.Kind == mapping.KindQueue:
			appendTo(root, "queues", n)
		case d.Kind == mapping.KindTopic:
			topics[d.Name] = n
			appendTo(root, "topics", n)
		case topics[d.Topic] != nil:
			appendTo(topics[d.Topic], "subscriptions", n)
		default:
			appendTo(root, "subscriptions", n.Add("topic", tree.NewString(d.Topic)))
		}
		n.Add("name", tree.NewString(d.Name))
		n.Fields = append(n.Fields, settingFields(d.Settings)...)
		if err := addRules(n, d); err != nil {
			return nil, fmt.Errorf("%v: %w", d.Ref, err)
		}
	}
	return root, nil
}

func appendTo(object *tree.Node, key string, item *tree.Node) {
	if object.Get(key) == nil {
		object.Add(key, tree.NewList())
	}
	list := object.Get(key)
	list.Items = append(list.Items, item)
}

// settingFields writes the settings that are not zero.
func settingFields(values mapping.Settings) []tree.Field {
	n := tree.NewObject()
	for _, s := range settings {
		add := func(isSet bool, value *tree.Node) {
			if isSet {
				n.Add(s.key, value)
			}
		}
		switch field := s.field(&values).(type) {
		case *bool:
			add(*field, tree.NewBool(true))
		case *int:
			add(*field != 0, tree.NewInt(int64(*field)))
		case *string:
			add(*field != "", tree.NewString(*field))
		case *time.Duration:
			add(*field != 0, tree.NewString(shortDuration(*field)))
		case *mapping.QueueType:
			add(*field != "", tree.NewString(string(*field)))
		case *mapping.Status:
			add(*field != "", tree.NewString(string(*field)))
		case *map[string]string:
			metadata := tree.NewObject()
			for _, key := range slices.Sorted(maps.Keys(*field)) {
				metadata.Add(key, tree.NewString((*field)[key]))
			}
			add(len(*field) > 0, metadata)
		}
	}
	return n.Fields
}

// shortDuration writes 1h, not 1h0m0s.
func shortDuration(d time.Duration) string {
	text := d.String()
	if d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	if d%time.Hour == 0 {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

func addRules(n *tree.Node, d mapping.Definition) error {
	s, isFiltered := entityOf(d).(mapping.FilteredSubscription)
	if !isFiltered {
		return nil
	}
	if s.Value != "" {
		n.Add("value", tree.NewString(s.Value))
		return nil
	}
	rules := tree.NewList()
	for _, rule := range s.Rules {
		item := tree.NewObject().Add("name", tree.NewString(rule.Name))
		err := addFilter(item, rule.Filter)
		if err == nil && rule.Action != nil {
			err = addValues(item.Add("action", tree.NewString(rule.Action.Expression)), "actionParameters", rule.Action.Parameters)
		}
		if err != nil {
			return fmt.Errorf("rule %q: %w", rule.Name, err)
		}
		rules.Items = append(rules.Items, item)
	}
	n.Add("rules", rules)
	return nil
}

func addFilter(n *tree.Node, f filter.Filter) error {
	switch f := f.(type) {
	case filter.All:
		n.Add("all", tree.NewBool(true))
	case filter.None:
		n.Add("none", tree.NewBool(true))
	case filter.Values:
		for _, value := range f {
			appendTo(n, "values", tree.NewString(value))
		}
	case filter.Pattern:
		n.Add("pattern", tree.NewString(string(f)))
	case filter.Correlation:
		correlation := tree.NewObject()
		for _, k := range correlationKeys {
			if value, ok := f.System[k.field]; ok {
				correlation.Add(k.key, tree.NewString(value))
			}
		}
		n.Add("correlation", correlation)
		return addValues(correlation, "properties", f.Properties)
	case filter.SQL:
		return addValues(n.Add("sql", tree.NewString(f.Expression)), "parameters", f.Parameters)
	}
	return nil
}

func addValues(n *tree.Node, key string, values map[string]any) error {
	if len(values) == 0 {
		return nil
	}
	text, err := typed.Map(values).MarshalJSON()
	if err != nil {
		return err
	}
	object, fault := tree.ParseJSON("", string(text))
	if fault != nil {
		return fault
	}
	n.Add(key, object)
	return nil
}
