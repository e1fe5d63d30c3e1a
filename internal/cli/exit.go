package cli

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
)

const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitFindings    = 3
	exitNotFound    = 4
	exitNoBroker    = 5
	exitInterrupted = 130
	exitClosedPipe  = 141
)

const exitCodeHelp = `Exit codes:
    0  done
    1  failed, or not confirmed
    2  wrong arguments or flags
    3  the command ran, and found problems
    4  no such entity or message
    5  the broker is out of reach, or refuses the user
  130  interrupted
  141  the reader of the output went away`

// passwords finds those of connection strings that were given in the wrong place.
var passwords = regexp.MustCompile(`(?i)(amqps?://[^:/@\s]*:)\S*(@)|(SharedAccessKey=)[^;\s]*`)

// report prints err, and returns its exit code.
func report(ctx context.Context, env *command.Env, cmd *cobra.Command, err error) int {
	switch {
	case err == nil:
		return exitOK
	case ctx.Err() != nil:
		env.Notef("relbus: interrupted\n")
		return exitInterrupted
	case errors.Is(env.Stdout.Err(), syscall.EPIPE):
		return exitClosedPipe
	case errors.Is(err, command.ErrFindings):
		return exitFindings
	case errors.Is(err, command.ErrNoBroker):
		return exitNoBroker
	}
	text := passwords.ReplaceAllString(strings.TrimSpace(err.Error()), "$1$3***$2")
	env.Notef("%s %s\n", env.Stderr.Paint(terminal.Red, "relbus:"), terminal.CleanLines(text))
	code := exitCode(err)
	if code == exitUsage {
		env.Notef("See '%s --help'.\n", cmd.CommandPath())
	} else if errors.Is(err, context.DeadlineExceeded) {
		env.Notef("The wait was limited by --timeout %s.\n", env.Conn().Timeout)
	}
	return code
}

func exitCode(err error) int {
	switch ops.FailureOf(err) {
	case ops.Invalid:
		return exitUsage
	case ops.Blocked:
		return exitFindings
	case ops.NotFound:
		return exitNotFound
	case ops.Unreachable:
		return exitNoBroker
	default:
		return exitFailed
	}
}
