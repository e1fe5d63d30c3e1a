package topology_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"testing"

	"github.com/relbus/relbus/topology"
	_ "github.com/relbus/relbus/topology/terraform"
)

// queueTF is a queue with the given attributes, which start on line 3.
func queueTF(attributes string) string {
	return "resource \"azurerm_servicebus_queue\" \"q\" {\n  namespace_id = \"bus\"\n" + attributes + "\n}\n"
}

var observatory = []string{
	"variables.tf", `
variable "site" { default = "dev" }
variable "suffix" {}
variable "feeds" {
  type = map(object({
    keep    = optional(string)
    readers = optional(list(object({ name = string, tries = optional(number, 3), band = optional(string), sql = optional(string) })), [])
  }))
}`,
	"terraform.tfvars", `site = "atacama"
feeds = {
  radio   = { keep = "P2D", readers = [{ name = "pulsars", band = "L", tries = 6 }, { name = "archive" }] }
  optical = { readers = [{ name = "novae", sql = "magnitude < 6" }] }
}`,
	"main.tf", `
locals {
  readers = merge([for feed, f in var.feeds : { for r in f.readers : "${feed}/${r.name}" => merge(r, { feed = feed }) }]...)
}
resource "azurerm_servicebus_namespace" "bus" {
  name = lower("sky-${var.suffix}")
  sku  = "Premium"
}
resource "azurerm_servicebus_topic" "feed" {
  for_each            = var.feeds
  name                = "${var.site}-${each.key}"
  namespace_id        = azurerm_servicebus_namespace.bus.id
  default_message_ttl = each.value.keep
  lifecycle { prevent_destroy = true }
}
resource "azurerm_servicebus_subscription" "reader" {
  for_each                          = local.readers
  name                              = each.value.name
  topic_id                          = azurerm_servicebus_topic.feed[each.value.feed].id
  max_delivery_count                = each.value.tries
  forward_dead_lettered_messages_to = each.value.name == "novae" ? module.dome[1].queue.name : null
}
resource "azurerm_servicebus_subscription_rule" "only" {
  for_each        = { for key, r in local.readers : key => r if r.band != null || r.sql != null }
  name            = "only"
  subscription_id = azurerm_servicebus_subscription.reader[each.key].id
  filter_type     = each.value.sql == null ? "CorrelationFilter" : "SqlFilter"
  sql_filter      = each.value.sql
  dynamic "correlation_filter" {
    for_each = each.value.band[*]
    iterator = band
    content {
      label      = band.value
      properties = { dish = 4 }
    }
  }
}
module "dome" {
  source = "./dome"
  count  = 2
  bus    = azurerm_servicebus_namespace.bus
  name   = format("dome%02d", count.index + 1)
}`,
	"dome/main.tf", `
variable "bus" { type = object({ id = string, sku = string, endpoint = string }) }
variable "name" { type = string }
resource "azurerm_servicebus_queue" "this" {
  name                          = var.name
  namespace_id                  = var.bus.id
  max_message_size_in_kilobytes = var.bus.sku == "Premium" ? yamldecode(file("${path.module}/limits.yaml")).kilobytes : null
}
output "queue" {
  value     = azurerm_servicebus_queue.this
  sensitive = true
}`,
	"dome/limits.yaml", "kilobytes: 2048\n",
}

const observatoryEntities = `
topics:
  - name: atacama-radio
    timeToLive: 48h
    subscriptions:
      - {name: archive, maxDeliveryCount: 3}
      - {name: pulsars, maxDeliveryCount: 6, rules: [{name: only, correlation: {subject: L, properties: {dish: "4"}}}]}
  - name: atacama-optical
    subscriptions:
      - {name: novae, maxDeliveryCount: 3, forwardDeadLettersTo: dome02, rules: [{name: only, sql: magnitude < 6}]}
queues: [{name: dome01, maxMessageSize: 2097152}, {name: dome02, maxMessageSize: 2097152}]`

