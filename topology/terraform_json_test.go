package topology_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relbus/relbus/topology"
)

const busID = "/subscriptions/0/resourceGroups/port/providers/Microsoft.ServiceBus/namespaces/harbour"

// shown is a resource as "terraform show -json" has it. Its address starts after "azurerm_servicebus_".
func shown(module, address, values, sensitive string) string {
	kind, _, _ := strings.Cut(address, ".")
	return fmt.Sprintf(`{"address": %q, "mode": "managed", "type": "azurerm_servicebus_%s", "values": {%s}, "sensitive_values": {%s}}`,
		module+"azurerm_servicebus_"+address, kind, values, sensitive)
}

func shownState(resources ...string) string {
	return `{"format_version": "1.0", "terraform_version": "1.11.4", "values": {"outputs": {"key": {"value": "hunter2"}}, "root_module": {
		"resources": [` + shown("", "namespace.bus", `"name": "harbour", "default_primary_key": "hunter2"`, `"default_primary_key": true`) + `,
			{"address": "data.azurerm_servicebus_queue.q", "mode": "data", "type": "azurerm_servicebus_queue", "values": {"name": "theirs"}}],
		"child_modules": [{"address": "module.m", "resources": [` + strings.Join(resources, ",") + "]}]}}}"
}

func TestTerraformState(t *testing.T) {
	file := parse(t, shownState(
		shown("module.m.", "queue.q", `"name": "pilots/day", "id": "x", "namespace_id": "`+busID+`", "forward_to": "", "lock_duration": "PT2M",
			"max_message_size_in_kilobytes": 0, "auto_delete_on_idle": "P10675199DT2H48M5.4775807S", "timeouts": null, "from_a_newer_provider": "hunter2",
			"enable_express": false, "express_enabled": false`, `"namespace_id": true`),
		shown("module.m.", "subscription.s", `"name": "tugs", "topic_id": "`+busID+`/topics/ships/large", "requires_session": true, "client_scoped_subscription": []`, ""),
		shown("module.m.", "subscription_rule.r", `"name": "heavy", "subscription_id": "`+busID+`/topics/ships/large/subscriptions/tugs", "action": "",
			"filter_type": "CorrelationFilter", "sql_filter": "", "correlation_filter": [{"label": "", "reply_to_session_id": "s", "properties": {}}]`,
			`"correlation_filter": [{"properties": {}}]`),
	), nil)
	if file.Format != topology.TerraformState {
		t.Errorf("detected %q", file.Format)
	}
	wantEntities(t, file, `queues: [{name: pilots/day, lockDuration: 2m}]
subscriptions: [{topic: ships/large, name: tugs, requiresSession: true, rules: [{name: heavy, correlation: {replyToSessionId: s}}]}]`)
	wantProblems(t, file.Warnings)
	wantProblems(t, parse(t, `{"format_version": "1.0"}`, nil).Warnings, "defines no topic")
}

func TestTerraformStateFile(t *testing.T) {
	state := func(sensitive string) string {
		return `{"version": 4, "terraform_version": "1.11.4", "resources": [{"mode": "managed", "type": "azurerm_servicebus_topic", "name": "t", "instances": [
			{"attributes": {"name": "ships", "namespace_id": "` + busID + `", "default_message_ttl": "P1D"}, "sensitive_attributes": [` + sensitive + `]},
			{"deposed": "1", "attributes": {"name": "old", "namespace_id": "` + busID + `"}}]}]}`
	}
	wantEntities(t, parse(t, state(""), nil), "topics: [{name: ships, timeToLive: 24h}]")
	wantProblems(t, refusal(t, state(`[{"type": "get_attr", "value": "name"}]`), nil).Problems, "f:2:28: this value is sensitive")
	wantProblems(t, refusal(t, `{"version": 3, "terraform_version": "0.11.14", "modules": []}`, nil).Problems, "not of version 4")
}

func TestASensitiveValueInAStateIsNeverPrinted(t *testing.T) {
	subscription := shown("", "subscription.s", `"name": "s", "topic_id": "`+busID+`/topics/t"`, "")
	rule := func(values, sensitive string) string {
		return shown("", "subscription_rule.r", `"name": "r", "subscription_id": "`+busID+`/topics/t/subscriptions/s", `+values, sensitive)
	}
	for _, resource := range []string{
		shown("", "queue.q", `"name": "hunter2", "namespace_id": "`+busID+`"`, `"name": true`),
		shown("", "queue.q", `"name": "q", "namespace_id": "`+busID+`", "lock_duration": "hunter2"`, `"lock_duration": true`),
		shown("", "subscription.other", `"name": "o", "topic_id": "`+busID+`/topics/hunter2"`, `"topic_id": true`),
		rule(`"filter_type": "SqlFilter", "sql_filter": "token = 'hunter2"`, `"sql_filter": true`),
		rule(`"correlation_filter": [{"properties": {"token": "hunter2"}}]`, `"correlation_filter": [{"properties": {"token": true}}]`),
	} {
		folder(t, "state.json", shownState(subscription, resource))
		wantProblems(t, loadFaults(t, "state.json", nil), "this value is sensitive")
	}
}

