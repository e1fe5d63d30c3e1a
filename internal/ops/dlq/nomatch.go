package dlq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/internal/view"
)

// IsNarrowed reports whether a selection could pick nothing of a queue that has dead letters.
func IsNarrowed(s *deadletter.Selection) bool {
	return s.Reasons != nil || s.MessageIDs != nil || s.Match != nil || !s.DiedBefore.IsZero() || !s.DiedAfter.IsZero()
}

// Describe puts all of a queue's dead letters into words, for somebody whose selection has picked none of them.
func Describe(groups []view.DeadLetterGroup, s *deadletter.Selection) string {
	const mostListed = 5
	if len(groups) == 0 {
		return "no dead letters"
	}
	var reasons, listed []string
	for _, group := range groups {
		if reasons = append(reasons, cmp.Or(group.Reason, view.NoReason)); len(listed) < mostListed {
			listed = append(listed, fmt.Sprintf("%d with the reason %.60q", group.Count, reasons[len(reasons)-1]))
		}
	}
	text := strings.Join(listed, ", ")
	if len(groups) > mostListed {
		text += ", and others that 'relbus dlq list' shows"
	}
	for _, asked := range s.Reasons {
		if closest, ok := suggest.Closest(asked, reasons); ok && asked != "" && !slices.Contains(reasons, asked) {
			return fmt.Sprintf("%s; for %q, try %.60q", text, asked, closest)
		}
	}
	return text
}
