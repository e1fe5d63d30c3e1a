package mapping

import (
	"fmt"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

// routes is what the broker can do of a subscription's rules.
type routes struct {
	everything bool
	values     []string
	patterns   []string
	matches    []headerMatch
	narrowings []narrowing
	// onReceipt says that the broker lets through more than the rules select,
	// or that they change messages.
	onReceipt bool
}

// headerMatch is a correlation filter that looks at more than the subject.
type headerMatch struct {
	arguments  routing.Table
	subject    string
	hasSubject bool
}

// EvaluatesOnReceipt reports whether receivers must run the subscription's
// rules, because the broker's bindings cannot do all of their work. That is so of
// one that forwards to its own topic too: the broker drops a message that meets an exchange twice.
func (d Definition) EvaluatesOnReceipt() bool {
	if d.Kind == KindSubscription && d.Settings.ForwardTo == d.Topic && d.Topic != "" {
		return true
	}
	r, err := routesFor(d.Rules)
	return err != nil || r.onReceipt
}

func routesFor(rules []filter.Rule) (routes, error) {
	var r routes
	for _, rule := range rules {
		r.onReceipt = r.onReceipt || rule.Action != nil
		switch f := rule.Filter.(type) {
		case filter.All:
			r.everything = true
		case filter.Values:
			r.values = append(r.values, f...)
		case filter.Pattern:
			r.patterns = append(r.patterns, string(f))
		case filter.Correlation:
			arguments, err := wire.MatchArguments(f)
			if err != nil {
				return routes{}, fmt.Errorf("rule %q: %w", rule.Name, err)
			}
			subject, hasSubject := f.System[filter.Subject]
			if arguments == nil {
				r.values = append(r.values, subject)
			} else {
				r.matches = append(r.matches, headerMatch{arguments, subject, hasSubject})
			}
		case filter.SQL:
			values, bounded, exact := filter.Subjects(f)
			r.values = append(r.values, values...)
			if !bounded {
				narrowings := narrowingsOf(f)
				r.narrowings = append(r.narrowings, narrowings...)
				r.everything = r.everything || narrowings == nil
			}
			r.onReceipt = r.onReceipt || !exact
		}
	}
	if r.everything {
		return routes{everything: true, onReceipt: r.onReceipt}, nil
	}
	return r, nil
}