func TestTerraform(t *testing.T) {
	folder(t, observatory...)
	for _, path := range []string{".", "main.tf"} {
		file := load(t, path, nil)
		if file.Format != topology.Terraform {
			t.Errorf("detected %q", file.Format)
		}
		wantEntities(t, file, observatoryEntities)
		wantProblems(t, file.Warnings, `main.tf:28:21: …this SQL filter runs on receipt…(azurerm_servicebus_subscription_rule.only["optical/novae"].sql_filter)`,
			"property names are case-sensitive")
	}
}

func TestTerraformAsWindowsSavesIt(t *testing.T) {
	files := append([]string{}, observatory...)
	for i := 1; i < len(files); i += 2 {
		files[i] = "\ufeff" + strings.ReplaceAll(files[i], "\n", "\r\n")
	}
	folder(t, files...)
	wantEntities(t, load(t, ".", nil), observatoryEntities)
}

func TestEveryGenerationOfTheProvider(t *testing.T) {
	for name, text := range map[string]string{
		"2": `
resource "azurerm_servicebus_topic" "t" {
  name                = "tides"
  namespace_name      = "${var.bus}"
  resource_group_name = "coast"
  enable_partitioning = true
}
resource "azurerm_servicebus_subscription" "s" {
  name               = "spring"
  namespace_name     = "${var.bus}"
  topic_name         = "${azurerm_servicebus_topic.t.name}"
  max_delivery_count = "2"
  lock_duration      = "00:00:45"
}
resource "azurerm_servicebus_subscription_rule" "r" {
  name              = "high"
  namespace_name    = var.bus
  topic_name        = "tides"
  subscription_name = "spring"
  filter_type       = "CorrelationFilter"
  correlation_filter { label = "high" }
}
variable "bus" { type = "string" }`,
		"4": `
variable "bus_id" {}
resource "azurerm_servicebus_topic" "t" {
  name                 = "tides"
  namespace_id         = var.bus_id
  partitioning_enabled = true
}
resource "azurerm_servicebus_subscription" "s" {
  name               = "spring"
  topic_id           = "${var.bus_id}/topics/tides"
  max_delivery_count = 2
  lock_duration      = "PT45S"
}
resource "azurerm_servicebus_subscription_rule" "r" {
  name            = "high"
  subscription_id = format("%s/topics/%s/subscriptions/spring", var.bus_id, basename(azurerm_servicebus_topic.t.id))
  filter_type     = "CorrelationFilter"
  correlation_filter { label = "high" }
}`,
		"azapi": `
data "azurerm_servicebus_namespace" "bus" { name = "coast" }
resource "azapi_resource" "other" {
  count = var.undeclared
  type  = "Microsoft.Web/sites@2023-01-01"
}
resource "azapi_resource" "t" {
  type      = "Microsoft.ServiceBus/namespaces/topics@2024-01-01"
  name      = "tides"
  parent_id = data.azurerm_servicebus_namespace.bus.id
  body      = { properties = { enablePartitioning = true } }
}
resource "azapi_resource" "s" {
  type      = "Microsoft.ServiceBus/namespaces/topics/subscriptions@2024-01-01"
  name      = "spring"
  parent_id = azapi_resource.t.id
  body      = jsonencode({ properties = { maxDeliveryCount = 2, lockDuration = "PT45S" } })
}
resource "azurerm_servicebus_subscription_rule" "r" {
  name            = "high"
  subscription_id = azapi_resource.s.id
  filter_type     = "CorrelationFilter"
  correlation_filter { label = "high" }
}`,
		"json": `{"variable": {"tries": {"type": "list(number)", "default": [2]}}, "locals": [{"name": "tides"}], "resource": {
"azurerm_servicebus_topic": {"t": {"//": "made by a tool", "name": "${local.name}", "namespace_id": "bus", "partitioning_enabled": true}},
"azurerm_servicebus_subscription": {"s": {"count": 1, "name": "spring", "topic_id": "${azurerm_servicebus_topic.t.id}",
	"max_delivery_count": "${var.tries[count.index]}", "lock_duration": "PT45S"}},
"azurerm_servicebus_subscription_rule": {"r": {"name": "high", "subscription_id": "${one(azurerm_servicebus_subscription.s[*].id)}",
	"filter_type": "CorrelationFilter", "correlation_filter": {"label": "high"}}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			folder(t, map[bool]string{false: "main.tf", true: "main.tf.json"}[name == "json"], text)
			file := load(t, ".", nil)
			wantEntities(t, file, `topics: [{name: tides, subscriptions: [{name: spring, maxDeliveryCount: 2, lockDuration: 45s, rules: [{name: high, correlation: {subject: high}}]}]}]`)
			written := map[string]string{"2": "enable_partitioning", "4": "partitioning_enabled", "json": "partitioning_enabled", "azapi": "enablePartitioning"}
			wantProblems(t, file.Warnings, ": "+written[name]+" is ignored")
		})
	}
}

func TestVariablesOverrideInTerraformsOrder(t *testing.T) {
	var declarations string
	for _, name := range strings.Split("abcdefg", "") {
		declarations += fmt.Sprintf("variable %q { default = 0 }\n", name)
	}
	values := func(names string, value int) (text string) {
		for _, name := range names {
			text += fmt.Sprintf("%c = %d\n", name, value)
		}
		return text
	}
	folder(t, "main.tf", declarations+`variable "list" { type = list(string) }`+"\n"+queueTF(`name = "never"`),
		"override.tf", queueTF(`name = join("", concat([var.a, var.b, var.c, var.d, var.e, var.f, var.g], var.list))`),
		"terraform.tfvars", values("cdefg", 2), "x.auto.tfvars.json", `{"d": 3, "e": 3, "f": 3, "g": 3}`,
		"one.tfvars", values("efg", 4), "two.tfvars", values("fg", 5)+"lsit = 1")
	t.Setenv("TF_VAR_b", "1")
	t.Setenv("TF_VAR_c", "1")
	file := load(t, ".", &topology.Options{VarFiles: []string{"one.tfvars"}, ParametersFile: "two.tfvars", Parameters: map[string]string{"g": "6", "list": `["x", 7]`}})
	wantEntities(t, file, "queues: [{name: 0123456x7}]")
	wantProblems(t, file.Warnings, `two.tfvars:3:1: …no variable "lsit"…did you mean "var.list"?`)

	wantProblems(t, loadFaults(t, ".", &topology.Options{Parameters: map[string]string{"lsit": "1"}}), `no variable "lsit"`)
	wantProblems(t, loadFaults(t, ".", &topology.Options{Parameters: map[string]string{"list": "hunter2"}}), "main.tf:8:1: …not plain data")
	if _, err := topology.Load(".", &topology.Options{VarFiles: []string{"absent.tfvars"}}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

const unknowns = `
variable "open" {}
variable "key" {
  default   = "hunter2"
  sensitive = true
}
variable "strict" {
  default  = "fallback"
  nullable = false
}
resource "random_pet" "pet" { length = 2 }
data "azurerm_servicebus_namespace" "bus" { name = "b" }
locals {
  self  = local.self
  mixed = { known = "yes", later = random_pet.pet.id }
}`

// terraformExpressions have the values that Terraform gives them.
var terraformExpressions = map[string]string{
	`"%{for i, x in ["a", "b"]}${i}${upper(x)}%{endfor}%{if false}no%{else}z%{endif}"`:   "0A1Bz",
	`join("-", [for k, v in { b = 1, a = 2 } : "${k}${v * 2}" if v < 5])`:                "a4-b2",
	`join("", { for x in ["ab", "ac", "b"] : substr(x, 0, 1) => x... }["a"])`:            "abac",
	`join("", [{ n = "x" }, { n = "y" }][*].n)`:                                          "xy",
	`try({ a = 1 }.b, tonumber("x"), "third")`:                                           "third",
	`"${can(regex("^a", "b"))}-${lookup({ a = 1 }, "b", 2)}-${coalesce("", null, "c")}"`: "false-2-c",
	`replace(replace("a.b-c", ".", "_"), "/(b)-/", "$1$1")`:                              "a_bbc",
	`join("", flatten([for p in setproduct(["a", "b"], [1, 2]) : p]))`:                   "a1a2b1b2",
	`join("", keys(transpose({ a = ["x", "y"], b = ["y"] })))`:                           "xy",
	`"${length("héé")}${length({ a = 1 })}${index(["a", "b"], "b")}${sum([1, 2.5])}"`:    "3113.5",
	`"${alltrue([true, "true"])}${anytrue([])}${startswith("ab", "a")}"`:                 "truefalsetrue",
	`join("", formatlist("%s%03d", ["a", "b"], 7))`:                                      "a007b007",
	`substr(md5("a"), 0, 6)`: "0cc175",
	`jsondecode(base64decode(base64encode("{\"a\":[\"deep\"]}"))).a[0]`: "deep",
	`join("", tolist(toset(["b", "a", "b"])))`:                          "ab",
	`one([for k, v in tomap({ a = 1, b = "2" }) : k if v == "1"])`:      "a",
	`csvdecode("name,n\nrow,1\n")[0].name`:                              "row",
	`"${terraform.workspace}${max([1, 3]...)}"`:                         "default3",
	`nonsensitive(sensitive("shown"))`:                                  "shown",
}

func TestTerraformExpressions(t *testing.T) {
	all := map[string]string{
		// What is unknown beside a value does not matter.
		`try(local.mixed, {}).known`:                                          "yes",
		`lookup(merge(local.mixed, { more = var.open }), "known", var.open)`:  "yes",
		`join("", keys(local.mixed))`:                                         "knownlater",
		`flatten([[local.mixed]])[0].known`:                                   "yes",
		`true ? "taken" : local.self`:                                         "taken",
		`"${random_pet.pet.length}${var.strict}"`:                             "2fallback",
		`element(split("/", data.azurerm_servicebus_namespace.bus.id), 8)`:    "b",
		`templatefile("name.tftpl", { n = length(fileset(".", "*.tftpl")) })`: "from1file",
	}
	maps.Copy(all, terraformExpressions)
	for expression, want := range all {
		t.Run(expression, func(t *testing.T) {
			folder(t, "main.tf", queueTF("name = "+expression), "more.tf", unknowns, "terraform.tfvars", "strict = null", "name.tftpl", "from${n}file")
			wantEntities(t, load(t, ".", nil), fmt.Sprintf("queues: [{name: %q}]", want))
		})
	}
}

func TestAnUnknownTerraformValueGivesItsPlaceAndTheWayOut(t *testing.T) {
	const named = "name = \"q\"\n"
	for attributes, want := range map[string]string{
		`name = "a-${var.open}"`:                                         `more.tf:2:1: variable "open" has no value: give it one`,
		`name = upper(local.mixed.later)`:                                `more.tf:15:50: random_pet.pet.id is not known until Terraform applies: …terraform show -json`,
		`name = [for x in [local.mixed] : x.later][0]`:                   "random_pet.pet.id",
		`name = try(random_pet.pet.id, "guess")`:                         "random_pet.pet.id",
		`name = lookup(random_pet.pet, "id", "guess")`:                   "random_pet.pet.id",
		`name = coalesce(var.open, "guess")`:                             `"open" has no value`,
		`name = var.open == "" ? "a" : "b"`:                              `"open" has no value`,
		`name = md5(data.azurerm_servicebus_namespace.bus.id)`:           "bus.id is not known",
		`name = split("/", data.azurerm_servicebus_namespace.bus.id)[2]`: "bus.id is not known",
		`name = data.azurerm_servicebus_namespace.bus.sku`:               "give its tier",
		`name = var.key`:                   "more.tf:3:1: this is sensitive…(var.key)",
		`name = tonumber(var.key)`:         "this is sensitive",
		`name = var.opne`:                  `main.tf:3:8: "var.opne" is not declared: did you mean "var.open"?`,
		`name = local.self`:                "by way of itself",
		`name = each.key`:                  "needs for_each",
		`name = orders`:                    "put text in quotes",
		`name = timestamp()`:               `main.tf:3:8: the function "timestamp" is left to Terraform`,
		`name = lowr("A")`:                 `did you mean "lower"?`,
		`name = ["a"][1]`:                  "main.tf:3:13: Invalid index",
		`name = file("absent")`:            `cannot read "absent"`,
		`name = "a${null}"`:                "not null",
		`name = ["a"]`:                     "expected text, but found a list",
		`name = "a`:                        "main.tf:3:10: Invalid multi-line string",
		``:                                 `main.tf:1:1: "name" is missing`,
		named + `lock_duraton = "PT1M"`:    `main.tf:4:1: …did you mean "lock_duration"?`,
		named + `lock_duration = "PT6M"`:   "main.tf:4:17: …LockDuration is 6m0s…(azurerm_servicebus_queue.q.lock_duration)",
		named + `count = length(var.open)`: `"open" has no value`,
		named + `count = -1`:               "from 0 to 10000",
		named + `for_each = toset([local.mixed.later])`:       "random_pet.pet.id",
		named + `for_each = { for x in [1] : var.open => x }`: `"open" has no value`,
		named + `for_each = 3`:                                "must be a map, or a set of strings",
	} {
		t.Run(attributes, func(t *testing.T) {
			folder(t, "main.tf", queueTF(attributes), "more.tf", unknowns)
			wantProblems(t, loadFaults(t, ".", nil), want)
		})
	}
}

