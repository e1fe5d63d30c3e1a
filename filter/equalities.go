package filter

import "slices"

// maxAlternatives bounds the result of Equalities. A headers exchange tries every binding on
// every message, so with many more, routing would cost more than the copies that it saves.
const maxAlternatives = 32

// Equality is the test that a property has a value.
type Equality struct {
	// Field is the system property. If it is empty, Property names an application property.
	Field    Field
	Property string
	// Value is a string, a bool or an int64.
	Value any
}

// Equalities says what a message must have for a SQL filter to be true: it must pass every
// test of at least one alternative. The tests are in the order of the text, and compare as "=" does.
//
// There are at most 32 alternatives, and none if f needs no such test or does not compile.
func Equalities(f SQL) (alternatives [][]Equality) {
	c, err := parseFilter(f)
	if err != nil {
		return nil
	}
	return equalitiesOf(c)
}

func equalitiesOf(c condition) [][]Equality {
	switch c := c.(type) {
	case comparison:
		if c.operator != "=" {
			break
		}
		if _, isMirrored := c.left.(constant); isMirrored {
			return equalitiesOfList(c.right, c.left)
		}
		return equalitiesOfList(c.left, c.right)
	case membership:
		return equalitiesOfList(c.left, c.list...)
	case junction:
		if c.decisive == yes {
			return eitherOf(equalitiesOf(c.left), equalitiesOf(c.right))
		}
		return bothOf(equalitiesOf(c.left), equalitiesOf(c.right))
	}
	return nil
}

func equalitiesOfList(left expression, list ...expression) (alternatives [][]Equality) {
	var test Equality
	switch p := left.(type) {
	case userProperty:
		test.Property = string(p)
	case textProperty:
		test.Field = Field(p)
	default:
		return nil
	}
	if len(list) > maxAlternatives {
		return nil
	}
	for _, item := range list {
		c, _ := item.(constant)
		switch test.Value = normalize(c.value); test.Value.(type) {
		case string, bool, int64:
			alternatives = append(alternatives, []Equality{test})
		default: // Other types do not keep their form in a listing of bindings.
			return nil
		}
	}
	return alternatives
}

func eitherOf(left, right [][]Equality) [][]Equality {
	if left == nil || right == nil || len(left)+len(right) > maxAlternatives {
		return nil
	}
	return slices.Concat(left, right)
}

// bothOf may leave out the right side, since that only lets more messages pass.
func bothOf(left, right [][]Equality) (alternatives [][]Equality) {
	if left == nil {
		return right
	}
	if right == nil || len(left)*len(right) > maxAlternatives {
		return left
	}
	for _, l := range left {
		for _, r := range right {
			alternatives = append(alternatives, slices.Concat(l, r))
		}
	}
	return alternatives
}
