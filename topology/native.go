package topology

import (
	"slices"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/tree"
)

// version is that of our own format. The format is stored: every later release
// must read what this one writes, so a key is never renamed or given a new meaning.
const version = 1

// setting ties a key of our format to a field of [mapping.Settings].
type setting struct {
	key string
	// field returns a pointer.
	field func(*mapping.Settings) any
}

var settings = []setting{
	{"queueType", func(s *mapping.Settings) any { return &s.QueueType }},
	{"lockDuration", func(s *mapping.Settings) any { return &s.LockDuration }},
	{"maxDeliveryCount", func(s *mapping.Settings) any { return &s.MaxDeliveryCount }},
	{"timeToLive", func(s *mapping.Settings) any { return &s.TimeToLive }},
	{"dropExpired", func(s *mapping.Settings) any { return &s.DropExpired }},
	{"dropOnRuleError", func(s *mapping.Settings) any { return &s.DropOnRuleError }},
	{"requiresSession", func(s *mapping.Settings) any { return &s.RequiresSession }},
	{"partitions", func(s *mapping.Settings) any { return &s.Partitions }},
	{"duplicateWindow", func(s *mapping.Settings) any { return &s.DuplicateWindow }},
	{"forwardTo", func(s *mapping.Settings) any { return &s.ForwardTo }},
	{"forwardDeadLettersTo", func(s *mapping.Settings) any { return &s.ForwardDeadLettersTo }},
	{"captureUnrouted", func(s *mapping.Settings) any { return &s.CaptureUnrouted }},
	{"autoDeleteOnIdle", func(s *mapping.Settings) any { return &s.AutoDeleteOnIdle }},
	{"maxMessageSize", func(s *mapping.Settings) any { return &s.MaxMessageSize }},
	{"status", func(s *mapping.Settings) any { return &s.Status }},
	{"metadata", func(s *mapping.Settings) any { return &s.Metadata }},
}

// correlationKey ties a key of a correlation filter to the property that it tests.
type correlationKey struct {
	key   string
	field filter.Field
}

var correlationKeys = []correlationKey{
	{"subject", filter.Subject},
	{"messageId", filter.MessageID},
	{"correlationId", filter.CorrelationID},
	{"contentType", filter.ContentType},
	{"to", filter.To},
	{"replyTo", filter.ReplyTo},
	{"sessionId", filter.SessionID},
	{"replyToSessionId", filter.ReplyToSessionID},
	{"partitionKey", filter.PartitionKey},
}

var filterKeys = []string{"all", "none", "values", "pattern", "correlation", "sql"}

func (r *reader) readNative(root *tree.Node) {
	switch stated := root.Get("version"); {
	case stated == nil:
		r.fail(root.At, `the file does not say its version: add "version: %d"`, version)
	case !stated.IsScalar():
		r.wrong(stated, "the version, 1")
	case stated.Text != "1" && stated.Text != "1.0":
		r.fail(stated.At, "this release reads version %d, not %.20q: upgrade relbus, or correct the version", version, stated.Text)
		return
	}
	f := r.object(root, "version", "topics", "subscriptions", "queues", "$schema")
	for _, n := range r.list(f["topics"]) {
		topic := r.nativeFields(n, "subscriptions")
		name, ok := r.required(n, topic, "name")
		if !ok {
			continue
		}
		r.nativeEntity(mapping.TopicRef(name), topic)
		for _, n := range r.list(topic["subscriptions"]) {
			r.nativeSubscription(name, n, r.nativeFields(n, "value", "rules"))
		}
	}
	for _, n := range r.list(f["subscriptions"]) {
		subscription := r.nativeFields(n, "topic", "value", "rules")
		if topic, ok := r.required(n, subscription, "topic"); ok {
			r.nativeSubscription(topic, n, subscription)
		}
	}
	for _, n := range r.list(f["queues"]) {
		queue := r.nativeFields(n)
		if name, ok := r.required(n, queue, "name"); ok {
			r.nativeEntity(mapping.QueueRef(name), queue)
		}
	}
}

func (r *reader) nativeFields(n *tree.Node, own ...string) fields {
	if n.IsScalar() {
		r.wrong(n, `an object with a "name"`)
		return nil
	}
	known := append([]string{"name"}, own...)
	for _, s := range settings {
		known = append(known, s.key)
	}
	return r.object(n, known...)
}

func (r *reader) nativeEntity(ref mapping.Ref, f fields) *entity {
	e := r.add(ref, f["name"].At)
	for _, s := range settings {
		if n := f[s.key]; n != nil {
			e.settingAt[s.key] = n.At
			r.nativeSetting(n, s.field(&e.settings))
		}
	}
	return e
}

func (r *reader) nativeSetting(n *tree.Node, field any) {
	switch field := field.(type) {
	case *bool:
		*field = r.boolean(n)
	case *int:
		*field = r.count(n)
	case *string:
		*field = r.text(n)
	case *time.Duration:
		*field = r.duration(n)
	case *mapping.QueueType:
		*field = mapping.QueueType(r.choice(n, "queue type", string(mapping.Quorum), string(mapping.Classic)))
	case *mapping.Status:
		*field = r.status(n)
	case *map[string]string:
		*field = map[string]string{}
		for _, member := range r.members(n) {
			(*field)[member.Key] = r.text(member.Value)
		}
	}
}

