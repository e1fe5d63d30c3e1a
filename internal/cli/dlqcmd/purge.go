package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/mapping"
)

func purgeCommand(env *command.Env) *cobra.Command {
	var c command.Consent
	cmd := &cobra.Command{
		Use:   "purge ENTITY|PATTERN",
		Short: "Delete dead letters for good",
		Long:  "Show the selected dead letters, ask, and delete them. Those that die while it asks are kept." + patternHelp,
		Example: `  relbus dlq purge orders/billing --older-than 30d
  relbus dlq purge 'orders/*' --where "region = 'test'"
  relbus dlq export jobs jobs.jsonl && relbus dlq purge jobs`,
	}
	c.AddFlags(cmd)
	return withSelection(env, cmd, 0, func(ctx context.Context, _ []string, dead *deadLetters) (err error) {
		var shown map[mapping.Ref]int
		if !c.Yes || c.DryRun {
			if shown, err = dead.confirm(ctx, c); shown == nil {
				return err
			}
		}
		total, err := dead.each("Purging", func(q *dlq.Queue) (int, error) {
			s := dead.selected
			if shown != nil {
				if s = s.WithLimit(shown[q.Ref]); s.Limit == 0 {
					return 0, nil
				}
			}
			purged, err := q.Purge(ctx, s)
			dead.report(purged, err, "Purged %s of %s.\n", terminal.Count(purged, "dead letter"), q.Ref)
			return purged, err
		})
		return dead.sum(ctx, total, err)
	})
}
