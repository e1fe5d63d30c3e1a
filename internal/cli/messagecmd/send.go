package messagecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

type sendFlags struct {
	file       string
	lines      bool
	properties command.Properties
	ttl, delay command.Duration
	// template has the fields that the flags set on every message.
	template wire.Message
}

// overrides gives what the flags set on every message.
func (f *sendFlags) overrides() (o messages.Overrides, err error) {
	o = messages.Overrides{Fields: f.template, TimeToLive: time.Duration(f.ttl), Delay: time.Duration(f.delay)}
	o.Fields.ApplicationProperties, err = f.properties.Parse()
	return o, err
}

// format says how the file or stdin is cut into messages.
func (f *sendFlags) format(isJSON bool) messages.Format {
	switch {
	case isJSON:
		return messages.JSONLines
	case f.lines:
		return messages.Lines
	case f.file != "":
		return messages.Whole
	}
	return messages.Detect
}

// Send returns the command that sends messages.
func Send(env *command.Env) *cobra.Command {
	var f sendFlags
	cmd := &cobra.Command{
		Use:   "send QUEUE|TOPIC [BODY]",
		Short: "Send messages",
		Long: `Send one message, whose body is BODY, a file or stdin; or many, with --lines or --json.
What 'receive --json' and 'peek --json' print is recognized on stdin without --json.
A flag overrides the same field of a JSON line. Success means that the broker has confirmed every message.`,
		Example: `  relbus send orders '{"id": 7}' --subject order.created -p region=eu -P total=250
  relbus send scans --file page.pdf --content-type application/pdf
  seq 1000 | relbus send jobs --lines
  echo '{"subject": "high", "body": "hello"}' | relbus send orders --json`,
		Args:              command.Arguments(1, 2),
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := runSend(cmd.Context(), env, args[0], args[1:], &f)
			if errors.Is(err, view.ErrOtherFormat) {
				return fmt.Errorf("%w: see 'relbus dlq import'", err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "file", "f", "", "read this `FILE` instead of stdin")
	flags.BoolVar(&f.lines, "lines", false, "send each line that is not blank as a message")
	flags.BoolVar(&env.JSON, "json", false, "read JSON Lines, one message to a line")
	f.properties.AddFlags(cmd)
	flags.Var(&f.ttl, "ttl", "time to live")
	flags.Var(&f.delay, "delay", "hold the message back for so long")
	command.AddOptionalString(cmd, &f.template.Subject, "subject", "the `VALUE` that filtered subscriptions select by")
	command.AddOptionalString(cmd, &f.template.MessageID, "id", "the message's `ID` (default a new UUID)")
	command.AddOptionalString(cmd, &f.template.SessionID, "session", "the session's `ID`")
	command.AddOptionalString(cmd, &f.template.CorrelationID, "correlation-id", "the correlation `ID`")
	command.AddOptionalString(cmd, &f.template.ContentType, "content-type", "the body's media `TYPE`")
	command.AddOptionalString(cmd, &f.template.PartitionKey, "partition-key", "the `KEY` that picks a partition")
	cmd.MarkFlagsMutuallyExclusive("lines", "json")
	return cmd
}

func runSend(ctx context.Context, env *command.Env, path string, body []string, f *sendFlags) error {
	if len(body) > 0 && (f.file != "" || f.lines || env.JSON) {
		return ops.Invalidf("BODY cannot be combined with --file, --lines or --json, which read a file or stdin")
	}
	overrides, err := f.overrides()
	if err != nil {
		return err
	}
	target, err := messages.Target(ctx, env.Conn(), path)
	if err != nil {
		return err
	}
	var input messages.Input
	if len(body) > 0 {
		input = messages.FromBody([]byte(body[0]), overrides)
	} else {
		r, release, err := env.OpenInput(ctx, cmp.Or(f.file, "-"))
		if err != nil {
			return err
		}
		defer release()
		if input, err = messages.FromReader(r, f.format(env.JSON), overrides); err != nil {
			return err
		}
	}
	bar := terminal.NewProgress(env.Stderr, "Sending")
	sent, err := messages.Send(ctx, env.Conn(), target, input, bar.Set)
	bar.Clear()
	if err == nil || sent > 0 {
		env.Printf("Sent %s to %s.\n", terminal.Count(sent, "message"), target)
	}
	return err
}
