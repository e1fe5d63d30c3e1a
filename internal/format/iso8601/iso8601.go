// Package iso8601 reads and writes durations such as "PT5M", the form in which
// the service bus states its settings.
package iso8601

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// Never is the service's longest duration, which stands for "no limit".
const Never time.Duration = math.MaxInt64

const (
	neverText = "P10675199DT2H48M5.4775807S"
	maxLength = 128
	day       = 24 * time.Hour
)

// syntax has one group for each of units.
var (
	syntax = regexp.MustCompile(strings.ReplaceAll(
		`^P(?:(#)Y)?(?:(#)M)?(?:(#)W)?(?:(#)D)?(?:T(?:(#)H)?(?:(#)M)?(?:(#)S)?)?$`, "#", `\d+(?:[.,]\d+)?`))
	units = []time.Duration{365 * day, 30 * day, 7 * day, day, time.Hour, time.Minute, time.Second}
)

// Parse reads a duration. As in .NET, a year is 365 days and a month 30, and a
// leading "-" negates. What is too long for a time.Duration is Never, and what
// is finer than a nanosecond is dropped.
func Parse(s string) (time.Duration, error) {
	if len(s) > maxLength {
		return 0, fmt.Errorf("a duration of %d bytes is over the limit of %d", len(s), maxLength)
	}
	text, negative := strings.CutPrefix(s, "-")
	groups := syntax.FindStringSubmatch(text)
	if groups == nil || text == "P" || strings.HasSuffix(text, "T") {
		return 0, fmt.Errorf("%q is not an ISO 8601 duration: write it like PT30S, PT5M or P1DT12H", s)
	}
	var total big.Rat
	for i, number := range groups[1:] {
		whole, fraction, _ := strings.Cut(strings.Replace(number, ",", ".", 1), ".")
		if count, ok := new(big.Rat).SetString(whole + "." + fraction); ok {
			total.Add(&total, count.Mul(count, big.NewRat(int64(units[i]), 1)))
		}
	}
	nanos := new(big.Int).Quo(total.Num(), total.Denom())
	if negative {
		nanos.Neg(nanos)
	}
	switch {
	case nanos.IsInt64():
		return time.Duration(nanos.Int64()), nil
	case negative:
		return 0, fmt.Errorf("the duration %q is too far below zero", s)
	default:
		return Never, nil
	}
}

// Format writes d in days, hours, minutes and seconds, so that Parse gives d back.
func Format(d time.Duration) string {
	switch d {
	case Never:
		return neverText
	case 0:
		return "PT0S"
	}
	var b strings.Builder
	rest := uint64(d)
	if d < 0 {
		b.WriteByte('-')
		rest = -rest
	}
	take := func(unit time.Duration, letter byte) {
		if n := rest / uint64(unit); n > 0 {
			fmt.Fprintf(&b, "%d%c", n, letter)
		}
		rest %= uint64(unit)
	}
	b.WriteByte('P')
	take(day, 'D')
	if rest > 0 {
		b.WriteByte('T')
	}
	take(time.Hour, 'H')
	take(time.Minute, 'M')
	if rest > 0 {
		seconds := fmt.Sprintf("%d.%09d", rest/1e9, rest%1e9)
		b.WriteString(strings.TrimSuffix(strings.TrimRight(seconds, "0"), ".") + "S")
	}
	return b.String()
}