func TestWhatIsUnknownAndDoesNotMatter(t *testing.T) {
	folder(t, "more.tf", unknowns, "main.tf", `
resource "azurerm_servicebus_queue" "q" {
  name                  = data.azurerm_servicebus_namespace.bus.sku
  namespace_id          = var.key
  max_size_in_megabytes = var.open
}
resource "azurerm_servicebus_queue_authorization_rule" "r" { for_each = var.open }
resource "azurerm_linux_web_app" "web" { count = local.self }
module "network" {
  source = "./network"
  count  = var.open
}`, "network/main.tf", `variable "needed" {}`)
	file := load(t, ".", &topology.Options{Tier: "premium"})
	wantEntities(t, file, "queues: [{name: Premium}]")
	wantProblems(t, file.Warnings, "main.tf:5:3: max_size_in_megabytes is ignored", `main.tf:7:1: …"azurerm_servicebus_queue_authorization_rule" is ignored`)
}

func TestTerraformNamespaces(t *testing.T) {
	folder(t, "more.tf", unknowns, "main.tf", `
resource "azurerm_servicebus_namespace" "bus" {
  for_each = toset(["east", "west"])
  name     = lower("${each.key}-${var.key}")
}
resource "azurerm_servicebus_queue" "q" {
  for_each     = azurerm_servicebus_namespace.bus
  name         = each.key
  namespace_id = each.value.id
}`)
	wantProblems(t, loadFaults(t, ".", nil), "more than one namespace…east…west")
	wantEntities(t, load(t, ".", &topology.Options{Namespace: "west"}), "queues: [{name: west}]")
}

