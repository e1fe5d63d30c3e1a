package filter

import (
	"cmp"
	"regexp"
	"time"

	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/format/iso8601"
)

// convertLike gives value the type of old, the value that SET replaces, where
// that loses nothing. Otherwise it returns value as it is.
func convertLike(old, value any) any {
	var converted any
	switch v := normalize(value).(type) {
	case int64:
		converted = convertInteger(old, v)
	case float32:
		if _, ok := old.(float64); ok {
			converted = float64(v)
		}
	case string:
		converted = convertText(normalize(old), v)
	}
	if converted == nil {
		return value
	}
	return converted
}

func convertInteger(old any, n int64) any {
	switch old.(type) {
	case int:
		return exactly[int](n)
	case int8:
		return exactly[int8](n)
	case int16:
		return exactly[int16](n)
	case int32:
		return exactly[int32](n)
	case int64:
		return n
	case uint:
		return exactly[uint](n)
	case uint8:
		return exactly[uint8](n)
	case uint16:
		return exactly[uint16](n)
	case uint32:
		return exactly[uint32](n)
	case uint64:
		return exactly[uint64](n)
	case float32:
		return exactly[float32](n)
	case float64:
		return exactly[float64](n)
	}
	return nil
}

// exactly returns n as a T, or nil if no T equals it.
func exactly[T int | int8 | int16 | int32 | uint | uint8 | uint16 | uint32 | uint64 | float32 | float64](n int64) any {
	if v := T(n); float64(v) < 1<<63 && int64(v) == n {
		return v
	}
	return nil
}

func convertText(old any, text string) any {
	switch old.(type) {
	case time.Duration:
		if d, err := parseDuration(text); err == nil {
			return d
		}
	case time.Time:
		if t, err := time.Parse(time.RFC3339Nano, text); err == nil {
			return t
		}
	case [16]byte:
		if id, err := uuid.Parse(text); err == nil {
			return [16]byte(id)
		}
	}
	return nil
}

// timeSpan is .NET's form of a duration: [days.]hours:minutes[:seconds[.fraction]].
var timeSpan = regexp.MustCompile(`^(-?)(?:(\d+)\.)?([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?$`)

func parseDuration(text string) (time.Duration, error) {
	if part := timeSpan.FindStringSubmatch(text); part != nil {
		text = part[1] + "P" + cmp.Or(part[2], "0") + "DT" + part[3] + "H" + part[4] + "M" + cmp.Or(part[5], "0") + "S"
	}
	return iso8601.Parse(text)
}
