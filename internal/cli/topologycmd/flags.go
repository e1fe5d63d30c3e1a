package topologycmd

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
	_ "github.com/relbus/relbus/topology/terraform" // So that .tf files can be read.
)

const topologyFileHelp = `A FILE is relbus's own YAML or JSON, the Service Bus emulator's Config.json, an ARM template,
a .bicep or .bicepparam file, a Terraform folder or .tf file, what "terraform show -json" prints
of a state or plan, or RabbitMQ's definitions.json. Its format is detected.

In a FILE's place, a connection string reads a live Service Bus namespace. Write env:NAME to take it
from that variable, and so keep the key out of process lists.`

// fileFlags supply what a topology file leaves open.
type fileFlags struct {
	options    topology.Options
	parameters []string
	remote     command.Remote
}

var inputFormats = []string{
	string(topology.YAML), string(topology.JSON), string(topology.Emulator), string(topology.ARM), string(topology.Bicep),
	string(topology.Terraform), string(topology.TerraformState), string(topology.TerraformPlan), string(topology.Definitions),
}

func (f *fileFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	addParameter := func(parameter string) error { f.parameters = append(f.parameters, parameter); return nil }
	flags.StringVar(&f.options.ParametersFile, "parameters", "", "a template's parameters `FILE`, as JSON or .bicepparam")
	flags.Func("parameter", "a template's parameter, as `NAME=VALUE`; may be repeated", addParameter)
	flags.StringArrayVar(&f.options.VarFiles, "var-file", nil, "a `FILE` of Terraform's variables; may be repeated")
	flags.Func("var", "a Terraform variable, as `NAME=VALUE`; may be repeated", addParameter)
	flags.StringVar(&f.options.Namespace, "namespace", "", "the `NAME` of the namespace to read, if the file has several")
	flags.BoolVar(&f.options.NoRestore, "no-restore", false, "keep the Bicep compiler from downloading modules")
	flags.StringVar(&f.options.VHost, "vhost", "", "the `NAME` of the virtual host to read from a definitions file")
	addChoiceFlag(cmd, "tier", "the `TIER` of a namespace that the file uses and does not define: Basic, Standard or Premium",
		&f.options.Tier, "Basic", "Standard", "Premium")
	addChoiceFlag(cmd, "input-format", "the file's `FORMAT`, where its name does not say, such as bicep or terraform",
		(*string)(&f.options.Format), inputFormats...)
	f.remote.AddFlags(cmd)
}

// isAnySet reports whether a flag is given that only a file has a use for.
func (f *fileFlags) isAnySet() bool {
	return len(f.parameters) > 0 || !reflect.ValueOf(f.options).IsZero()
}

// loadOptions gives the options with each --parameter added.
func (f *fileFlags) loadOptions() (*topology.Options, error) {
	options := f.options
	for _, parameter := range f.parameters {
		name, value, ok := strings.Cut(parameter, "=")
		if !ok || name == "" {
			return nil, ops.Invalidf("a --parameter or --var is not NAME=VALUE") // The value may be a secret.
		}
		if options.Parameters == nil {
			options.Parameters = map[string]string{}
		}
		options.Parameters[name] = value
	}
	return &options, nil
}

// readTopology reads the file or the live namespace in args. It returns nil if there is none.
func readTopology(ctx context.Context, env *command.Env, f *fileFlags, args []string) (mapping.Topology, error) {
	if namespace, err := readNamespace(ctx, env, f, args); err != nil {
		return nil, err
	} else if namespace != nil {
		noteWarnings(env, namespace.Name, namespace.Warnings)
		return namespace.Whole()
	}
	if len(args) == 0 {
		if f.isAnySet() {
			return nil, ops.Invalidf("--parameters, --var, --namespace, --vhost and the like say how to read a FILE, and none is given; a broker's virtual host is in its URL")
		}
		return nil, nil
	}
	options, err := f.loadOptions()
	if err != nil {
		return nil, err
	}
	file, err := topology.LoadContext(ctx, args[0], options)
	if err != nil {
		if _, ok := errors.AsType[*topology.Error](err); ok {
			err = fmt.Errorf("%s cannot be used:\n%w", args[0], err)
		}
		return nil, err
	}
	noteWarnings(env, args[0], file.Warnings)
	return append(mapping.Topology{}, file.Topology...), nil
}

func noteWarnings(env *command.Env, name string, warnings []topology.Problem) {
	if len(warnings) > 0 {
		env.Notef("%s has %s: see 'relbus check'.\n", name, terminal.Count(len(warnings), "warning"))
	}
}

// addFormatFlag adds --format, which takes one of choices. The first is the default.
func addFormatFlag(cmd *cobra.Command, format *string, choices ...string) {
	*format = choices[0]
	usage := string(terminal.Sprintf("the `FORMAT`, one of %s (default %s)", choices, choices[0]))
	addChoiceFlag(cmd, "format", usage, format, choices...)
}

func addChoiceFlag(cmd *cobra.Command, name, usage string, chosen *string, choices ...string) {
	cmd.Flags().Func(name, usage, func(value string) error {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) })
		if i < 0 {
			return ops.Invalidf("choose one of %s", choices)
		}
		*chosen = choices[i]
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}
