// Package command has what the commands of relbus share: the [Env] of one run, common flags and argument checks,
// and the errors that set an exit code without a message.
package command
