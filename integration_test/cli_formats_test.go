package integration_test

import (
	"strings"
	"testing"
)

const formatsTerraform = `
variable "stage" {}
variable "lanes" { type = set(string) }
resource "azurerm_servicebus_queue" "lane" {
  for_each             = var.lanes
  name                 = "${var.stage}-${each.key}"
  namespace_id         = "bus"
  partitioning_enabled = true
}`

func TestCLIAppliesTerraform(t *testing.T) {
	u, _ := cliOnBroker(t)
	u.file("main.tf", formatsTerraform)
	flags := []string{"--var-file", u.file("lanes.tfvars", `lanes = ["a", "b"]`), "--var", "stage=test"}
	u.exits(3, "check", ".").prints("error: main.tf:3:1", `"lanes" has no value`)
	u.ok(append([]string{"apply", "."}, flags...)...)
	u.ok("export").prints("name: test-a", "name: test-b")
	u.ok(append([]string{"plan", "main.tf", "--exit-code"}, flags...)...)
	u.exits(2, "graph", "--var", "stage=test").says("FILE")
	u.exits(2, "check", ".", "--input-format", "hcl").says("terraform-plan")
}

func TestCLIGroupsWarningsByKind(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, "")
	check := []string{"check", u.file("bus.txt", formatsTerraform), "--input-format", "terraform", "--var", "stage=s", "--var", `lanes=["a","b","c","d","e"]`}
	grouped := u.ok(check...).prints("and 4 more of this kind", "with 5 warnings")
	all := u.ok(append(check, "--all-warnings")...).omits("more of this kind")
	if first, second := strings.Count(grouped.stdout, "warning: "), strings.Count(all.stdout, "warning: "); first != 1 || second != 5 {
		t.Errorf("%d and %d warnings are printed, want 1 and 5", first, second)
	}
	var result struct{ Warnings []struct{ Kind string } }
	if u.ok(append(check, "--json")...).decode(&result); len(result.Warnings) != 5 || result.Warnings[4].Kind != "ignored-enablePartitioning" {
		t.Errorf("got %+v", result)
	}
}

func TestCLISaysHowToGetTheBicepCompiler(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, "")
	u.env = append(u.env, "PATH="+t.TempDir())
	u.exits(1, "check", u.file("main.bicep", "// A comment.")).says("aka.ms/bicep-install")
}
