package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// Editor is the command line of the user's editor, or "".
func (env *Env) Editor() string {
	return cmp.Or(strings.TrimSpace(env.Getenv("VISUAL")), strings.TrimSpace(env.Getenv("EDITOR")))
}

// RunEditor lets the user edit a file with the [Env.Editor], which must not be "".
func (env *Env) RunEditor(ctx context.Context, path string) error {
	editor := env.Editor()
	args := []string{"sh", "-c", editor + ` "$@"`, "sh", path} // It may have arguments and quotes, as for git.
	if runtime.GOOS == "windows" {
		args = append(strings.Fields(editor), path)
		if _, err := exec.LookPath(editor); err == nil { // A path with spaces.
			args = []string{editor, path}
		}
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...) //nolint:gosec // The user names the editor.
	if stdin, isFile := env.Stdin.(*os.File); isFile {
		cmd.Stdin = stdin
	}
	cmd.Stdout, cmd.Stderr = env.Stderr.Raw(), env.Stderr.Raw() // Stdout may be a pipe, and is for results.
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the editor %q failed: %w", editor, err)
	}
	return nil
}