func (r *reader) status(n *tree.Node) mapping.Status {
	status := r.choice(n, "status", "Active", string(mapping.Disabled), string(mapping.SendDisabled), string(mapping.ReceiveDisabled))
	if status == "Active" {
		return mapping.Active
	}
	return mapping.Status(status)
}

func (r *reader) nativeSubscription(topic string, n *tree.Node, f fields) {
	name, ok := r.required(n, f, "name")
	if !ok {
		return
	}
	e := r.nativeEntity(mapping.SubscriptionRef(topic, name), f)
	for _, key := range []string{"value", "rules"} {
		if v := n.Get(key); v != nil && (v.Kind == tree.Null || v.Kind == tree.String && v.Text == "" && key == "value") {
			r.fail(v.At, "%q is empty: fill it in, or remove it to take every message", key)
		}
	}
	value, rules := f["value"], r.list(f["rules"])
	switch {
	case value != nil:
		e.rules = []rule{{Rule: filter.Rule{Name: filter.DefaultRule, Filter: filter.Values{r.text(value)}}, at: value.At, filterNode: value}}
	case f["rules"] == nil:
		e.takeEverything()
	case f["rules"].Kind == tree.List && len(rules) == 0:
		r.warn("no-rules", f["rules"].At, `%v has an empty list of rules, so it gets no message: remove "rules" to take every message`, e.Ref)
	}
	for _, n := range rules {
		faults := r.faults
		if found := r.nativeRule(n, value == nil && len(rules) == 1); r.faults == faults {
			e.rules = append(e.rules, found)
		}
	}
}

func (r *reader) nativeRule(n *tree.Node, isAlone bool) rule {
	faults := r.faults
	f := r.object(n, slices.Concat([]string{"name"}, filterKeys, []string{"parameters", "action", "actionParameters"})...)
	found := rule{at: n.At, actionNode: f["action"]}
	if found.Name = filter.DefaultRule; !isAlone || f["name"] != nil {
		found.Name, _ = r.required(n, f, "name")
	}
	kinds := slices.DeleteFunc(slices.Clone(filterKeys), func(key string) bool { return f[key] == nil })
	switch {
	case len(kinds) == 1:
		found.filterNode = f[kinds[0]]
		found.Filter = r.nativeFilter(kinds[0], f)
	case len(kinds) > 1:
		r.fail(n.At, "a rule has one filter, and this has %q: make a rule of each", kinds)
	case r.faults == faults:
		r.fail(n.At, "this rule has no filter: give it one of %q", filterKeys)
	}
	if f["action"] != nil {
		found.Action = &filter.Action{Expression: r.text(f["action"]), Parameters: r.values(f["actionParameters"])}
	} else if f["actionParameters"] != nil {
		r.fail(f["actionParameters"].At, `"actionParameters" needs an "action": add one, or remove them`)
	}
	if f["parameters"] != nil && f["sql"] == nil {
		r.fail(f["parameters"].At, `"parameters" needs a "sql" filter: remove them, or use "actionParameters" for an action`)
	}
	return found
}

func (r *reader) nativeFilter(kind string, f fields) filter.Filter {
	switch n := f[kind]; kind {
	case "values":
		values := filter.Values{}
		for _, item := range r.list(n) {
			values = append(values, r.text(item))
		}
		return values
	case "pattern":
		return filter.Pattern(r.text(n))
	case "correlation":
		return r.correlation(n, correlationKeys)
	case "sql":
		return filter.SQL{Expression: r.text(n), Parameters: r.values(f["parameters"])}
	default:
		if faults := r.faults; !r.boolean(n) && r.faults == faults {
			r.fail(n.At, "%q can only be true: choose another of %q", kind, filterKeys)
		}
		if kind == "none" {
			return filter.None{}
		}
		return filter.All{}
	}
}

func (r *reader) correlation(n *tree.Node, keys []correlationKey, ignored ...string) filter.Correlation {
	known := append([]string{"properties"}, ignored...)
	for _, k := range keys {
		known = append(known, k.key)
	}
	f := r.object(n, known...)
	c := filter.Correlation{System: map[filter.Field]string{}, Properties: r.values(f["properties"])}
	for _, k := range keys {
		v := f[k.key]
		if v == nil {
			if blank := n.Get(k.key); blank != nil && !r.isAzure() {
				r.fail(blank.At, "%q is empty: fill it in, or remove it to accept any", k.key)
			}
			continue
		}
		text := r.text(v)
		switch earlier, isSet := c.System[k.field]; {
		case text == "" && v.IsScalar() && r.isAzure():
			r.warn("empty-test", v.At, "%q is empty, so the filter does not test it", k.key)
		case isSet && earlier != text:
			r.fail(v.At, "%s is given twice, under both of its names: keep one", k.field)
		default:
			c.System[k.field] = text
		}
	}
	return c
}
