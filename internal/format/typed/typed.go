// Package typed gives property values a JSON form that keeps their types.
//
// This is a stored format: what one release wrote, every later one must read.
//
// Valid UTF-8 strings, bools, nil, int64 and float64 with a fraction are plain
// JSON. Any other value is {"type": TYPE, "value": VALUE}:
//
//	int8 … uint64     a number
//	float32, float64  a number, "NaN", "+Inf" or "-Inf"
//	bytes             base64
//	rawstring         base64 of a string that is not valid UTF-8
//	time              RFC 3339 in UTC; outside the years 0 to 9999, "@SECONDS+NANOS" since 1970
//	duration          as time.Duration prints it
//	uuid              the 36-character form of a [16]byte
//	amqp-uuid         the same, of an amqp.UUID
//	symbol            the text of an amqp.Symbol
//	decimal           a [Decimal], such as "150e-2"
//	map               an object of such values
//	list              an array of such values
//	pairs             an array of each key and its value in turn, for a map whose keys are not strings
//	[]bool, []string… an array of values of that type, for a slice that AMQP 1.0 sends as an array
//
// An int comes back as int64, a uint as uint64, a time in UTC, and a pointer as its target.
package typed

import "fmt"

// MaxDepth is how deep maps and lists may nest inside a Map.
const MaxDepth = 32

// Map is a table of properties that survives a trip through JSON.
type Map map[string]any

// The values of "type".
const (
	typeInt8      = "int8"
	typeInt16     = "int16"
	typeInt32     = "int32"
	typeInt64     = "int64"
	typeUint8     = "uint8"
	typeUint16    = "uint16"
	typeUint32    = "uint32"
	typeUint64    = "uint64"
	typeFloat32   = "float32"
	typeFloat64   = "float64"
	typeBytes     = "bytes"
	typeRawString = "rawstring"
	typeTime      = "time"
	typeDuration  = "duration"
	typeUUID      = "uuid"
	typeAMQPUUID  = "amqp-uuid"
	typeSymbol    = "symbol"
	typeDecimal   = "decimal"
	typePairs     = "pairs"
	typeMap       = "map"
	typeList      = "list"
)

// farTime is the form of a time that RFC 3339 cannot hold. A publisher that
// puts milliseconds in an AMQP timestamp makes one.
const farTime = "@%d+%d"

var errTooDeep = fmt.Errorf("maps and lists nest more than %d deep", MaxDepth)
