package topology_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

func TestARM(t *testing.T) {
	topic := func(name string) mapping.Entity {
		return mapping.Topic{Name: name, Settings: mapping.Settings{DuplicateWindow: time.Minute}}
	}
	lane := func(topic, name string, attempts int) mapping.Entity {
		return mapping.FilteredSubscription{Topic: topic, Name: name, Value: name, Settings: mapping.Settings{MaxDeliveryCount: attempts}}
	}
	queue := mapping.Queue{Name: "billing/invoices", Settings: mapping.Settings{LockDuration: 2 * time.Minute, MaxDeliveryCount: 7, MaxMessageSize: 256 << 10}}

	file := parse(t, sample(t, "arm.json"), nil)
	if file.Format != topology.ARM {
		t.Errorf("detected %q", file.Format)
	}
	wantTopology(t, file.Topology, topic("orders-dev"), lane("orders-dev", "high", 5), lane("orders-dev", "low", 5), queue)
	wantProblems(t, file.Warnings, `f:22:19: …"authorizationrules" is ignored`, "f:30:35: maxSizeInMegabytes is ignored")

	file = parse(t, sample(t, "arm.json"), &topology.Options{
		ParametersFile: "testdata/arm.parameters.json",
		Parameters:     map[string]string{"Attempts": "3", "audited": "true"},
	})
	wantTopology(t, file.Topology, topic("orders-prod"), mapping.Subscription{Topic: "orders-prod", Name: "audit"}, lane("orders-prod", "rush", 3), queue)

	wantProblems(t, refusal(t, sample(t, "arm.json"), &topology.Options{Parameters: map[string]string{"stge": "x", "attempts": "many"}}).Problems,
		`f: the template has no parameter "stge": did you mean "stage"?`, `f:7:17: …"attempts" is not of its type`)
}

// templateOf has a queue whose metadata is the expression's value, on line 2.
func templateOf(expression string) string {
	quoted, _ := json.Marshal("[" + expression + "]")
	return fmt.Sprintf(`{"resources": [{"type": "Microsoft.ServiceBus/namespaces/queues", "name": "n/q", "properties": {"userMetadata":
%s}}],
"parameters": {"open": {"type": "string"}, "key": {"type": "secureString", "defaultValue": "s3cret"}, "optional": {"type": "string", "nullable": true}},
"variables": {
  "o": {"a": {"b": [10, 20]}, "where": "[resourceGroup().location]"}, "escaped": "[[x]", "self": "[variables('self')]",
  "copy": [{"name": "looped", "count": 2, "input": "[concat('x', copyIndex('looped', 1))]"}]
}}`, quoted)
}

