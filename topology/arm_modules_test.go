package topology_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relbus/relbus/topology"
)

const serviceBus = `"type": "Microsoft.ServiceBus/namespaces`

// module is a deployment as Bicep writes one. Its own fields come first, then its arguments and its template.
func module(fields, arguments, template string) string {
	return fmt.Sprintf(`{"type": "Microsoft.Resources/deployments", %s, "properties": {
		"expressionEvaluationOptions": {"scope": "inner"}, "parameters": {%s}, "template": {%s}}}`, fields, arguments, template)
}

// queueModule makes its size depend on the sku, as Azure Verified Modules do.
const queueModule = `"languageVersion": "2.0",
	"parameters": {"bus": {"type": "string"}, "name": {"type": "string"}, "next": {"type": "string", "nullable": true}},
	"resources": {
		"bus": {"existing": true, ` + serviceBus + `", "name": "[parameters('bus')]"},
		"queue": {` + serviceBus + `/queues", "name": "[format('{0}/{1}', parameters('bus'), parameters('name'))]", "properties": {
			"forwardTo": "[parameters('next')]",
			"maxMessageSizeInKilobytes": "[if(equals(reference('bus', '2024-01-01', 'full').sku.name, 'Premium'), 2048, null())]"}}},
	"outputs": {"name": {"type": "string", "value": "[parameters('name')]"}, "key": {"type": "securestring", "value": "hunter2"}}`

func TestModulesOutputsAndTheSKUOfALaterNamespace(t *testing.T) {
	const busName = `take(format('bus{0}', uniqueString(resourceGroup().id)), 50)`
	const ofBus = `reference(resourceId('Microsoft.Resources/deployments', format('bus-{0}', uniqueString('b'))), '2022-09-01').outputs`
	file := parse(t, `{"resources": [`+
		module(`"name": "[format('q-{0}', uniqueString(string(copyIndex())))]", "copy": {"name": "each", "count": 2}`,
			`"bus": {"value": "[last(split(`+ofBus+`.id.value, '/'))]"}, "name": {"value": "[`+ofBus+`.lanes.value[copyIndex()]]"}`, queueModule)+","+
		module(`"name": "entry"`, `"bus": {"value": "[`+busName+`]"}, "name": {"value": "entry"}, "next": {"value":
			"[reference(extensionResourceId(resourceGroup().id, 'Microsoft.Resources/deployments', format('q-{0}', uniqueString('1')))).outputs.name.value]"}`, queueModule)+","+
		module(`"name": "[format('bus-{0}', uniqueString('b'))]"`, "", `"variables": {"name": "[`+busName+`]"},
			"resources": [{`+serviceBus+`", "name": "[variables('name')]", "sku": {"name": "Premium"}}],
			"outputs": {
				"id": {"type": "string", "value": "[resourceId('Microsoft.ServiceBus/namespaces', variables('name'))]"},
				"key": {"type": "string", "value": "[listKeys('x', '1').primaryKey]"},
				"lanes": {"type": "array", "copy": {"count": 2, "input": "[format('lane{0}', copyIndex())]"}}}`)+"]}", nil)
	wantEntities(t, file, `queues:
- {name: entry, forwardTo: lane1, maxMessageSize: 2097152}
- {name: lane0, maxMessageSize: 2097152}
- {name: lane1, maxMessageSize: 2097152}`)
}

func TestModulesBySymbolicName(t *testing.T) {
	template := func(next string) string {
		return `{"languageVersion": "2.0", "resources": {"lanes": ` +
			module(`"name": "x", "copy": {"name": "lanes", "count": 2}`, `"bus": {"value": "b"}, "name": {"value": "[format('lane{0}', copyIndex())]"}`, queueModule) +
			`, "entry": ` + module(`"name": "y"`, `"bus": {"value": "b"}, "name": {"value": "entry"}, "next": {"value": "[`+next+`]"}`, queueModule) + "}}"
	}
	standard := &topology.Options{Tier: "standard"}
	for _, next := range []string{
		"reference(format('lanes[{0}]', 1)).outputs.name.value",
		"last(map(references('lanes'), lambda('m', lambdaVariables('m').outputs.name.value)))",
		"listOutputsWithSecureValues('lanes[1]', '2025-04-01').name",
	} {
		wantEntities(t, parse(t, template(next), standard), "queues: [{name: entry, forwardTo: lane1}, {name: lane0}, {name: lane1}]")
	}
	for next, want := range map[string]string{
		"listOutputsWithSecureValues('lanes[1]', '2025-04-01').key": `output "key" is secure`,
		"reference('lanes[1]').outputs.nmae.value":                  `did you mean "name"?`,
		"tryGet(reference('lanes[1]'), 'timestamp')":                `the function "reference"`,
		"reference('lanes[2]').outputs.name.value":                  `the function "reference"`,
	} {
		wantProblems(t, refusal(t, template(next), standard).Problems, want)
	}
	const unknownSKU = "the sku of a namespace that the template does not define: give its tier"
	wantProblems(t, refusal(t, template("null()"), nil).Problems, unknownSKU, unknownSKU)
}

func TestModulesThatFeedEachOtherEnd(t *testing.T) {
	feed := func(name, other string) string {
		return fmt.Sprintf("%q: %s", name, module(`"name": "x"`, `"bus": {"value": "b"}, "name": {"value": "[reference('`+other+`').outputs.name.value]"}`, queueModule))
	}
	const circle = "by way of itself"
	wantProblems(t, refusal(t, `{"languageVersion": "2.0", "resources": {`+feed("a", "b")+","+feed("b", "a")+"}}", nil).Problems, circle)
}

