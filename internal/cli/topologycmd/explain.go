package topologycmd

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/explain"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

type explainFlags struct {
	fileFlags
	message    wire.Message
	properties command.Properties
}

// Explain returns the command that shows where a message would go.
func Explain(env *command.Env) *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain QUEUE|TOPIC [FILE]",
		Short: "Show which subscriptions a message would reach, and why",
		Long: "Follow a message through the rules and forwarding of a FILE, with no broker, or else of the broker.\n" +
			"Nothing is sent.\n\n" + topologyFileHelp,
		Example: `  relbus explain orders --subject high
  relbus explain orders bus.yaml -p region=eu -P total=250 -P rush=true`,
		Args: command.Arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return runExplain(cmd.Context(), env, args[0], args[1:], &f)
		},
	}
	f.addFlags(cmd)
	f.properties.AddFlags(cmd)
	m := &f.message
	command.AddOptionalString(cmd, &m.Subject, "subject", "the `VALUE` that filtered subscriptions select by")
	command.AddOptionalString(cmd, &m.MessageID, "id", "the message's `ID`")
	command.AddOptionalString(cmd, &m.SessionID, "session", "the session's `ID`")
	command.AddOptionalString(cmd, &m.CorrelationID, "correlation-id", "the correlation `ID`")
	command.AddOptionalString(cmd, &m.ContentType, "content-type", "the body's media `TYPE`")
	command.AddOptionalString(cmd, &m.PartitionKey, "partition-key", "the `KEY` that picks a partition")
	command.AddOptionalString(cmd, &m.To, "to", "the message's To `ADDRESS`")
	command.AddOptionalString(cmd, &m.ReplyTo, "reply-to", "the `ADDRESS` for replies")
	command.AddOptionalString(cmd, &m.ReplyToSessionID, "reply-to-session", "the session `ID` for replies")
	env.AddJSONFlag(cmd)
	return cmd
}

func (f *explainFlags) encode() (_ *broker.Message, err error) {
	if f.message.ApplicationProperties, err = f.properties.Parse(); err != nil {
		return nil, err
	}
	return migrate.Sample(&f.message)
}

func runExplain(ctx context.Context, env *command.Env, target string, file []string, f *explainFlags) error {
	m, err := f.encode()
	if err != nil {
		return err
	}
	entities, err := readTopology(ctx, env, &f.fileFlags, file)
	if err != nil {
		return err
	}
	result, err := migrate.Explain(ctx, env.Conn(), entities, target, m)
	if err != nil {
		return err
	}
	if env.JSON {
		return env.Stdout.PrintJSON(result)
	}
	t := terminal.NewTable("ENTITY", "OUTCOME", "WHY")
	addVerdicts(env, t, result.Verdicts, "")
	t.Print(env.Stdout)
	env.Printf("\nThe message reaches %s.\n", terminal.Count(len(result.Reached), "entity"))
	return nil
}

func addVerdicts(env *command.Env, t *terminal.Table, verdicts []view.Verdict, indent string) {
	for _, v := range verdicts {
		colour := terminal.Yellow
		switch v.Outcome {
		case explain.Delivered, explain.Forwarded:
			colour = terminal.Green
		case explain.Missed:
			colour = terminal.Faint
		}
		why := v.Reason
		if v.Copies > 1 {
			why += "; it gets " + terminal.Count(v.Copies, "message")
		}
		if v.OnReceipt {
			why += " [evaluated on receipt]"
		}
		if v.Kind == mapping.KindTopic {
			why = "the topic: " + why
		}
		t.Add(indent+v.Path, env.Stdout.Paint(colour, v.Outcome), why)
		addVerdicts(env, t, v.Next, strings.Repeat(" ", len([]rune(indent)))+"→ ")
	}
}
