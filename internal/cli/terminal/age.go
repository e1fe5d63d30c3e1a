package terminal

import (
	"fmt"
	"time"
)

// Relative says roughly how far a time is from now, as in "5m ago" and "in 3h". A zero time is "-".
func Relative(t time.Time) string {
	switch age := time.Since(t); {
	case t.IsZero():
		return "-"
	case age <= -time.Second:
		return "in " + roughly(time.Until(t))
	default:
		return roughly(max(age, 0)) + " ago"
	}
}

func roughly(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}
