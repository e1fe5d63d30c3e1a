// Package rulegen draws SQL rules and messages for property tests. Its few names and values are
// those on which SQL and a headers exchange disagree, so that rules and messages often nearly meet.
package rulegen

import (
	"fmt"
	"math"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// big is the lowest integer that a float32 does not hold.
const big = 1<<24 + 1

var (
	operand = rapid.SampledFrom([]string{
		"p", "p", "p", "q", "q", "P", "user.p", "[x-p]", "CC", "DeadLetterReason", "sys.To", "sys.CorrelationId", "sys.Label",
	})
	literal    = rapid.SampledFrom([]string{"'a'", "'b'", "1", "2", "'1'", "''", "TRUE", "FALSE", "1.0", "1000", fmt.Sprint(big), "@narrow", "@float", "NULL"})
	parameters = map[string]any{"@narrow": int8(2), "@float": float32(big)}

	name = rapid.SampledFrom([]string{"p", "p", "q", "P", "Q", "x-p", "CC", "DeadLetterReason"})
	// native values are those that any publisher can put into a header.
	native = rapid.SampledFrom([]any{
		"a", "b", int64(1), int64(2), "1", "", true, false, int8(1), uint16(2), int32(big), int32(big - 1), 1.0, float32(2), float32(big), []byte("a"), time.Unix(1, 0), nil,
	})
	value = rapid.OneOf(native, native, rapid.SampledFrom([]any{uint64(1), uint64(math.MaxUint64), time.Duration(1), time.UnixMilli(2), math.NaN()}))
	text  = rapid.Ptr(rapid.SampledFrom([]string{"a", "b", ""}), true)
)

func condition(t *rapid.T, depth int) string {
	kinds := 6
	if depth > 0 {
		kinds = 11
	}
	switch rapid.IntRange(0, kinds).Draw(t, "kind") {
	case 0, 1, 2:
		return operand.Draw(t, "operand") + " = " + literal.Draw(t, "literal")
	case 3:
		return literal.Draw(t, "literal") + " = " + operand.Draw(t, "operand")
	case 4, 5:
		return operand.Draw(t, "operand") + " IN (" + strings.Join(rapid.SliceOfN(literal, 1, 3).Draw(t, "list"), ", ") + ")"
	case 6:
		return operand.Draw(t, "operand") + rapid.SampledFrom([]string{" > 1", " <> 'a'", " IS NULL", " NOT IN (1)"}).Draw(t, "test")
	case 7, 8:
		return "(" + condition(t, depth-1) + " AND " + condition(t, depth-1) + ")"
	case 9, 10:
		return "(" + condition(t, depth-1) + " OR " + condition(t, depth-1) + ")"
	default:
		return "NOT (" + condition(t, depth-1) + ")"
	}
}

// Rules draws the rules of a subscription.
var Rules = rapid.Custom(func(t *rapid.T) []filter.Rule {
	rules := make([]filter.Rule, rapid.SampledFrom([]int{1, 1, 1, 2}).Draw(t, "rules"))
	for i := range rules {
		rules[i] = filter.Rule{Name: fmt.Sprint("r", i), Filter: filter.SQL{Expression: condition(t, rapid.IntRange(0, 2).Draw(t, "depth")), Parameters: parameters}}
	}
	return rules
})

// Message draws a message as relbus sends it, or as another publisher might.
var Message = rapid.OneOf(ours, foreign)

var ours = rapid.Custom(func(t *rapid.T) broker.Message {
	m, err := wire.Encode(&wire.Message{
		ApplicationProperties: rapid.MapOfN(name, value, 1, 4).Draw(t, "properties"),
		Subject:               text.Draw(t, "subject"), To: text.Draw(t, "to"), CorrelationID: text.Draw(t, "correlation"),
	})
	if err != nil {
		t.Fatal(err)
	}
	return m
})

// foreign may have copied the headers of a message from relbus, and set properties of its own.
var foreign = rapid.Custom(func(t *rapid.T) broker.Message {
	header := rapid.SampledFrom([]string{"p", "p", "q", "P", "Q", "x-p", "relbus-to", "relbus-correlation-id", "relbus-property-CC"})
	m := broker.Message{Key: rapid.SampledFrom([]string{"a", "b", ""}).Draw(t, "key"), Headers: rapid.MapOfN(header, native, 1, 4).Draw(t, "headers")}
	m.SetDetails(broker.Details{CorrelationID: rapid.SampledFrom([]string{"a", "b", ""}).Draw(t, "correlation")})
	return m
})