func TestUnrelatedModulesNeedNoParameters(t *testing.T) {
	telemetry := `"resources": [` + module(`"name": "telemetry"`, "", `"resources": []`) + "]"
	file := parse(t, `{"parameters": {"sites": {"type": "array"}}, "resources": [`+
		module(`"name": "web", "copy": {"name": "c", "count": "[length(parameters('sites'))]"}`, "", telemetry)+","+
		module(`"name": "bus", "condition": "[empty(parameters('sites'))]"`, "", `"resources": [{`+serviceBus+`", "name": "b"}]`)+
		`, {`+serviceBus+`/queues", "name": "b/q"}]}`, nil)
	wantEntities(t, file, "queues: [{name: q}]")
}

func TestNamespacesWithUnknownNamesStayApart(t *testing.T) {
	queue := func(bus, name string) string {
		return fmt.Sprintf(`{%s/queues", "name": "[format('{0}/%s', uniqueString('%s'))]"}`, serviceBus, name, bus)
	}
	text := `{"resources": [` + queue("east", "a") + "," + queue("west", "b") + "," + queue("east", "c") + "]}"
	refused := refusal(t, text, nil)
	wantProblems(t, refused.Problems, "more than one namespace")
	const why = `is not wholly known: the function "uniqueString"`
	wantProblems(t, refused.Warnings, why, `"<uniqueString>#2" `+why, why)
	wantEntities(t, parse(t, text, &topology.Options{Namespace: "<uniqueString>"}), "queues: [{name: a}, {name: c}]")
	wantEntities(t, parse(t, text, &topology.Options{Namespace: "#2"}), "queues: [{name: b}]")
}

func TestTypesAndFunctionsThatATemplateDefines(t *testing.T) {
	text := `{"languageVersion": "2.0",
	"definitions": {"side": {"type": "string"}, "a/b": {"$ref": "#/definitions/list"}, "list": {"type": "array", "nullable": true},
		"key": {"type": "securestring"}, "self": {"$ref": "#/definitions/self"}},
	"parameters": {"side": {"$ref": "#/definitions/side", "defaultValue": "port"}, "more": {"$ref": "#/definitions/a~1b"},
		"key": {"$ref": "#/definitions/key", "defaultValue": "hunter2"}, "self": {"$ref": "#/definitions/self", "defaultValue": "x"}},
	"variables": {"ship": "[parameters('self')]"},
	"functions": [{"namespace": "__bicep", "members": {"berth": {"parameters": [{"name": "side", "type": "string"}],
		"output": {"type": "string", "value": "[format('{0}-{1}', variables('ship'), toUpper(parameters('side')))]"}}}}],
	"resources": {"q": {` + serviceBus + `/queues", "name": "[format('b/{0}{1}', __bicep.berth(parameters('side')), length(coalesce(parameters('more'), createArray())))]"}}}`
	wantEntities(t, parse(t, text, nil), "queues: [{name: x-PORT0}]")
	wantEntities(t, parse(t, text, &topology.Options{Parameters: map[string]string{"side": "aft", "more": "[1]"}}), "queues: [{name: x-AFT1}]")
	wantProblems(t, refusal(t, strings.Replace(text, "berth(parameters('side'))", "berth(parameters('key'))", 1), nil).Problems, `"key" is secure`)
	wantProblems(t, refusal(t, strings.Replace(text, "toUpper(", "__bicep.berth(", 1), nil).Problems, "nest more than 256 deep")
}

func TestTheSpellingsOfOlderTemplates(t *testing.T) {
	file := parse(t, `{"resources": [
		{`+serviceBus+`/queues", "name": "b/q", "properties": {"lockDuration": "00:01:15.5", "defaultMessageTimeToLive": "3.04:00:00",
			"deadLetteringOnMessageExpiration": true, "autoDeleteOnIdle": "10675199.02:48:05.4775807"}},
		{`+serviceBus+`/topics", "name": "b/t", "properties": {"enableFilteringMessagesBeforePublishing": true, "autoDeleteOnIdle": "P9999D"}}]}`, nil)
	wantEntities(t, file, "topics: [{name: t}]\nqueues: [{name: q, lockDuration: 75500ms, timeToLive: 76h}]")
	wantProblems(t, file.Warnings, "enableFilteringMessagesBeforePublishing is ignored", "more than ten years is read as never")
	wantProblems(t, refusal(t, `{"resources": [{`+serviceBus+`/queues", "name": "b/q", "properties": {"lockDuration": "00:61:00"}}]}`, nil).Problems, "ISO 8601")
}

// Bicep writes the whole collection out again at each use of an item.
func TestALargeLoopOverAComputedCollection(t *testing.T) {
	const all = "map(filter(range(0, 1600), lambda('n', equals(mod(lambdaVariables('n'), 2), 0))), lambda('n', format('q{0}', lambdaVariables('n'))))"
	file := parse(t, `{"resources": [`+module(`"name": "m", "copy": {"name": "c", "count": "[length(`+all+`)]"}`,
		`"bus": {"value": "b"}, "name": {"value": "[`+all+`[copyIndex()]]"}`, queueModule)+"]}", &topology.Options{Tier: "Basic"})
	if len(file.Topology) != 800 {
		t.Errorf("got %d queues", len(file.Topology))
	}
}
