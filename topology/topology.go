package topology

import (
	"cmp"
	"context"
	_ "embed"
	"os"
	"slices"

	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/terraform"
)

// MaxFileSize is the most bytes that a file may have. For YAML it is 1 MiB.
const MaxFileSize = 32 << 20

// Format is a kind of topology file.
type Format string

// The formats. All can be read; YAML, JSON and Definitions can be written.
const (
	// YAML and JSON are the two spellings of relbus's own format.
	YAML Format = "yaml"
	JSON Format = "json"
	// Emulator is the Service Bus emulator's Config.json.
	Emulator Format = "emulator"
	// ARM is an Azure Resource Manager template.
	ARM Format = "arm"
	// Definitions is RabbitMQ's definitions.json.
	Definitions Format = "definitions"
	// Bicep is a .bicep or .bicepparam file. It needs Microsoft's compiler, "bicep" or "az", on the PATH.
	Bicep Format = "bicep"
	// Terraform is a folder of .tf files, or one of them. A program that reads it
	// must import package [github.com/relbus/relbus/topology/terraform].
	Terraform Format = "terraform"
	// TerraformState and TerraformPlan are what "terraform show -json" prints. A .tfstate file is the first too.
	TerraformState Format = "terraform-state"
	TerraformPlan  Format = "terraform-plan"
)

var formats = []Format{YAML, JSON, Emulator, ARM, Definitions, Bicep, Terraform, TerraformState, TerraformPlan}

// Options supply what a file leaves open. One that does not apply to the file's format is an error.
type Options struct {
	// ParametersFile is the path of a template's parameters, as JSON or a .bicepparam file, or of Terraform's variables.
	ParametersFile string
	// Parameters are values for a template's parameters or Terraform's variables, and override every
	// file. One that is not a string is given as JSON: 5, true, ["a"]. Terraform takes HCL too.
	Parameters map[string]string
	// Namespace chooses among several Service Bus namespaces.
	Namespace string
	// VHost chooses among several virtual hosts in a definitions file.
	VHost string
	// Format overrides what the file's name and content say.
	Format Format
	// VarFiles are Terraform's .tfvars files. Each overrides those before it, and ParametersFile comes last.
	VarFiles []string
	// Tier is "Basic", "Standard" or "Premium": the sku of a namespace that the file uses, and does not define.
	Tier string
	// NoRestore keeps the Bicep compiler from downloading modules. Those in its cache are still used.
	NoRestore bool
}

// File is a topology that was read and found free of errors.
type File struct {
	Format Format
	// Topology has each entity once, in the order of [mapping.Ref.Compare].
	Topology mapping.Topology
	// Warnings are in the order of the file.
	Warnings []Problem
}

// Load reads the file or Terraform folder at path as [Parse] does. If the file
// cannot be opened, the error is the operating system's.
func Load(path string, options *Options) (*File, error) {
	return LoadContext(context.Background(), path, options)
}

// LoadContext is [Load], and stops compiling Bicep or evaluating Terraform when ctx ends.
func LoadContext(ctx context.Context, path string, options *Options) (*File, error) {
	r, err := newReader(path, options)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() && cmp.Or(r.options.Format, Terraform) == Terraform {
		r.format = Terraform
		return r.finish(r.readTerraform(ctx, terraform.Configuration{Folder: path}))
	}
	data, err := textfile.ReadBytes(path, MaxFileSize)
	if err != nil {
		return nil, err
	}
	// Where it lies, the compiler finds the modules beside it.
	if r.format == Bicep && formatByName(path) == Bicep && len(data) <= MaxFileSize && !isBlank(data) {
		return r.finish(r.readBicep(ctx, path))
	}
	return r.finish(r.read(ctx, data))
}

// Parse reads and checks a topology in any [Format]. The name goes into each
// [Place], and its ending tells Bicep and Terraform from the rest. Bicep that has
// local modules needs [Load]. Options may be nil. A fault in the content gives an [*Error].
func Parse(name string, data []byte, options *Options) (*File, error) {
	r, err := newReader(name, options)
	if err != nil {
		return nil, err
	}
	return r.finish(r.read(context.Background(), data))
}

//go:embed schema.json
var schema []byte

// Schema returns the JSON Schema of relbus's own format, for editors to use.
func Schema() []byte { return slices.Clone(schema) }
