package main

import "slices"

// series is a figure for each round, or for each message of one.
type series []float64

// percentile is 0 for an empty series.
func (s series) percentile(p float64) float64 {
	if len(s) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(s))
	rank := p / 100 * float64(len(sorted)-1)
	below := int(rank)
	return sorted[below] + (sorted[min(below+1, len(sorted)-1)]-sorted[below])*(rank-float64(below))
}

func (s series) median() float64 { return s.percentile(50) }

// over divides round by round, which cancels a drift in the machine's speed.
func (s series) over(other series) series {
	ratios := make(series, len(s))
	for i := range s {
		ratios[i] = s[i] / other[i]
	}
	return ratios
}
