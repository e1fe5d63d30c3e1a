package view

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads a positive length of time, in Go's notation or in days, as in "1.5d".
func ParseDuration(text string) (time.Duration, error) {
	const day = float64(24 * time.Hour)
	d, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, daysErr := strconv.ParseFloat(number, 64); daysErr == nil && days > 0 && days*day < math.MaxInt64 {
			d, err = time.Duration(days*day), nil
		}
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%.40q is no length of time such as 30s, 90m, 12h or 7d", text)
	}
	return d, nil
}

// FormatDuration writes a length of time exactly and briefly, as in "1h30m" and "7d". [ParseDuration] reads it back.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	if d >= day && d%day == 0 {
		return strconv.Itoa(int(d/day)) + "d"
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
