package topologycmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

const topologyFileHelp = `A FILE is relbus's own YAML or JSON, the Service Bus emulator's Config.json, an ARM template
or RabbitMQ's definitions.json. Its format is detected.`

// fileFlags supply what a topology file leaves open.
type fileFlags struct {
	options    topology.Options
	parameters []string
}

func (f *fileFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.options.ParametersFile, "parameters", "", "an ARM template's parameters `FILE`")
	flags.StringArrayVar(&f.parameters, "parameter", nil, "an ARM parameter, as `NAME=VALUE`; may be repeated")
	flags.StringVar(&f.options.Namespace, "namespace", "", "the `NAME` of the namespace to read from an ARM template or emulator file")
	flags.StringVar(&f.options.VHost, "vhost", "", "the `NAME` of the virtual host to read from a definitions file")
}

// loadOptions gives the options with each --parameter added.
func (f *fileFlags) loadOptions() (*topology.Options, error) {
	options := f.options
	for _, parameter := range f.parameters {
		name, value, ok := strings.Cut(parameter, "=")
		if !ok || name == "" {
			return nil, ops.Invalidf("a --parameter is not NAME=VALUE") // The value may be a secret.
		}
		if options.Parameters == nil {
			options.Parameters = map[string]string{}
		}
		options.Parameters[name] = value
	}
	return &options, nil
}

// readTopology reads the file in args. It returns nil if there is none.
func readTopology(env *command.Env, f *fileFlags, args []string) (mapping.Topology, error) {
	if len(args) == 0 {
		if o := f.options; len(f.parameters) > 0 || o.ParametersFile+o.Namespace+o.VHost != "" {
			return nil, ops.Invalidf("--parameters, --parameter, --namespace and --vhost say how to read a FILE, and none is given; a broker's virtual host is in its URL")
		}
		return nil, nil
	}
	options, err := f.loadOptions()
	if err != nil {
		return nil, err
	}
	file, err := topology.Load(args[0], options)
	if err != nil {
		if _, ok := errors.AsType[*topology.Error](err); ok {
			err = fmt.Errorf("%s cannot be used:\n%w", args[0], err)
		}
		return nil, err
	}
	if len(file.Warnings) > 0 {
		env.Notef("%s has %s: see 'relbus check'.\n", args[0], terminal.Count(len(file.Warnings), "warning"))
	}
	return append(mapping.Topology{}, file.Topology...), nil
}

// addFormatFlag adds --format, which takes one of choices. The first is the default.
func addFormatFlag(cmd *cobra.Command, format *string, choices ...string) {
	*format = choices[0]
	usage := string(terminal.Sprintf("the `FORMAT`, one of %s (default %s)", choices, choices[0]))
	cmd.Flags().Func("format", usage, func(value string) error {
		if *format = value; !slices.Contains(choices, value) {
			return ops.Invalidf("choose one of %s", choices)
		}
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}
