package view

import "github.com/relbus/relbus/internal/view/explain"

// Explanation says where a message would go.
type Explanation struct {
	Reached  []Entity  `json:"reached"`
	Verdicts []Verdict `json:"verdicts"`
}

// Verdict is an [explain.Verdict] with its entity named as an operator writes it.
type Verdict struct {
	Entity
	Outcome   explain.Outcome       `json:"outcome"`
	Reason    string                `json:"reason"`
	Copies    int                   `json:"copies"`
	OnReceipt bool                  `json:"onReceipt"`
	Rules     []explain.RuleVerdict `json:"rules,omitempty"`
	Next      []Verdict             `json:"next,omitempty"`
}

// ExplanationOf shows the result of following a message.
func ExplanationOf(result explain.Result) Explanation {
	return Explanation{EntitiesOf(result.Reached()), verdictsOf(result)}
}

func verdictsOf(verdicts []explain.Verdict) []Verdict {
	var all []Verdict
	for _, v := range verdicts {
		all = append(all, Verdict{EntityOf(v.Ref), v.Outcome, v.Reason, v.Copies, v.OnReceipt, v.Rules, verdictsOf(v.Next)})
	}
	return all
}
