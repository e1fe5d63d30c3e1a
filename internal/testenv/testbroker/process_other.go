//go:build !unix

package testbroker

import (
	"errors"
	"os/exec"
)

func isolate(*exec.Cmd) error { return errors.ErrUnsupported }

func lockFile(string) (unlock func(), err error) { return nil, errors.ErrUnsupported }