var expressions = map[string]string{
	"concat('it''s ', 1, ' ', true())":                                                      "it's 1 True",
	"FORMAT('{1}{{{0}}}', 'a', 'b')":                                                        "b{a}",
	"variables('O').a['B'][1]":                                                              "20",
	"variables('escaped')":                                                                  "[x]",
	"join(variables('looped'), '+')":                                                        "x1+x2",
	"if(equals(1, 1), 'yes', reference('x').y)":                                             "yes",
	"string(and(parameters('open'), false))":                                                "False",
	"string(or(less(2, 1), not(greaterOrEquals('a', 'b'))))":                                "True",
	"coalesce(parameters('optional'), tryGet(variables('o'), 'z'), 'last')":                 "last",
	"toUpper(trim(replace(' a-b ', '-', '.')))":                                             "A.B",
	"concat(substring('héllo', 1, 2), take('abc', 9), skip('abc', 2))":                      "élabcc",
	"padLeft(string(add(mul(2, 3), mod(div(9, 2), sub(5, 2)))), 3, '0')":                    "007",
	"last(split('a,b;c', createArray(',', ';')))":                                           "c",
	"string(concat(range(1, 2), array(max(3, 4)), createArray(min(range(7,2)))))":           "[1,2,4,7]",
	"string(union(createArray(1, 2), flatten(createArray(array(2), array(3)))))":            "[1,2,3]",
	`string(union(json('{"a":{"b":1}}'), createObject('a', json('{"c":2}'))))`:              `{"a":{"b":1,"c":2}}`,
	`string(equals(json('{"a":1,"b":2}'), json('{"b":2,"a":1}')))`:                          "True",
	"first(items(createObject('b', 1, 'a', 2))).key":                                        "a",
	"concat(contains(variables('o'), 'A'), contains(range(0, 2), 2), contains('ab', 'B'))":  "TrueFalseFalse",
	"concat(empty(''), length(variables('o')), startsWith('Ab', 'a'), endsWith('ab', 'a'))": "True2TrueFalse",
	"format('{0:D3}-{0:00}-{1:D2}', 7, -4)":                                                 "007-07--04",
	"join(map(filter(range(1, 5), lambda('n', greater(lambdaVariables('n'), 3))), lambda('n', 'i', add(lambdaVariables('N'), lambdaVariables('i')))), '+')": "4+6",
	"string(reduce(range(1, 4), 0, lambda('sum', 'n', add(lambdaVariables('sum'), lambdaVariables('n')))))":                                                 "10",
	"join(sort(createArray('b', 'c', 'a'), lambda('x', 'y', greater(lambdaVariables('x'), lambdaVariables('y')))), '')":                                     "cba",
	"string(toObject(range(1, 2), lambda('n', string(lambdaVariables('n'))), lambda('n', mul(2, lambdaVariables('n')))))":                                   `{"1":2,"2":4}`,
	"string(mapValues(groupBy(range(1, 3), lambda('n', string(mod(lambdaVariables('n'), 2)))), lambda('g', length(lambdaVariables('g')))))":                 `{"1":2,"0":1}`,
	"string(map(range(1, 2), lambda('a', map(range(1, 2), lambda('b', mul(lambdaVariables('a'), lambdaVariables('b')))))))":                                 "[[1,2],[2,4]]",
	`string(shallowMerge(json('[{"a":{"b":1},"c":1},{"A":{"d":2}}]')))`:                                                                                     `{"a":{"d":2},"c":1}`,
	`string(intersection(json('{"a":1,"b":2}'), json('{"b":2,"a":3}')))`:                                                                                    `{"b":2}`,
	"string(intersection(createArray(3, 1, 2, 1), range(1, 2), range(0, 9)))":                                                                               "[1,2]",
	"concat(indexOf('abAb', 'B'), lastIndexOf('abAb', 'a'), indexOf(range(3, 2), 4), indexOf('a', 'z'))":                                                    "121-1",
	"concat(indexFromEnd(range(1, 3), 1), coalesce(tryIndexFromEnd(range(1, 3), 4), '-'), join(objectKeys(variables('o')), ''))":                            "3-awhere",
	"concat(base64ToString(base64('é')), base64ToJson(base64('[5]'))[0])":                                                                                   "é5",
	"if(true(), 'kept', fail('never'))": "kept",
	"concat(empty(concat('a', parameters('open'))), equals(concat('a', parameters('open')), ''))":        "FalseFalse",
	"last(split(resourceId('Microsoft.ServiceBus/namespaces/topics', parameters('open'), 'news'), '/'))": "news",
	"concat(int('-4'), bool('false'), bool(1))":                                                          "-4FalseTrue",
}

