package dlq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/internal/view"
)

// Describe puts all the dead letters that there are into words, for somebody whose selection has picked none of them.
func Describe(groups []view.DeadLetterGroup, askedReasons []string) string {
	const mostListed = 5
	if len(groups) == 0 {
		return "no dead letters"
	}
	var reasons, listed []string
	counts := map[string]int{} // The groups may be of several entities.
	for _, group := range groups {
		reason := cmp.Or(group.Reason, view.NoReason)
		if counts[reason] == 0 {
			reasons = append(reasons, reason)
		}
		counts[reason] += group.Count
	}
	for _, reason := range reasons[:min(len(reasons), mostListed)] {
		listed = append(listed, fmt.Sprintf("%d with the reason %.60q", counts[reason], reason))
	}
	text := strings.Join(listed, ", ")
	if len(reasons) > mostListed {
		text += fmt.Sprintf(", and %d reasons in all", len(reasons))
	}
	for _, asked := range askedReasons {
		if closest, ok := suggest.Closest(asked, reasons); ok && asked != "" && !slices.Contains(reasons, asked) {
			return fmt.Sprintf("%s; for %q, try %.60q", text, asked, closest)
		}
	}
	return text
}
