package mapping

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// maxNarrowingTests is how many equalities that are joined by AND the broker tests.
const maxNarrowingTests = 3

// narrowing is one way in which a SQL rule can be true, as far as headers show: each must have its value.
//
// Bindings on those values alone would lose messages. SQL ignores the case of a name and takes 7.0
// for 7, and a headers exchange does neither. So the broker only rules messages out. The rules of a
// topic that test the same headers for values of the same types share a headers exchange. A message
// that matches any binding there has those very headers, with those types, so it is sure to
// fail the rules whose values differ. One that matches none goes on to the alternate exchange.
// That has one test fewer, and the last is a fanout to all of those rules, which receivers then run.
type narrowing []headerTest

type headerTest struct {
	header string
	value  any
}

// narrowingsOf returns nil if a message can pass the filter without any test that the broker can make.
func narrowingsOf(f filter.SQL) (narrowings []narrowing) {
	for _, alternative := range filter.Equalities(f) {
		var n narrowing
		for _, test := range alternative {
			header, ok := wire.DecidingHeader(test)
			if ok && len(n) < maxNarrowingTests && !slices.ContainsFunc(n, func(t headerTest) bool { return t.header == header }) {
				n = append(n, headerTest{header, test.Value})
			}
		}
		if len(n) == 0 {
			return nil
		}
		narrowings = append(narrowings, n)
	}
	return narrowings
}

// add declares the exchanges behind a topic, and binds a subscription to each.
func (n narrowing) add(topic string, own, shared *layoutBuilder, into inlet) {
	var shape string
	for _, test := range n {
		shape += fmt.Sprintf("%s\x00%T\x00", test.header, test.value)
	}
	stage := func(tests int) string {
		return helper(naming.RoleSQL, naming.Digest(shape)+"-"+strconv.Itoa(tests), topic)
	}
	shared.exchange(stage(0), routing.Fanout, nil)
	own.bind(into(stage(0), "", nil))
	for tests := 1; tests <= len(n); tests++ {
		arguments := routing.Table{"x-match": "all-with-x"}
		for _, test := range n[:tests] {
			arguments[test.header] = test.value
		}
		shared.exchange(stage(tests), routing.Headers, routing.Table{"alternate-exchange": stage(tests - 1)})
		own.bind(into(stage(tests), "", arguments))
	}
	shared.bind(toExchange(stage(len(n)))(topic, "", nil))
}

// narrowsFor reports whether an exchange is one of those that narrow SQL rules behind a topic.
func narrowsFor(topic, exchange string) bool {
	h, _ := naming.ParseHelper(exchange)
	return h.Role == naming.RoleSQL && h.Serves(topic)
}
