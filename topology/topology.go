package topology

import (
	_ "embed"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/tree"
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
)

// Options supply what a file leaves open. One that does not apply to the file's format is an error.
type Options struct {
	// ParametersFile is the path of an ARM template's parameters file.
	ParametersFile string
	// Parameters are values for an ARM template, and override ParametersFile.
	// A parameter that is not a string is given as JSON: 5, true, ["a"].
	Parameters map[string]string
	// Namespace chooses among several in an ARM template or an emulator file.
	Namespace string
	// VHost chooses among several virtual hosts in a definitions file.
	VHost string
}

// File is a topology that was read and found free of errors.
type File struct {
	Format Format
	// Topology has each entity once, in the order of [mapping.Ref.Compare].
	Topology mapping.Topology
	// Warnings are in the order of the file.
	Warnings []Problem
}

// Load reads the file at path as [Parse] does. If the file cannot be opened,
// the error is the operating system's.
func Load(path string, options *Options) (*File, error) {
	data, err := textfile.ReadBytes(path, MaxFileSize)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, options)
}

// Parse reads and checks a topology in any [Format]. The name goes into each
// [Place]. Options may be nil. A fault in the content gives an [*Error].
func Parse(name string, data []byte, options *Options) (*File, error) {
	r := &reader{}
	if options != nil {
		r.options = *options
	}
	if root, syntax := r.document(name, data); root != nil {
		if err := r.read(root, syntax); err != nil {
			return nil, err
		}
	}
	topology := r.check()
	if len(r.errors) > 0 {
		return nil, &Error{Format: r.format, Problems: inOrder(r.errors), Warnings: inOrder(r.warnings)}
	}
	return &File{Format: r.format, Topology: topology, Warnings: inOrder(r.warnings)}, nil
}

//go:embed schema.json
var schema []byte

// Schema returns the JSON Schema of relbus's own format, for editors to use.
func Schema() []byte { return slices.Clone(schema) }

// document parses a file's syntax. If it cannot, it records why and returns nil.
func (r *reader) document(name string, data []byte) (*tree.Node, Format) {
	text, err := textfile.Decode(data, MaxFileSize)
	if encoding, ok := errors.AsType[*textfile.EncodingError](err); ok {
		r.fail(&tree.Location{File: name, Line: encoding.Line, Column: encoding.Column}, "%s", encoding.Cause)
		return nil, ""
	} else if err != nil {
		r.fail(&tree.Location{File: name}, "%v", err)
		return nil, ""
	}

	start, extension := strings.TrimSpace(text), strings.ToLower(filepath.Ext(name))
	if start == "" {
		r.fail(&tree.Location{File: name}, `the file is empty: a topology starts with "version: 1"`)
		return nil, ""
	}
	var root *tree.Node
	var fault *tree.Error
	syntax := JSON
	mayBeJSON := strings.ContainsAny(start[:1], "{[/") || extension == ".json"
	if mayBeJSON {
		root, fault = tree.ParseJSON(name, text)
	}
	if !mayBeJSON || fault != nil && (extension == ".yaml" || extension == ".yml") {
		syntax = YAML
		root, fault = tree.ParseYAML(name, text)
	}
	if fault != nil {
		r.fail(fault.At, "%s", fault.Message)
	}
	return root, syntax
}

// detect returns "" for a file that is no topology.
func detect(root *tree.Node, syntax Format) Format {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return root.Get(key) != nil })
	}
	switch {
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

func (r *reader) read(root *tree.Node, syntax Format) error {
	r.root, r.format = root, detect(root, syntax)
	switch r.format {
	case YAML, JSON:
		r.readNative(root)
	case Emulator:
		r.readEmulator(root)
	case ARM:
		if err := r.readARM(root); err != nil {
			return err
		}
	case Definitions:
		r.readDefinitions(root)
	default:
		if root.Get("parameters") != nil {
			r.fail(root.At, "this looks like the parameters of an ARM template: read the template, and give this as its parameters file")
		} else {
			r.fail(root.At, `this is no topology: expected "version: 1", an emulator's "UserConfig", an ARM template's "resources" or RabbitMQ's "exchanges"`)
		}
		return nil
	}

	refuse := func(isSet bool, option string, formats ...Format) {
		if isSet && !slices.Contains(formats, r.format) {
			r.fail(&tree.Location{File: root.At.File}, "a file of the format %q has no %s: leave that option out", r.format, option)
		}
	}
	refuse(r.options.ParametersFile != "" || len(r.options.Parameters) > 0, "parameters", ARM)
	refuse(r.options.Namespace != "", "namespace to choose", ARM, Emulator)
	refuse(r.options.VHost != "", "virtual host to choose", Definitions)
	return nil
}
