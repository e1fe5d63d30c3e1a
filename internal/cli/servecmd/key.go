package servecmd

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

// Key returns the key command with its subcommands.
func Key(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Make the gateway's keys, and print their connection strings",
		Long:  "Work on the file that 'relbus serve --keys' reads when it starts. These commands need no broker.",
		Example: `  relbus key create billing --rights send,listen --entity orders --keys keys.yaml --endpoint bus.example.com
  relbus key rotate billing --keys keys.yaml --endpoint bus.example.com`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(createCommand(env), showCommand(env), rotateCommand(env))
	return cmd
}

func createCommand(env *command.Env) *cobra.Command {
	var rightNames, entities []string
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Add a key to a file, which is made if need be",
		Example: `  relbus key create billing --rights send,listen --entity orders --keys keys.yaml`,
	}
	cmd.Flags().StringSliceVar(&rightNames, "rights", nil, "the `RIGHTS`: send, listen, or manage, which includes both")
	cmd.Flags().StringArrayVar(&entities, "entity", nil, "only for this `PATH`: QUEUE, TOPIC or TOPIC/Subscriptions/NAME; may be repeated (default all)")
	_ = cmd.MarkFlagRequired("rights") // The flag exists.
	return printingKey(env, cmd, func(path, name string) (auth.Key, error) {
		rights, err := auth.ParseRights(rightNames)
		if err != nil {
			return auth.Key{}, ops.Invalidf("--rights: %w", err)
		}
		key := auth.NewKey(name, rights, entities...)
		return key, editKeys(path, func(file *auth.File) error {
			if _, err := find(*file, name); err == nil {
				return ops.Invalidf("%s has a key %q already: choose another name, or use 'relbus key rotate'", path, name)
			}
			file.Keys = append(file.Keys, key)
			return nil
		})
	})
}

func showCommand(env *command.Env) *cobra.Command {
	return printingKey(env, &cobra.Command{
		Use:     "show NAME",
		Short:   "Print a key's connection string",
		Example: `  relbus key show billing --keys keys.yaml --endpoint bus.example.com`,
	}, func(path, name string) (auth.Key, error) {
		file, _, err := readKeys(path)
		if err != nil {
			return auth.Key{}, err
		}
		key, err := find(file, name)
		return *key, err
	})
}

func rotateCommand(env *command.Env) *cobra.Command {
	return printingKey(env, &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give a key a new primary secret, and keep the old one as its secondary",
		Long: `Give a key a new primary secret. The old primary becomes the secondary, so its clients go on working,
and the old secondary is dropped. Restart the gateways, move the clients, and rotate again when the old one is to end.`,
		Example: `  relbus key rotate billing --keys keys.yaml --endpoint bus.example.com`,
	}, func(path, name string) (rotated auth.Key, err error) {
		err = editKeys(path, func(file *auth.File) error {
			key, err := find(*file, name)
			*key = key.Rotated()
			rotated = *key
			return err
		})
		return rotated, err
	})
}

// find returns a spare key with its error.
func find(file auth.File, name string) (*auth.Key, error) {
	i := slices.IndexFunc(file.Keys, func(k auth.Key) bool { return strings.EqualFold(k.Name, name) })
	if i < 0 {
		return &auth.Key{}, ops.NotFoundf("the file has no key %q: 'relbus key create' makes one", name)
	}
	return &file.Keys[i], nil
}

var hostAndPort = regexp.MustCompile(`^([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?$`)

// printingKey makes cmd print the connection string of the key that run returns, and nothing else, for a script to take.
func printingKey(env *command.Env, cmd *cobra.Command, run func(path, name string) (auth.Key, error)) *cobra.Command {
	var (
		path, endpoint string
		plaintext      bool
	)
	flags := cmd.Flags()
	flags.StringVar(&path, "keys", "", "the key `FILE`")
	flags.StringVar(&endpoint, "endpoint", "", "the `HOST[:PORT]` at which clients reach the gateway (default localhost:5672, with --plaintext)")
	flags.BoolVar(&plaintext, "plaintext", false, "print a connection string for AMQP without TLS")
	env.AddJSONFlag(cmd)
	_ = cmd.MarkFlagRequired("keys") // The flag exists.
	cmd.Args = command.Arguments(1, 1)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if endpoint == "" { // As 'relbus serve' listens by default.
			endpoint, plaintext = "localhost:5672", true
		}
		if !hostAndPort.MatchString(endpoint) {
			return ops.Invalidf("--endpoint is not HOST or HOST:PORT: write it as in bus.example.com, with no scheme or path")
		}
		key, err := run(path, args[0])
		if err != nil {
			return err
		}
		shown := view.Key{Name: key.Name, Rights: key.Rights.Names(), Entities: key.Entities, ConnectionString: key.ConnectionString(endpoint, plaintext)}
		if env.JSON {
			return env.Stdout.PrintJSON(shown)
		}
		env.Printf("%s\n", shown.ConnectionString)
		return nil
	}
	return cmd
}
