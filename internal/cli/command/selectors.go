package command

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
)

// AddSelectorFlags gives a command the flags that select messages of any kind.
func AddSelectorFlags(cmd *cobra.Command, c *selector.Criteria, defaultLimit int) {
	flags := cmd.Flags()
	flags.StringArrayVar(&c.MessageIDs, "id", nil, "only those with this message `ID`; may be repeated")
	flags.Int64SliceVar(&c.Sequences, "sequence", nil, "only those with these sequence `NUMBERS`")
	flags.StringArrayVar(&c.SessionIDs, "session", nil, "only those of the session with this `ID`; may be repeated")
	flags.Func("text", "only those with this `TEXT` in their body, fields or properties, in any case", setOnce(&c.Text))
	flags.Func("where", "only those that this SQL `FILTER` selects, such as \"total > 100 AND sys.Label = 'order'\"", setOnce(&c.Where))
	flags.Var((*Duration)(&c.OlderThan), "older-than", "only those that arrived or died longer ago, such as 90m or 7d")
	flags.Var((*Duration)(&c.NewerThan), "newer-than", "only those that arrived or died more recently")
	flags.IntVarP(&c.Limit, "count", "n", defaultLimit, "how many at most; 0 is all")
}

// AddReasonFlag gives a command the flag that selects dead letters by their reason.
func AddReasonFlag(cmd *cobra.Command, c *selector.Criteria) {
	cmd.Flags().StringArrayVar(&c.Reasons, "reason", nil, "only those with this `REASON`; may be repeated")
}

// AddDueFlags gives a command the flags that select scheduled messages by their time.
func AddDueFlags(cmd *cobra.Command, c *selector.Criteria) {
	cmd.Flags().Func("due-before", "only those due before this `TIME`: 2030-01-31T09:00:00Z, or from now, such as 2h", setTime(&c.DueBefore))
	cmd.Flags().Func("due-after", "only those due after this `TIME`", setTime(&c.DueAfter))
}

// setOnce refuses what would select more than was meant: an empty value, as from an unset variable, and one that replaces another.
func setOnce(field *string) func(string) error {
	return func(value string) error {
		switch {
		case value == "":
			return errors.New("it is empty: leave it out to select all")
		case *field != "":
			return errors.New("it can be given only once")
		}
		*field = value
		return nil
	}
}

func setTime(field *time.Time) func(string) error {
	return func(value string) (err error) {
		if ahead, err := view.ParseDuration(value); err == nil {
			*field = time.Now().Add(ahead)
			return nil
		}
		if *field, err = time.Parse(time.RFC3339, value); err != nil || field.IsZero() {
			return fmt.Errorf("%.40q is neither a time such as 2030-01-31T09:00:00Z nor a length of time such as 2h or 7d", value)
		}
		return nil
	}
}