func TestModulesFromElsewhere(t *testing.T) {
	const calls = `
module "bus" { source = "git::https://user:hunter2@example.com/servicebus" }
module "vault" { source = "example/vault/azurerm" }
module "spare_queue" {
  source = "example/queue/azurerm"
  count  = 0
}`
	folder(t, "main.tf", calls)
	wantProblems(t, loadFaults(t, ".", nil), `main.tf:2:1: this module is not downloaded…"terraform get"…(module.bus)`)

	folder(t, "main.tf", calls, ".terraform/modules/bus/main.tf", `module "inner" { source = "./inner" }`, ".terraform/modules/bus/inner/q.tf", queueTF(`name = "fetched"`),
		".terraform/modules/modules.json", `{"Modules": [{"Key": "bus", "Dir": ".terraform/modules/bus"}]}`)
	file := load(t, ".", nil)
	wantEntities(t, file, "queues: [{name: fetched}]")
	wantProblems(t, file.Warnings, "not downloaded…(module.vault)")

	folder(t, "main.tf", `module "m" { source = "./absent" }`)
	wantProblems(t, loadFaults(t, ".", nil), `"absent" has no .tf file`)
	folder(t, "main.tf", `module "m" { source = "./m" }`, "m/main.tf", "variable \"name\" {}\n"+queueTF("name = var.name"))
	wantProblems(t, loadFaults(t, ".", nil), `main.tf:1:1: variable "name" has no value: set it in this module block`)
}

