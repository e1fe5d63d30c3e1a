package memory

import (
	"math"
	"time"
	"unicode/utf8"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/routing"
)

// Nothing here needs these limits. They are those of package rabbit on a broker
// with default settings, so that what passes offline does not fail there.
const (
	maxBody        = 16 << 20
	maxShortString = 255
	maxTable       = 112 << 10
	maxNesting     = 24
)

func checkName(what, name string) error {
	switch {
	case len(name) > maxShortString:
		return refuse(broker.CodePrecondition, "the %s has %d bytes and the limit is %d", what, len(name), maxShortString)
	case !utf8.ValidString(name):
		return refuse(broker.CodePrecondition, "the %s %q is not valid UTF-8", what, name)
	}
	return nil
}

func checkQueueName(name string) error {
	if name == "" {
		return refuse(broker.CodePrecondition, "the queue name is empty")
	}
	return checkName("queue name", name)
}

func checkTable(arguments routing.Table) error {
	size, err := wireSize(arguments, 0)
	if err == nil && size > maxTable {
		return refuse(broker.CodePrecondition, "the arguments take %d bytes and the limit is %d", size, maxTable)
	}
	return err
}

// wireSize bounds the bytes that the content of a value takes in a frame, and
// refuses what AMQP cannot carry. The outermost table has depth 0.
func wireSize(value any, depth int) (size int, err error) {
	const fieldOverhead = 9 // a type tag, and the widest number or length
	if depth > maxNesting+1 {
		return 0, refuse(broker.CodePrecondition, "a header or argument is nested more than %d deep", maxNesting)
	}
	switch v := value.(type) {
	case nil, bool, int, int8, int16, int32, int64, uint8, uint16, uint32, time.Time, typed.Decimal:
	case string:
		size = len(v)
	case []byte:
		size = len(v)
	case float32:
		err = checkFinite(float64(v))
	case float64:
		err = checkFinite(v)
	case []any:
		for _, item := range v {
			n, err := wireSize(item, depth+1)
			if err != nil {
				return 0, err
			}
			size += fieldOverhead + n
		}
	case routing.Table:
		for name, item := range v {
			if len(name) > maxShortString {
				return 0, refuse(broker.CodePrecondition, "the name %.40q… is longer than %d bytes", name, maxShortString)
			}
			n, err := wireSize(item, depth+1)
			if err != nil {
				return 0, err
			}
			size += 1 + len(name) + fieldOverhead + n
		}
	default:
		err = refuse(broker.CodePrecondition, "AMQP has no type for a header or argument of type %T", value)
	}
	return size, err
}

func checkFinite(f float64) error {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return refuse(broker.CodePrecondition, "the broker cannot hold the number %v", f)
	}
	return nil
}
