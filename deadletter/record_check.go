package deadletter

import (
	"fmt"
	"math"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

// What can be published: a short string, the frame that all properties share, and tables in tables.
const (
	maxShortString = 255
	maxProperties  = 128 << 10
	maxNesting     = 24
)

// checkHeaders finds what an edited line can say and AMQP cannot, while the line's number is still known.
func checkHeaders(m *broker.Message) error {
	if wire.Size(m)-len(m.Body) > maxProperties {
		return fmt.Errorf("its headers take more than %d KiB", maxProperties>>10)
	}
	return checkValue(m.Headers, -1)
}

func checkValue(value any, depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("it is nested more than %d deep", maxNesting)
	}
	switch v := value.(type) {
	case map[string]any:
		for name, item := range v {
			if len(name) > maxShortString {
				return fmt.Errorf("the header name %.40q is longer than %d bytes", name, maxShortString)
			}
			if err := checkValue(item, depth+1); err != nil {
				return fmt.Errorf("header %q: %w", name, err)
			}
		}
	case []any:
		for _, item := range v {
			if err := checkValue(item, depth+1); err != nil {
				return err
			}
		}
	case float32:
		return checkValue(float64(v), depth)
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Errorf("RabbitMQ cannot carry %v", v)
		}
	case nil, bool, string, []byte, int8, int16, int32, int64, uint8, uint16, uint32, time.Time, typed.Decimal:
	default:
		return fmt.Errorf("AMQP 0-9-1 has no %T", v)
	}
	return nil
}