func TestOneFileOfATerraformFolder(t *testing.T) {
	folder(t, "a.tf", queueTF("name = local.name"), "b.tf", strings.Replace(queueTF(`name = "other"`), `"q"`, `"r"`, 1)+`locals { name = "mine" }`, "c.tf", "{")
	file := load(t, "a.tf", nil)
	wantEntities(t, file, "queues: [{name: mine}]")
	wantProblems(t, file.Warnings, "b.tf:1:1: this is in another file, so it is left out", "c.tf:1:1: this file is passed over")
	wantProblems(t, loadFaults(t, ".", nil), "c.tf:1:1: ")
}

func TestWhatIsNoConfiguration(t *testing.T) {
	folder(t, "empty/README.md", "", "blank/a.tf", "\ufeff\r\n", "blank.bicep", "", "a.tfvars", `key = "hunter2"`, "plan.bin", "PK\x03\x04", "b.txt", queueTF(`name = "q"`),
		"twice/a.tf", queueTF(`name = "a"`), "twice/b.tf", queueTF(`name = "b"`), "typo/a.tf", `resource "azurerm_servicebus_queu" "q" {}`)
	for path, want := range map[string]string{
		"empty": "no .tf file", "a.tfvars": "these are Terraform's variables", "plan.bin": "terraform show -json",
		"blank/a.tf": "the file is empty", "blank.bicep": "the file is empty",
		"twice": `also declared in "a.tf" on line 1`, "typo": `did you mean "azurerm_servicebus_queue"?`,
	} {
		wantProblems(t, loadFaults(t, path, nil), want)
	}
	wantEntities(t, load(t, "b.txt", &topology.Options{Format: topology.Terraform}), "queues: [{name: q}]")
	wantProblems(t, refusal(t, `{"resources": []}`, &topology.Options{Format: topology.TerraformState}).Problems, `has the format "arm"`)
	wantProblems(t, refusal(t, `{"resources": []}`, &topology.Options{VarFiles: []string{"a.tfvars"}}).Problems, "no files of variables")
	if _, err := topology.Load("b.txt", &topology.Options{Format: "hcl"}); err == nil || !strings.Contains(err.Error(), "unknown format") {
		t.Errorf("got %v", err)
	}
}

