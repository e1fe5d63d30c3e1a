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
