package atom

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/format/iso8601"
)

// valueList is a correlation filter's properties, or the parameters of SQL.
type valueList struct {
	Pairs []pair `xml:"KeyValueOfstringanyType"`
}

type pair struct {
	Key   string
	Value value
}

// value has a prefix of four characters, because JavaScript's SDK cuts five off the type unseen.
type value struct {
	Type   typeName `xml:"type,attr"`
	Schema string   `xml:"xmlns:d6p1,attr"`
	Text   string   `xml:",chardata"`
}

func (l *valueList) values() (map[string]any, error) {
	if l == nil || len(l.Pairs) == 0 {
		return nil, nil
	}
	values := map[string]any{}
	for _, p := range l.Pairs {
		v, err := p.Value.parse()
		if _, twice := values[p.Key]; twice {
			err = errors.New("it is given twice: remove one")
		}
		if err != nil {
			return nil, refuse(http.StatusBadRequest, "the value of %.60q: %.300s", p.Key, err)
		}
		values[p.Key] = v
	}
	return values, nil
}

func (v value) parse() (any, error) {
	switch text := strings.TrimSpace(v.Text); v.Type.local() {
	case "string", "":
		return v.Text, nil
	case "boolean":
		return strconv.ParseBool(text)
	case "int":
		// Go and JavaScript call every integer an int, and could not read a larger one back as the long that it is.
		n, err := strconv.ParseInt(text, 10, 32)
		if errors.Is(err, strconv.ErrRange) {
			err = errors.New("an int has 32 bits: make it a long, or write the number into a SQL expression")
		}
		return n, err
	case "long":
		return strconv.ParseInt(text, 10, 64)
	case "double":
		return strconv.ParseFloat(text, 64)
	case "duration":
		return iso8601.Parse(text)
	case "dateTime":
		if t, err := time.Parse("2006-01-02T15:04:05", text); err == nil { // With no zone it is UTC.
			return t, nil
		}
		t, err := time.Parse(time.RFC3339, text)
		return t.UTC(), err
	}
	return nil, fmt.Errorf("its type %.60q is unknown: use string, int, long, double, boolean, dateTime or duration", v.Type)
}

func listOf(values map[string]any) *valueList {
	if len(values) == 0 {
		return nil
	}
	var l valueList
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name, text := format(values[key])
		l.Pairs = append(l.Pairs, pair{key, value{Type: "d6p1:" + name, Schema: "http://www.w3.org/2001/XMLSchema", Text: text}})
	}
	return &l
}

var infinities = strings.NewReplacer("+Inf", "INF", "Inf", "INF")

// format calls an integer an int if it fits one, since Go and JavaScript read no long.
func format(v any) (_ typeName, text string) {
	switch v := v.(type) {
	case string:
		return "string", v
	case bool:
		return "boolean", strconv.FormatBool(v)
	case time.Time:
		return "dateTime", v.UTC().Format(time.RFC3339Nano)
	case time.Duration:
		return "duration", iso8601.Format(v)
	}
	switch number := reflect.ValueOf(v); {
	case number.CanFloat():
		return "double", infinities.Replace(fmt.Sprint(v))
	case number.CanInt() && number.Int() == int64(int32(number.Int())), number.CanUint() && number.Uint() <= math.MaxInt32:
		return "int", fmt.Sprint(v)
	case number.CanInt(), number.CanUint():
		return "long", fmt.Sprint(v)
	}
	return "hexBinary", fmt.Sprintf("%X", v) // Bytes or a UUID, which only the library puts in a rule.
}
