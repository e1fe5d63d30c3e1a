package command

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/view"
)

// PatternHelp ends the help of a command that takes patterns.
const PatternHelp = `A PATTERN is an entity, in which * stands for any text, "/" included, and ? for one character.
A backslash makes the next character literal. Quote patterns, to keep them from the shell.`

// Arguments checks the number of a command's arguments against its usage line. A most of -1 is no limit.
func Arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return ops.Invalidf("an argument is missing: %s", cmd.UseLine())
		case most >= 0 && len(args) > most:
			return ops.Invalidf("there are too many arguments: %s", cmd.UseLine())
		}
		return nil
	}
}

// AddOptionalString adds a flag that leaves field nil unless it is given, so that "" is a value too.
func AddOptionalString(cmd *cobra.Command, field **string, name, usage string) {
	cmd.Flags().Func(name, usage, func(value string) error { *field = &value; return nil })
}

// Consent holds the flags of a command that destroys something. [Env.Confirm] reads them.
type Consent struct{ Yes, DryRun bool }

// AddFlags gives a command --yes and --dry-run.
func (c *Consent) AddFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.Yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&c.DryRun, "dry-run", false, "show what would be done, and change nothing")
}

// Duration is a flag for a positive length of time, which may be in days.
type Duration time.Duration

// Set parses the flag's value, as [view.ParseDuration] does.
func (d *Duration) Set(text string) error {
	parsed, err := view.ParseDuration(text)
	*d = Duration(parsed)
	return err
}

// String gives the value in Go's notation. Zero is "0", which help does not show as a default.
func (d *Duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

// Type names the kind of value in help.
func (*Duration) Type() string { return "duration" }

// Properties holds the flags that give a message its application properties.
type Properties struct{ texts, typedAs []string }

// AddFlags gives a command --property and --typed-property.
func (p *Properties) AddFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&p.texts, "property", "p", nil, "a text property, as `NAME=VALUE`; may be repeated")
	cmd.Flags().StringArrayVarP(&p.typedAs, "typed-property", "P", nil, "a number, boolean or other property, as `NAME=JSON`; may be repeated")
}

// Parse gives the properties. The result is never nil.
func (p *Properties) Parse() (map[string]any, error) {
	return messages.ParseProperties(p.texts, p.typedAs)
}
