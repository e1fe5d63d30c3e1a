package topology

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/tree"
)

// The emulator, ARM and what is translated into it give entities and rules the same properties.
// This file reads them.

const (
	defaultDuplicateWindow = 10 * time.Minute
	maxMessageKilobytes    = 16 << 10
	// longestIdle is the most that a setting may be. Authors write P9999D and the like for "never".
	longestIdle = 3650 * 24 * time.Hour
)

// azureSetting is a property that stands for one of our settings.
type azureSetting struct {
	property, key string
	// inverse marks a switch that turns our setting off.
	inverse bool
}

var azureSettings = []azureSetting{
	{"lockDuration", "lockDuration", false},
	{"maxDeliveryCount", "maxDeliveryCount", false},
	{"defaultMessageTimeToLive", "timeToLive", false},
	{"deadLetteringOnMessageExpiration", "dropExpired", true},
	{"deadLetteringOnFilterEvaluationExceptions", "dropOnRuleError", true},
	{"requiresSession", "requiresSession", false},
	{"forwardTo", "forwardTo", false},
	{"forwardDeadLetteredMessagesTo", "forwardDeadLettersTo", false},
	{"autoDeleteOnIdle", "autoDeleteOnIdle", false},
	{"status", "status", false},
}

// azureOnly has the properties that mean nothing on RabbitMQ, each with what to know instead.
var azureOnly = []struct{ property, advice string }{
	{"maxSizeInMegabytes", "the broker's disk is the limit, unless a RabbitMQ policy sets max-length-bytes"},
	{"enablePartitioning", `to spread a queue by PartitionKey, set "partitions" in relbus's own format`},
	{"enableExpress", "every message is persistent"},
	{"enableBatchedOperations", "sends always share round trips"},
	{"supportOrdering", "a queue always keeps its order"},
	{"isClientAffine", "any client may receive from a subscription"},
	{"isAnonymousAccessible", "RabbitMQ's permissions decide"},
	{"filteringMessagesBeforePublishing", "a topic accepts a message that no subscription takes"},
	{"enableFilteringMessagesBeforePublishing", "a topic accepts a message that no subscription takes"},
	{"enableSubscriptionPartitioning", `to spread a subscription by PartitionKey, set "partitions" in relbus's own format`},
}

// azureState has what an export records of a running entity, and is no setting.
var azureState = []string{
	"path", "createdAt", "updatedAt", "accessedAt", "countDetails", "messageCount", "subscriptionCount",
	"sizeInBytes", "entityAvailabilityStatus", "isExpress", "clientAffineProperties",
}

var azureProperties = func() []string {
	known := []string{"requiresDuplicateDetection", "duplicateDetectionHistoryTimeWindow", "maxMessageSizeInKilobytes", "userMetadata"}
	for _, s := range azureSettings {
		known = append(known, s.property)
	}
	for _, s := range azureOnly {
		known = append(known, s.property)
	}
	return append(known, azureState...)
}()

func (r *reader) isAzure() bool {
	return r.format == Emulator || r.format == ARM || r.format == Bicep || r.isTerraform()
}

func (r *reader) azureEntity(ref mapping.Ref, at *tree.Location, properties *tree.Node) *entity {
	e, f := r.add(ref, at), r.object(properties, azureProperties...)
	for _, a := range azureSettings {
		n := f[a.property]
		if n == nil {
			continue
		}
		e.settingAt[a.key] = n.At
		field := settings[slices.IndexFunc(settings, func(s setting) bool { return s.key == a.key })].field(&e.settings)
		if drops, isSwitch := field.(*bool); isSwitch && a.inverse {
			*drops = !r.boolean(n)
		} else {
			r.nativeSetting(n, field)
		}
	}
	s := &e.settings
	if s.AutoDeleteOnIdle > longestIdle {
		s.AutoDeleteOnIdle = 0
		r.warn("never-idle", e.settingAt["autoDeleteOnIdle"], "%v: an idle time of more than ten years is read as never", ref)
	}
	s.ForwardTo, s.ForwardDeadLettersTo = entityPath(s.ForwardTo), entityPath(s.ForwardDeadLettersTo)

	if window := f["duplicateDetectionHistoryTimeWindow"]; r.boolean(f["requiresDuplicateDetection"]) {
		s.DuplicateWindow = cmp.Or(r.duration(window), defaultDuplicateWindow)
		e.settingAt["duplicateWindow"] = cmp.Or(window, f["requiresDuplicateDetection"]).At
	}
	if n := f["maxMessageSizeInKilobytes"]; n != nil {
		if kilobytes := r.count(n); kilobytes > maxMessageKilobytes {
			r.warn("message-size", n.At, "%v: messages are limited to 16 MiB on RabbitMQ, not %d KiB", ref, kilobytes)
		} else {
			s.MaxMessageSize, e.settingAt["maxMessageSize"] = kilobytes<<10, n.At
		}
	}
	if text := r.text(f["userMetadata"]); text != "" {
		s.Metadata = map[string]string{"UserMetadata": text}
	}

	if ref.Kind != mapping.KindTopic && s.TimeToLive != 0 && f["deadLetteringOnMessageExpiration"] == nil {
		property := "deadLetteringOnMessageExpiration"
		if r.isTerraform() {
			property = "dead_lettering_on_message_expiration"
		}
		r.warn("expiry", e.settingAt["timeToLive"], "%v: expired messages are dead-lettered, where Azure drops them: set %s to say which you want", ref, property)
	}
	for _, only := range azureOnly {
		if n := f[only.property]; n != nil && !strings.EqualFold(n.Text, "false") {
			name, at := r.asWritten(properties, only.property)
			r.warn("ignored-"+only.property, at, "%s is ignored on RabbitMQ: %s", name, only.advice)
		}
	}
	return e
}