func TestTerraformLimits(t *testing.T) {
	name := func(expression string) []string { return []string{"main.tf", queueTF("name = " + expression)} }
	locals := func(first, each string, n int) []string {
		return []string{"main.tf", queueTF(fmt.Sprintf("name = local.v%d", n)) + "locals {\nv0 = " + first + "\n" + numbered("v%[2]d = "+each+"\n", n) + "}"}
	}
	const copies = "module \"m\" {\nsource = \"./m\"\ncount = 400\n}"
	for label, c := range map[string]struct {
		files []string
		want  string
	}{
		"size":           {[]string{"main.tf", strings.Repeat(" ", 2<<20+1)}, "the limit is 2 MiB"},
		"brackets":       {name(strings.Repeat("(", 50_000)), "nest more than 128 deep"},
		"quotes":         {name(strings.Repeat(`"${`, 1000)), "nest more than 128 deep"},
		"negations":      {name(strings.Repeat("!", 50_000) + "true"), "more than 1000 operators"},
		"sums":           {name(strings.Repeat("1+", 5000) + "1"), "nest more than 1000 deep"},
		"long chain":     {locals(`"x"`, "local.v%[1]d", 2000), "nest more than 1000 deep"},
		"deep value":     {locals(`1`, "[local.v%[1]d]", 200), "nest more than 128 deep"},
		"doubled text":   {locals(`"xx"`, `"${local.v%[1]d}${local.v%[1]d}"`, 60), "more than 1000000 parts"},
		"doubled lists":  {locals(`1`, "[local.v%[1]d, local.v%[1]d]", 60), "more than 1000000 parts"},
		"loops in loops": {name("[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : uuid()]]]"), "more than 30000000 steps"},
		"product":        {name("setproduct(range(1000), range(1000), range(1000))"), "more than 1000000 parts"},
		"padding":        {name(`format("%9000000000s", "")`), "more than 1000000 parts"},
		"replacing":      {name(`replace(format("%90000s", ""), " ", format("%90000s", ""))`), "more than 1000000 parts"},
		"vast number":    {name(`"${1e99999999}x"`), "more than 1024 binary digits"},
		"count":          {name("\"q\"\ncount = 10001"), "from 0 to 10000"},
		"copied modules": {[]string{"main.tf", copies, "m/main.tf", queueTF(`name = "q"`) + `resource "azurerm_servicebus_queue_authorization_rule" "r" { count = 9000 }`}, "more than 100000 resources"},
		"module circle":  {[]string{"main.tf", "module \"a\" { source = \"./\" }\nmodule \"b\" { source = \"./\" }"}, "modules nest more than 32 deep"},
	} {
		t.Run(label, func(t *testing.T) {
			folder(t, c.files...)
			wantProblems(t, loadFaults(t, ".", nil), c.want)
		})
	}
}

