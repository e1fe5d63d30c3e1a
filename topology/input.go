package topology

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/terraform"
	"github.com/relbus/relbus/topology/internal/tree"
)

var tiers = []string{"Basic", "Standard", "Premium"}

// newReader sets the format, if the options or the name give it.
func newReader(name string, options *Options) (*reader, error) {
	r := &reader{name: name, options: *cmp.Or(options, &Options{})}
	if format := r.options.Format; format != "" && !slices.Contains(formats, format) {
		return nil, fmt.Errorf("unknown format %.40q: use one of %q", format, formats)
	}
	if tier := r.options.Tier; tier != "" {
		i := slices.IndexFunc(tiers, func(known string) bool { return strings.EqualFold(known, tier) })
		if i < 0 {
			return nil, fmt.Errorf("unknown tier %.40q: use one of %q", tier, tiers)
		}
		r.options.Tier = tiers[i]
	}
	r.format = cmp.Or(r.options.Format, formatByName(name))
	return r, nil
}

func hasSuffix(name string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(strings.ToLower(name), suffix) })
}

// formatByName returns "" for the formats that go by their content.
func formatByName(name string) Format {
	switch {
	case hasSuffix(name, ".bicep", ".bicepparam"):
		return Bicep
	case hasSuffix(name, ".tf", ".tf.json"):
		return Terraform
	default:
		return ""
	}
}

// formatByContent returns "" for a file that is no topology.
func formatByContent(root *tree.Node, syntax Format) Format {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return root.Get(key) != nil })
	}
	switch {
	case has("planned_values"):
		return TerraformPlan
	case has("terraform_version", "format_version"):
		return TerraformState
	case has("UserConfig"):
		return Emulator
	case has("resources"):
		return ARM
	case has("rabbit_version", "rabbitmq_version", "exchanges", "bindings", "vhosts") && !has("version"):
		return Definitions
	case has("version", "topics", "subscriptions", "queues"):
		return syntax
	default:
		return ""
	}
}

// read returns an error only if another file cannot be opened, or a compiler cannot be run.
func (r *reader) read(ctx context.Context, data []byte) error {
	switch {
	case (r.format == Bicep || r.format == Terraform) && isBlank(data):
		r.fail(r.wholeFile(), "the file is empty")
		return nil
	case r.format == Bicep:
		return r.readBicepText(ctx, data)
	case r.format == Terraform:
		return r.readTerraform(ctx, terraform.Configuration{Folder: filepath.Dir(r.name), File: r.name, Data: data})
	case r.format == "" && hasSuffix(r.name, ".tfvars", ".tfvars.json"):
		r.fail(r.wholeFile(), "these are Terraform's variables: read the configuration's folder, and give this as a file of variables")
		return nil
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		r.fail(r.wholeFile(), `this is a zip archive: if it is a saved Terraform plan, read what "terraform show -json" prints of it`)
		return nil
	}

	root, syntax := r.document(r.name, data, r.format)
	if root == nil {
		return nil
	}
	found := formatByContent(root, syntax)
	if r.format != "" && r.format != found && r.format != syntax && found != "" {
		r.fail(root.At, "this has the format %q, not %q: leave that option out", found, r.format)
		return nil
	}
	switch r.format = cmp.Or(r.format, found); r.format {
	case YAML, JSON:
		r.readNative(root)
	case Emulator:
		r.readEmulator(root)
	case ARM:
		return r.readARM(ctx, root)
	case Definitions:
		r.readDefinitions(root)
	case TerraformState:
		r.readFindings(terraform.ReadState(root))
	case TerraformPlan:
		r.readFindings(terraform.ReadPlan(root))
	default:
		if root.Get("parameters") != nil {
			r.fail(root.At, "this looks like the parameters of an ARM template: read the template, and give this as its parameters file")
		} else {
			r.fail(root.At, `this is no topology: expected "version: 1", an emulator's "UserConfig", an ARM template's "resources" or RabbitMQ's "exchanges"; `+
				"Bicep and Terraform need a name that ends in .bicep or .tf, or their format stated")
		}
	}
	return nil
}

// isBlank tells a file that a failed export has left. Read as defining nothing, it would have "apply --prune" remove everything.
func isBlank(data []byte) bool {
	text, fault := tree.Decode("", data, MaxFileSize)
	return fault == nil && strings.TrimSpace(text) == ""
}

func (r *reader) decode(name string, data []byte) (string, bool) {
	text, fault := tree.Decode(name, data, MaxFileSize)
	if fault != nil {
		r.fail(fault.At, "%s", fault.Message)
	}
	return text, fault == nil
}

// document parses YAML or JSON, as the format asks, if there is one. If it cannot, it records why and returns nil.
func (r *reader) document(name string, data []byte, format Format) (*tree.Node, Format) {
	text, ok := r.decode(name, data)
	if !ok {
		return nil, ""
	}
	start := strings.TrimSpace(text)
	if start == "" {
		r.fail(&tree.Location{File: name}, `the file is empty: a topology starts with "version: 1"`)
		return nil, ""
	}
	var root *tree.Node
	var fault *tree.Error
	syntax := JSON
	mayBeJSON := format != YAML && (format != "" || strings.ContainsAny(start[:1], "{[/") || hasSuffix(name, ".json", ".tfstate"))
	if mayBeJSON {
		root, fault = tree.ParseJSON(name, text)
	}
	if !mayBeJSON || fault != nil && format == "" && hasSuffix(name, ".yaml", ".yml") {
		syntax = YAML
		root, fault = tree.ParseYAML(name, text)
	}
	if fault != nil {
		r.fail(fault.At, "%s", fault.Message)
	}
	return root, syntax
}

// finish checks what was read, unless reading ended in err.
func (r *reader) finish(err error) (*File, error) {
	if err != nil {
		return nil, err
	}
	r.refuseIdleOptions()
	topology := r.check()
	if len(r.errors) > 0 {
		return nil, &Error{Format: r.format, Problems: inOrder(r.errors), Warnings: inOrder(r.warnings)}
	}
	return &File{Format: r.format, Topology: topology, Warnings: inOrder(r.warnings)}, nil
}

func (r *reader) refuseIdleOptions() {
	refuse := func(isSet bool, option string, formats ...Format) {
		if isSet && r.format != "" && !slices.Contains(formats, r.format) {
			r.fail(r.wholeFile(), "a file of the format %q has no %s: leave that option out", r.format, option)
		}
	}
	o := r.options
	refuse(o.ParametersFile != "" || len(o.Parameters) > 0, "parameters", ARM, Bicep, Terraform)
	refuse(o.Namespace != "", "namespace to choose", ARM, Bicep, Emulator, Terraform, TerraformState, TerraformPlan)
	refuse(o.VHost != "", "virtual host to choose", Definitions)
	refuse(len(o.VarFiles) > 0, "files of variables", Terraform)
	refuse(o.Tier != "", "tier to be given", ARM, Bicep, Terraform)
	refuse(o.NoRestore && !isBicepParameters(o.ParametersFile), "modules to restore", Bicep)
}