// planOf is a plan that creates everything, so no id is known. Each entity's block refers to its parent in another way.
func planOf(rootValues, moduleValues, config, unknowns string) string {
	return `{"format_version": "1.2", "terraform_version": "1.11.4",
	"variables": {"readers": {"value": {"cargo": {"topic": "ships"}}}, "listed": {"value": [{"name": "crew", "topic": "cargo"}]}},
	"planned_values": {"root_module": {"resources": [` + strings.Join([]string{
		shown("", "namespace.bus", "", ""),
		shown("", `topic.t["ships"]`, `"name": "ships"`, ""),
		shown("", `topic.t["cargo"]`, `"name": "cargo"`, ""),
	}, ",") + "," + rootValues + `], "child_modules": [` + moduleValues + `]}},
	"resource_changes": [{"address": "azurerm_servicebus_topic.t[\"ships\"]", "change": {"after_unknown": {"id": true, "namespace_id": true, "max_size_in_megabytes": true}}}, ` + unknowns + `],
	"configuration": {"root_module": {"resources": [
		{"address": "azurerm_servicebus_topic.t", "expressions": {"namespace_id": {"references": ["azurerm_servicebus_namespace.bus.id", "azurerm_servicebus_namespace.bus"]}}},
		` + config + `],
		"module_calls": {"m": {"expressions": {"topic": {"references": ["azurerm_servicebus_topic.t[\"cargo\"].id", "azurerm_servicebus_topic.t[\"cargo\"]", "azurerm_servicebus_topic.t"]}},
			"module": {"outputs": {"id": {"expression": {"references": ["azurerm_servicebus_subscription.s.id", "azurerm_servicebus_subscription.s"]}}},
				"resources": [{"address": "azurerm_servicebus_subscription.s", "expressions": {"topic_id": {"references": ["var.topic"]}}}]}}}}}}`
}

func configured(address, attribute, references, each string) string {
	return fmt.Sprintf(`{"address": "azurerm_servicebus_%s", "expressions": {%q: {"references": [%s]}}, "for_each_expression": {"references": [%s]}}`, address, attribute, references, each)
}

const byTopic = `"azurerm_servicebus_topic.t", "each.value.topic", "each.value"`

func TestTerraformPlan(t *testing.T) {
	file := parse(t, planOf(
		strings.Join([]string{
			// Its key is that of the other topic.
			shown("", `subscription.mapped["cargo"]`, `"name": "mapped"`, ""),
			shown("", `subscription.listed["crew"]`, `"name": "crew"`, ""),
			shown("", `subscription.chained["ships"]`, `"name": "chained"`, ""),
			shown("", `subscription.joined["cargo.customs"]`, `"name": "customs"`, ""),
			shown("", "subscription_rule.r", `"name": "r", "filter_type": "CorrelationFilter", "correlation_filter": [{"label": "x"}]`, ""),
		}, ","),
		`{"address": "module.m", "resources": [`+shown("module.m.", "subscription.s", `"name": "inner"`, "")+"]}",
		strings.Join([]string{
			configured("subscription.mapped", "topic_id", byTopic, `"var.readers"`),
			configured("subscription.listed", "topic_id", byTopic, `"var.listed"`),
			configured("subscription.chained", "topic_id", `"each.value.id", "each.value"`, `"azurerm_servicebus_topic.t"`),
			configured("subscription.joined", "topic_id", byTopic, `"local.pairs"`),
			configured("subscription_rule.r", "subscription_id", `"module.m.id", "module.m"`, ""),
		}, ","), ""), nil)
	if file.Format != topology.TerraformPlan {
		t.Errorf("detected %q", file.Format)
	}
	wantEntities(t, file, `topics:
- {name: ships, subscriptions: [{name: mapped}, {name: chained}]}
- {name: cargo, subscriptions: [{name: crew}, {name: customs}, {name: inner, rules: [{name: r, correlation: {subject: x}}]}]}`)
	wantProblems(t, file.Warnings, `by their keys it is taken to be …t[\"ships\"]`, `by their keys it is taken to be …t[\"cargo\"]`)
}

func TestWhatAPlanDoesNotSay(t *testing.T) {
	hidden := planOf(shown("", `subscription.s["cargo"]`, `"name": "s"`, "")+","+shown("", "subscription_rule.r", `"name": "r"`, ""), "",
		configured("subscription.s", "topic_id", byTopic, `"local.readers"`), "")
	wantProblems(t, refusal(t, hidden, nil).Problems, "does not say which of 2 this belongs to: apply it")

	unknown := func(attribute, reference string) string {
		return planOf(shown("", "queue.q", `"name": "q"`, ""), "", configured("queue.q", attribute, reference, ""),
			fmt.Sprintf(`{"address": "azurerm_servicebus_queue.q", "change": {"after_unknown": {%q: true}}}`, attribute))
	}
	wantProblems(t, refusal(t, unknown("forward_to", `"local.target"`), nil).Problems, "not known until the plan is applied")
	wantProblems(t, refusal(t, unknown("default_message_ttl", `"random_pet.p.id"`), nil).Problems, "not known until the plan is applied")
	wantProblems(t, parse(t, unknown("default_message_ttl", `"var.ttl"`), nil).Warnings, "it is taken as null")
	wantProblems(t, refusal(t, `{"planned_values": {}, "errored": true}`, nil).Problems, "planning failed")
}

func FuzzTerraformJSON(f *testing.F) {
	f.Add(shownState(shown("", "queue.q", `"name": "q", "namespace_id": "`+busID+`"`, `"name": [true]`)))
	f.Add(planOf(shown("", `subscription.s["cargo"]`, `"name": "s"`, ""), "", configured("subscription.s", "topic_id", byTopic, `"var.readers"`), ""))
	f.Fuzz(checkAnyInput)
}
