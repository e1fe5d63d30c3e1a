package dlqcmd

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

type editFlags struct {
	file, bodyFile   string
	body             *string
	fields           wire.Message
	properties       command.Properties
	unset            []string
	editBody, dryRun bool
}

// changeFlags are those with which no editor is opened.
var changeFlags = []string{
	"file", "body", "body-file", "property", "typed-property", "unset",
	"set-subject", "set-id", "set-session", "set-correlation-id", "set-content-type", "set-partition-key",
}

func editCommand(env *command.Env) *cobra.Command {
	var f editFlags
	cmd := &cobra.Command{
		Use:        "edit ENTITY",
		SuggestFor: []string{"resubmit"},
		Short:      "Change a dead letter, and send it back",
		Long: `Change one dead letter, and send the result to the one entity that it died in.
The original is removed only after the broker has confirmed that. The changes come from the flags or a file, or else from
$VISUAL or $EDITOR, which gets the message as JSON. Leave that unchanged to send nothing.`,
		Example: `  relbus dlq edit jobs --id job-17
  relbus dlq edit jobs --id job-17 --edit-body
  relbus dlq edit jobs --id job-17 --body '{"size": 3}' -P tries=0 --unset debug
  relbus dlq show jobs --id job-17 --json | jq '.subject = "small"' > fixed.json && relbus dlq edit jobs --id job-17 --file fixed.json`,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "file", "f", "", "take the whole message from this `FILE` of JSON, or - for stdin")
	command.AddOptionalString(cmd, &f.body, "body", "set the body to this `TEXT`")
	flags.StringVar(&f.bodyFile, "body-file", "", "set the body to the bytes of this `FILE`, or - for stdin")
	flags.BoolVar(&f.editBody, "edit-body", false, "open just the body in the editor")
	f.properties.AddFlags(cmd)
	flags.StringArrayVar(&f.unset, "unset", nil, "remove the property with this `NAME`; may be repeated")
	command.AddOptionalString(cmd, &f.fields.Subject, "set-subject", "set the subject to this `VALUE`")
	command.AddOptionalString(cmd, &f.fields.MessageID, "set-id", "set the message's `ID`")
	command.AddOptionalString(cmd, &f.fields.SessionID, "set-session", "set the session's `ID`")
	command.AddOptionalString(cmd, &f.fields.CorrelationID, "set-correlation-id", "set the correlation `ID`")
	command.AddOptionalString(cmd, &f.fields.ContentType, "set-content-type", "set the body's media `TYPE`")
	command.AddOptionalString(cmd, &f.fields.PartitionKey, "set-partition-key", "set the `KEY` that picks a partition")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the edited message, and change nothing")
	flags.BoolVar(&env.JSON, "json", false, "print the edited message as a line of JSON")
	cmd.MarkFlagsMutuallyExclusive("file", "body", "body-file", "edit-body")
	return withSelection(env, cmd, 0, func(ctx context.Context, _ []string, dead *deadLetters) error {
		opensEditor := f.editBody || !slices.ContainsFunc(changeFlags, flags.Changed)
		switch {
		case dead.IsPattern:
			return ops.Invalidf("an edit is of one entity's dead letter: 'relbus dlq show' takes a pattern, and says which entity has it")
		case opensEditor && env.Editor() == "":
			return ops.Invalidf("no editor is named: set EDITOR, or give the changes with --body, --property or --file")
		case flags.Changed("file") && f.file == "", flags.Changed("body-file") && f.bodyFile == "":
			return ops.Invalidf("the name of the file is empty")
		}
		edit, err := f.edit(ctx, env)
		if err != nil {
			return err
		}
		return dead.Each(dead.bar.Set, func(q *dlq.Queue) error {
			letter, err := q.One(ctx, dead.selected)
			if dead.bar.Clear(); err != nil {
				return err
			}
			submit := func(edit dlq.Edit) error { return resubmit(ctx, dead, q, letter, edit, f.dryRun) }
			switch {
			case f.editBody:
				return editBody(ctx, env, letter, edit, submit)
			case opensEditor:
				return editMessage(ctx, env, letter, submit)
			}
			return submit(edit)
		})
	})
}

// edit gives the changes that the flags and their files make.
func (f *editFlags) edit(ctx context.Context, env *command.Env) (e dlq.Edit, err error) {
	e = dlq.Edit{Fields: f.fields, Unset: f.unset}
	if e.Fields.ApplicationProperties, err = f.properties.Parse(); err != nil {
		return e, err
	}
	switch {
	case f.body != nil:
		e.Body = append([]byte{}, *f.body...)
	case f.bodyFile != "":
		e.Body, err = readInput(ctx, env, f.bodyFile, wire.MaxBodySize)
	case f.file != "":
		var document []byte
		if document, err = readInput(ctx, env, f.file, jsonl.MaxLine); err == nil {
			if e.Message, err = view.ParseDocument(document); err != nil {
				err = fmt.Errorf("%s: %w", f.file, err)
			}
		}
	}
	return e, err
}

// readInput reads a file, or stdin for "-". It refuses an empty one, which is more often a failed command than an empty body.
func readInput(ctx context.Context, env *command.Env, path string, limit int) ([]byte, error) {
	r, release, err := env.OpenInput(ctx, path)
	if err != nil {
		return nil, err
	}
	defer release()
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > limit:
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, limit>>20)
	case len(data) == 0:
		return nil, fmt.Errorf("%s is empty, so nothing was changed; for an empty body pass --body ''", path)
	}
	return data, nil
}

func resubmit(ctx context.Context, dead *deadLetters, q *dlq.Queue, letter *view.Message, edit dlq.Edit, isDryRun bool) error {
	env := dead.env
	if isDryRun {
		edited, err := edit.Preview(letter)
		if err != nil {
			return err
		}
		defer env.Notef("Dry run: nothing was changed.\n")
		return env.PrintMessage(edited)
	}
	sent, err := q.Resubmit(ctx, letter, edit)
	if dead.bar.Clear(); err != nil {
		return err
	}
	if env.JSON {
		return env.PrintMessage(sent)
	}
	env.Printf("Resubmitted dead letter %d to %s as message %d.\n", letter.SequenceNumber, q.Ref, sent.SequenceNumber)
	return nil
}
