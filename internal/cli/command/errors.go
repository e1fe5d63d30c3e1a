package command

import (
	"errors"
)

// A command returns one of these after it has printed what is wrong. They set the exit code, and are not printed.
var (
	// ErrFindings means that the command ran, and found problems.
	ErrFindings = errors.New("problems were found")
	// ErrNoBroker means that the broker is out of reach, or refuses the user.
	ErrNoBroker = errors.New("there is no connection to the broker")
)
