package messagepages

import (
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/explain"
)

// preview is where a message would go, with the subscriptions that miss it apart, since a topic can have thousands.
type preview struct {
	Reached        int
	Taken, Missing []view.Verdict
	// Err is why there is no answer.
	Err error
}

func previewOf(e view.Explanation, err error) *preview {
	p := &preview{Reached: len(e.Reached), Err: err}
	for _, v := range e.Verdicts {
		if v.Outcome == explain.Missed {
			p.Missing = append(p.Missing, v)
		} else {
			p.Taken = append(p.Taken, v)
		}
	}
	return p
}
