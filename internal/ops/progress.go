package ops

// Progress is told how much of an operation is done. A total of 0 is unknown. It may be nil.
type Progress func(done, total int)

// Report calls p, unless it is nil.
func (p Progress) Report(done, total int) {
	if p != nil {
		p(done, total)
	}
}