func TestARMExpressions(t *testing.T) {
	for expression, want := range expressions {
		t.Run(expression, func(t *testing.T) {
			if got := parse(t, templateOf(expression), nil).Topology[0].Definition().Settings.Metadata["UserMetadata"]; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestAnUnresolvableExpressionIsNamed(t *testing.T) {
	for expression, want := range map[string]string{
		"concat('a', uniqueString('b'))": `f:2:1: the function "uniqueString" cannot be evaluated`,
		"concta('a')":                    `did you mean "concat"?`,
		"my.function()":                  `"my.function"`,
		"variables('o').where":           `f:5:40: the function "resourceGroup"`,
		"variables('o').wher":            `did you mean "where"?`,
		"parameters('open')":             `f:3:24: parameter "open" has no value`,
		"parameters('opne')":             `did you mean "open"?`,
		"parameters('key')":              `parameter "key" is secure`,
		"variables('self')":              "by way of itself",
		"copyIndex()":                    "no such copy loop",
		"concat('a'":                     "cannot be read",
		"format('{0:X2}', 1)":            `"{0:X2}"`,
		"fail('choose a stage')":         `refuses its parameters: "choose a stage"`,
		"empty(parameters('open'))":      `"open" has no value`,
		"map(range(1, 2), 3)":            "must be a lambda",
		"lambdaVariables('x')":           "no lambda around it",
		"filter(range(1, 2), lambda('n', parameters('open')))": `"open" has no value`,
		"last(split(concat(parameters('open'), '/a'), '-'))":   `"open" has no value`,
		"reference('elsewhere').outputs.x.value":               `the function "reference"`,
		"div(1, 0)":                                            "divides by zero",
		"substring('a', 2)":                                    "outside the text",
		"not()":                                                "does not take 0 arguments",
		"add('a', 1)":                                          "needs a whole number",
	} {
		t.Run(expression, func(t *testing.T) { wantProblems(t, refusal(t, templateOf(expression), nil).Problems, want) })
	}
}

func TestARMResourceErrors(t *testing.T) {
	const in = `"type": "Microsoft.ServiceBus/namespaces/`
	for resource, want := range map[string]string{
		in + `topic", "name": "n/t"`:                                       `did you mean "topics"?`,
		`"type": "Microsoft.ServceBus/namespaces/queues", "name": "n/q"`:   "unknown resource type…did you mean",
		in + `queues", "name": "q"`:                                        "the name has 1 parts",
		in + `queues"`:                                                     `"name" is missing`,
		in + `queues", "name": "[concat('n/q', uniqueString('x'))]"`:       `"uniqueString"`,
		in + `queues", "name": "n/q", "propertys": {}`:                     `did you mean "properties"?`,
		in + `queues", "name": "n/q", "condition": "[deployment().x]"`:     `"deployment"`,
		in + `queues", "name": "n/q", "copy": {"name": "c", "count": 801}`: "from 0 to 800",
		in + `topics/subscriptions/rules", "name": "n/t/s/r"`:              `the subscription "t/s", which the template does not define`,
	} {
		t.Run(resource, func(t *testing.T) { wantProblems(t, refusal(t, `{"resources": [{`+resource+"}]}", nil).Problems, want) })
	}
}

func TestEveryMissingParameterIsNamedButTheNamespace(t *testing.T) {
	wantProblems(t, refusal(t, `{"parameters": {"n": {}, "t": {}, "s": {}}, "resources": [{"type": "Microsoft.ServiceBus/namespaces/topics/subscriptions",
		"name": "[format('{0}/{1}/{2}', parameters('n'), parameters('t'), parameters('s'))]"}]}`, nil).Problems, `"t" has no value`, `"s" has no value`)
}

func TestBicepModulesAndSymbolicNames(t *testing.T) {
	file := parse(t, `{"languageVersion": "2.0", "variables": {"name": "outer"}, "resources": {
	"there": {"type": "Microsoft.ServiceBus/namespaces/queues", "name": "n/theirs", "existing": true},
	"linked": {"type": "Microsoft.Resources/deployments", "properties": {"templateLink": {}}},
	"unrelated": {"type": "Microsoft.Resources/deployments", "condition": "[reference('x')]", "properties": {"template": {"resources": []}}},
	"module": {"type": "Microsoft.Resources/deployments", "copy": {"name": "c", "count": 2}, "properties": {
		"expressionEvaluationOptions": {"scope": "inner"},
		"parameters": {"given": {"value": "[concat(variables('name'), copyIndex())]"}},
		"template": {"parameters": {"given": {"type": "string"}}, "variables": {"name": "inner"}, "resources": [
			{"type": "Microsoft.ServiceBus/namespaces/queues", "name": "[format('n/{0}-{1}',
				parameters('given'), variables('name'))]"}]}}}}}`, nil)
	wantTopology(t, file.Topology, mapping.Queue{Name: "outer0-inner"}, mapping.Queue{Name: "outer1-inner"})
	wantProblems(t, file.Warnings, "f:3:12: this deployment's template is not in the file")
}
