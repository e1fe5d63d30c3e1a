package consolecmd

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/console/access"
	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/internal/ops"
)

func userCommand(env *command.Env) *cobra.Command {
	return &cobra.Command{
		Use:     "user NAME",
		Short:   "Print a user's line for the file of --users",
		Long:    "Read a password from the terminal or stdin, and print the user's name with the password's hash. It needs no broker.",
		Example: "  relbus console user ada >> users.txt",
		Args:    command.Arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			password, err := readPassword(cmd.Context(), env)
			if err != nil {
				return err
			}
			line, err := access.UserLine(args[0], password)
			if err != nil {
				return ops.Invalidf("%w", err)
			}
			env.Printf("%s\n", line)
			return nil
		},
	}
}

func readPassword(ctx context.Context, env *command.Env) (string, error) {
	if file, ok := env.Stdin.(*os.File); ok && terminal.IsTerminal(file) {
		env.Notef("Password: ")
		defer env.Notef("\n")
		return readUnechoed(ctx, file)
	}
	const mostBytes = 1 << 10
	input, release, err := env.OpenInput(ctx, "-")
	if err != nil {
		return "", err
	}
	defer release()
	data, err := io.ReadAll(io.LimitReader(input, mostBytes+1))
	if err != nil {
		return "", err
	}
	text, err := textfile.Decode(data, mostBytes)
	if text = strings.TrimSuffix(text, "\n"); err != nil || strings.Contains(text, "\n") {
		return "", ops.Invalidf("stdin must hold the password alone, on one line")
	}
	return text, nil
}

// readUnechoed puts the terminal in raw mode, where Ctrl-C ends the read and so cannot leave the echo off.
func readUnechoed(ctx context.Context, file *os.File) (string, error) {
	before, err := term.MakeRaw(int(file.Fd()))
	if err != nil {
		return "", err
	}
	defer term.Restore(int(file.Fd()), before) //nolint:errcheck // There is nothing else to try.
	lines := make(chan string, 1)
	go func() { // A read of stdin cannot be cancelled; it ends with the process.
		line, _ := term.NewTerminal(struct {
			io.Reader
			io.Writer
		}{file, io.Discard}, "").ReadPassword("") // No password is refused as too short.
		lines <- line
	}()
	select {
	case line := <-lines:
		return line, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
