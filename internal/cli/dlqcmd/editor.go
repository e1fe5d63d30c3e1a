package dlqcmd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/view"
)

func editMessage(ctx context.Context, env *command.Env, letter *view.Message, submit func(dlq.Edit) error) error {
	document, err := letter.Document()
	if err != nil {
		return err
	}
	return inEditor(ctx, env, document, ".json", "--file", func(edited []byte) error {
		draft, err := view.ParseDocument(edited)
		if err != nil {
			return err
		}
		return submit(dlq.Edit{Message: draft})
	})
}

func editBody(ctx context.Context, env *command.Env, letter *view.Message, edit dlq.Edit, submit func(dlq.Edit) error) error {
	if !letter.Body.Readable() {
		return ops.Invalidf("the body is not plain text, and an editor would spoil it: pass --body-file")
	}
	body, extension := []byte(*letter.Body), ".txt"
	if json.Valid(body) {
		extension = ".json"
	}
	return inEditor(ctx, env, body, extension, "--body-file", func(edited []byte) error {
		if edit.Body = edited; !bytes.HasSuffix(body, []byte("\n")) {
			edit.Body = withoutLineEnd(edited)
		}
		return submit(edit)
	})
}

// inEditor has the user change a text, and calls use with the result. If that fails, the file stays, for the flag to name.
func inEditor(ctx context.Context, env *command.Env, text []byte, extension, flag string, use func([]byte) error) error {
	file, err := os.CreateTemp("", "relbus-dead-letter-*"+extension)
	if err != nil {
		return err
	}
	path := file.Name()
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err == nil {
		err = env.RunEditor(ctx, path)
	}
	var edited []byte
	if err == nil {
		edited, err = readInput(ctx, env, path, jsonl.MaxLine)
	}
	if err == nil && bytes.Equal(withoutLineEnd(edited), withoutLineEnd(text)) {
		err = errors.New("nothing was changed, so nothing was sent: to send it as it is, use 'relbus dlq redrive'")
	}
	if err == nil {
		if err := use(edited); err != nil {
			env.Notef("Your edit is kept in %s: pass that as %s to try again.\n", path, flag)
			return err
		}
	}
	_ = os.Remove(path) // The editor may have removed it.
	return err
}

// withoutLineEnd undoes what most editors add to a last line.
func withoutLineEnd(text []byte) []byte {
	if line, hasEnd := bytes.CutSuffix(text, []byte("\n")); hasEnd {
		return bytes.TrimSuffix(line, []byte("\r"))
	}
	return text
}
