package tfconfig

import (
	"context"
	"math"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/topology/internal/tree"
)

// The limits on one configuration.
const (
	// MaxFileSize and MaxTotalSize are in bytes, and MaxFiles counts those of all modules.
	MaxFileSize  = 2 << 20
	MaxTotalSize = 32 << 20
	MaxFiles     = 5000
	// MaxNesting bounds brackets and quotes in a file, and lists and objects in a value.
	MaxNesting = 128
	// MaxDepth is how deep operators, calls and references may nest, all together.
	MaxDepth       = 1000
	MaxModuleDepth = 32
	// MaxCopies bounds one count or for_each. Azure allows a namespace 10,000 entities.
	MaxCopies    = 10_000
	MaxInstances = 100_000
	// MaxValue is the most parts of one value, where 16 bytes of text are one.
	MaxValue = 1_000_000
	// MaxWork counts the parts of all values that are built or passed, and stepCost for each step.
	MaxWork  = 30_000_000
	stepCost = 10
	textPart = 16
	// maxExponent is in bits. Writing out a number far beyond it would never end.
	maxExponent = 1024
)

// budget stops an evaluation that passes a limit.
type budget struct {
	ctx                     context.Context
	spent, depth, instances int
	// runaway is the first limit that was passed. From then on every value is unknown.
	runaway *tree.Error
}

func locate(at hcl.Range, path string) *tree.Location {
	return tree.NewLocation(at.Filename, at.Start.Line, at.Start.Column, path)
}

// within reports whether the evaluation may go on.
func (b *budget) within(at hcl.Range, amount, limit int, format string) bool {
	if b.runaway == nil && amount > limit {
		b.runaway = tree.Errorf(locate(at, ""), format+", which is the limit", limit)
	}
	return b.runaway == nil
}

func (b *budget) spend(at hcl.Range, work int) bool {
	if err := b.ctx.Err(); err != nil && b.runaway == nil {
		b.runaway = tree.Errorf(locate(at, ""), "%v", err)
	}
	b.spent += work
	return b.within(at, b.spent, MaxWork, "the configuration takes more than %d steps to evaluate")
}

// afford reports whether a value of so many parts may be built.
func (b *budget) afford(at hcl.Range, parts int) bool {
	return b.within(at, parts, MaxValue, "a value has more than %d parts") && b.spend(at, parts)
}

// measure spends a value's size, and returns it. Values that share their parts can be vast, so it stops at the limit.
func (b *budget) measure(v cty.Value, at hcl.Range) (parts int) {
	var count func(v cty.Value, depth int)
	count = func(v cty.Value, depth int) {
		v, _ = v.Unmark()
		switch parts++; {
		case !b.within(at, depth, MaxNesting, "values nest more than %d deep"), !v.IsKnown(), v.IsNull():
		case v.Type() == cty.String:
			parts += len(v.AsString()) / textPart
		case v.Type() == cty.Number:
			exponent := v.AsBigFloat().MantExp(nil)
			if v.AsBigFloat().IsInf() {
				exponent = math.MaxInt
			}
			b.within(at, max(exponent, -exponent), maxExponent, "a number has more than %d binary digits")
		case v.CanIterateElements():
			for it := v.ElementIterator(); parts <= MaxValue && b.runaway == nil && it.Next(); {
				key, element := it.Element()
				if key.Type() == cty.String && key.IsKnown() && !key.IsNull() {
					parts += len(key.AsString()) / textPart
				}
				count(element, depth+1)
			}
		}
	}
	count(v, 0)
	b.afford(at, parts)
	return parts
}