// asWritten gives the name and place of a property, or of the Terraform attribute that it was translated from.
func (r *reader) asWritten(properties *tree.Node, property string) (string, *tree.Location) {
	field := properties.Fields[slices.IndexFunc(properties.Fields, func(f tree.Field) bool { return tree.SameKey(f.Key, property) })]
	at := field.Value.At
	if field.Value.Kind == tree.Unresolved { // Its place is that of its cause.
		at = cmp.Or(field.At, at)
	}
	if r.isTerraform() && attribute.MatchString(at.Path()) {
		property = attribute.FindStringSubmatch(at.Path())[1]
	}
	return property, at
}

var attribute = regexp.MustCompile(`\.([a-z]+(?:_[a-z]+)+)$`)

// entityPath gives the entity that a forwarding target names, which may be as a URL.
func entityPath(target string) string {
	if u, err := url.Parse(target); err == nil && u.Scheme != "" && u.Host != "" {
		return cmp.Or(strings.Trim(u.Path, "/"), u.Host)
	}
	return target
}

var azureCorrelationKeys = append([]correlationKey{{"label", filter.Subject}}, correlationKeys...)

func (r *reader) azureRule(e *entity, name string, at *tree.Location, properties *tree.Node) {
	faults := r.faults
	f := r.object(properties, "filterType", "sqlFilter", "correlationFilter", "action", "filter")
	sql, correlation := cmp.Or(f["sqlFilter"], f["filter"]), f["correlationFilter"] // "filter" is from ARM's first versions.
	kind := strings.TrimSuffix(r.choice(f["filterType"], "filter type", "Sql", "Correlation", "SqlFilter", "CorrelationFilter"), "Filter")
	if r.faults > faults {
		return
	}
	if kind == "" && isFilled(sql) != isFilled(correlation) {
		if kind = "Sql"; isFilled(correlation) {
			kind = "Correlation"
		}
	}

	found, unused := rule{Rule: filter.Rule{Name: name}, at: at}, correlation
	switch {
	case kind == "Sql" && sql != nil:
		found.Filter, found.filterNode = r.azureSQL(sql)
	case kind == "Correlation" && correlation != nil:
		found.Filter, found.filterNode = r.correlation(correlation, azureCorrelationKeys, "requiresPreprocessing"), correlation
		unused = sql
	case kind != "":
		r.fail(f["filterType"].At, "rule %.60q has the filter type %s, but no %sFilter: add it, or change the type", name, kind, kind)
	default:
		r.fail(at, "rule %.60q does not say what it selects: give it a filterType, and the sqlFilter or correlationFilter of that type", name)
	}
	if found.Filter != nil && isFilled(unused) {
		r.warn("ignored-filter", unused.At, "this filter is ignored, as the rule's filter type is %s", kind)
	}
	if n := r.object(f["action"], azureSQLKeys...)["sqlExpression"]; strings.TrimSpace(r.text(n)) != "" {
		found.Action, found.actionNode = &filter.Action{Expression: n.Text}, n
	}
	if r.faults == faults {
		e.rules = append(e.rules, found)
	}
}

func isFilled(n *tree.Node) bool { return n != nil && (n.Kind != tree.Object || len(n.Fields) > 0) }

var azureSQLKeys = []string{"sqlExpression", "compatibilityLevel", "requiresPreprocessing"}

func (r *reader) azureSQL(n *tree.Node) (filter.Filter, *tree.Node) {
	f := r.object(n, azureSQLKeys...)
	expression, _ := r.required(n, f, "sqlExpression")
	// These two are how Azure spells its true and false filters.
	switch strings.Join(strings.Fields(expression), "") {
	case "1=1":
		return filter.All{}, f["sqlExpression"]
	case "1=0":
		return filter.None{}, f["sqlExpression"]
	default:
		return filter.SQL{Expression: expression}, f["sqlExpression"]
	}
}

// matchSpellings points each reference at the topic or queue that it means in Azure, where names ignore case.
func (r *reader) matchSpellings() {
	exact, folded := map[string]bool{}, map[string]string{}
	for _, e := range r.entities {
		if e.Kind != mapping.KindSubscription {
			exact[e.Name], folded[strings.ToLower(e.Name)] = true, e.Name
		}
	}
	match := func(name *string, at *tree.Location) {
		if declared, ok := folded[strings.ToLower(*name)]; ok && !exact[*name] {
			r.warn("spelling", at, "%.80q is read as %.80q: RabbitMQ's names are case-sensitive, so programs must use that spelling", *name, declared)
			*name = declared
		}
	}
	for _, e := range r.entities {
		match(&e.Topic, e.at)
		match(&e.settings.ForwardTo, e.settingAt["forwardTo"])
		match(&e.settings.ForwardDeadLettersTo, e.settingAt["forwardDeadLettersTo"])
	}
}
