package messagecmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
)

// readFlags are what receive and peek share.
type readFlags struct {
	count  int
	raw    bool
	source messages.Source
}

func addReadFlags(env *command.Env, cmd *cobra.Command, f *readFlags, defaultCount int) {
	flags := cmd.Flags()
	flags.IntVarP(&f.count, "count", "n", defaultCount, "how many messages at most")
	flags.BoolVar(&env.JSON, "json", false, "print JSON Lines, which send can read")
	flags.BoolVar(&f.raw, "raw", false, "write just the bodies, byte for byte; with a newline after each unless --count is 1")
	flags.BoolVar(&f.source.DeadLetter, "dead-letter", false, "read the dead-letter queue")
	command.AddOptionalString(cmd, &f.source.Session, "session", "read the session with this `ID`")
	flags.BoolVar(&f.source.NextSession, "next-session", false, "read any one free session that has messages")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
	cmd.MarkFlagsMutuallyExclusive("dead-letter", "session", "next-session")
}

// openReader checks the flags, and opens the part of the entity that they select.
func openReader(ctx context.Context, env *command.Env, path string, f readFlags) (*messages.Reader, error) {
	switch {
	case f.count < 1:
		return nil, ops.Invalidf("--count must be at least 1")
	case f.raw && env.Stdout.IsTerminal():
		return nil, ops.Invalidf("--raw would let a body steer the terminal: send the output to a file or pipe")
	}
	reader, err := messages.Open(ctx, env.Conn(), path, f.source)
	if errors.Is(err, messages.ErrHasSessions) {
		err = fmt.Errorf("%w: pass --session ID or --next-session", err)
	}
	return reader, err
}

func printMessages(env *command.Env, batch []messages.Message, f readFlags) error {
	for _, m := range batch {
		if !f.raw {
			if err := env.PrintMessage(m.View()); err != nil {
				return err
			}
			continue
		}
		body := m.Body()
		if f.count != 1 {
			body = append(body[:len(body):len(body)], '\n')
		}
		if _, err := env.Stdout.Write(body); err != nil {
			return err
		}
	}
	return nil
}