func TestTerraformHonoursItsContext(t *testing.T) {
	folder(t, observatory...)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := topology.LoadContext(ctx, ".", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func FuzzTerraformExpression(f *testing.F) {
	for expression := range terraformExpressions {
		f.Add(expression)
	}
	f.Add(`merge(local.mixed, { a = toset([var.open]) })[var.key]`)
	f.Add(`[for k, v in random_pet.pet : "${k}${v}"][*]`)
	f.Fuzz(func(t *testing.T, expression string) {
		if strings.Contains(expression, "file") { // The fuzzer must not read the machine's files.
			return
		}
		checkAnyFile(t, "main.tf", queueTF("name = "+expression)+unknowns)
	})
}

// BenchmarkTerraform reads 8,500 entities, which is near Azure's limit for a namespace.
func BenchmarkTerraform(b *testing.B) {
	text := []byte(`
locals {
  readers = { for pair in setproduct(range(500), range(16)) : join(".", pair) => { topic = pair[0], name = "s${pair[1]}" } }
}
resource "azurerm_servicebus_topic" "t" {
  count        = 500
  name         = "t${count.index}"
  namespace_id = "bus"
}
resource "azurerm_servicebus_subscription" "s" {
  for_each = local.readers
  name     = each.value.name
  topic_id = azurerm_servicebus_topic.t[each.value.topic].id
}`)
	b.ReportAllocs()
	for b.Loop() {
		if file, err := topology.Parse("main.tf", text, nil); err != nil || len(file.Topology) != 8500 {
			b.Fatal(err)
		}
	}
}
