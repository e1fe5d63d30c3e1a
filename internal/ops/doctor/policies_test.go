package doctor

import (
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/routing"
)

type table = routing.Table

func everywhere(name string, priority int, definition table) broker.Policy {
	return broker.Policy{Name: name, Pattern: ".*", ApplyTo: "all", Priority: priority, Definition: definition}
}

func withPattern(pattern string) []broker.Policy {
	return []broker.Policy{{Name: "p", Pattern: pattern, ApplyTo: "queues", Definition: table{"expires": int64(5)}}}
}

// foresee returns the warnings for a virtual host that has the policies and the queue "orders".
func foresee(policies []broker.Policy, queueType string) string {
	a := newAudit("v", broker.Version{4, 3, 5}, policies)
	var warnings strings.Builder
	for _, c := range append(a.addFuture(futureQueues([]string{"orders"}, []string{"orders"}, queueType, true)), a.checks()...) {
		if c.Status == Warning {
			warnings.WriteString(c.Detail + "\n")
		}
	}
	return warnings.String()
}

func TestHarmToQueuesThatDoNotExistYet(t *testing.T) {
	expires, harmless := table{"expires": int64(5)}, table{"max-length-bytes": int64(1 << 60)}
	operator := func(p broker.Policy) broker.Policy { p.Operator = true; return p }
	one := func(definition table) []broker.Policy { return []broker.Policy{everywhere("p", 0, definition)} }
	for name, c := range map[string]struct {
		policies        []broker.Policy
		queueType, want string
	}{
		"a lookahead":                {withPattern(`^(?!amq\.).*`), "", `can drop dead messages in queues to come, such as "example-DLQ"`},
		"a lookahead that exempts":   {withPattern(`^(?!relbus\.)(?!.*-DLQ$)`), "", ""},
		"an entity's helpers":        {withPattern(`orders$`), "", `refuse deferral and session state in queues to come, such as "relbus.deferred.orders"`},
		"other people's queues":      {withPattern(`^celery\.`), "", ""},
		"a POSIX class":              {withPattern(`^[[:alpha:]]+\.`), "", "refuse sessions"},
		"quoting":                    {withPattern(`^\Qrelbus.\E`), "", "it is unknown whether"},
		"recursion":                  {withPattern(`(a(?R)?)`), "", "it is unknown whether"},
		"endless backtracking":       {withPattern(`^(.*.*)*(.*)*\1!`), "", "it is unknown whether"},
		"a higher priority":          {[]broker.Policy{everywhere("p", 0, expires), everywhere("q", 1, harmless)}, "", ""},
		"an equal priority":          {[]broker.Policy{everywhere("p", 0, harmless), everywhere("q", 0, expires)}, "", `of policy "q"`},
		"an operator policy beside":  {[]broker.Policy{everywhere("p", 9, harmless), operator(everywhere("q", 0, expires))}, "", `of operator policy "q"`},
		"exchanges only":             {[]broker.Policy{{Name: "p", ApplyTo: "exchanges", Definition: expires}}, "", ""},
		"a key that no type shares":  {one(table{"expires": int64(5), "max-age": "1D"}), "", ""},
		"a delivery limit":           {one(table{"delivery-limit": int64(3)}), "", "refuse partitions"},
		"the same on classic queues": {one(table{"delivery-limit": int64(3)}), "classic", ""},
		"no delivery limit":          {one(table{"delivery-limit": int64(-1)}), "", ""},
		"delayed retry":              {one(table{"delayed-retry-type": "all", "delayed-retry-min": int64(9)}), "", "refuse partitions"},
		"reject-publish":             {one(table{"overflow": "reject-publish"}), "", ""},
		"drop-head":                  {one(table{"overflow": "drop-head"}), "", "overrides reject-publish"},
		"drop-head on classic":       {one(table{"overflow": "drop-head"}), "classic", ""},
		"drop-head overruled":        {append(one(table{"overflow": "drop-head"}), operator(everywhere("q", 0, table{"overflow": "reject-publish"}))), "", ""},
		"a short retention":          {one(table{"max-age": "7D"}), "", "duplicate detection"},
		"any retention of settings":  {one(table{"max-age": "99Y"}), "", "erase stored settings"},
	} {
		got := foresee(c.policies, c.queueType)
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if got == "" {
			continue
		}
		exempted := c.policies
		for _, p := range c.policies {
			exempted = append(exempted, policy.Exempt(p, c.policies))
		}
		if got := foresee(exempted, c.queueType); got != "" {
			t.Errorf("%s, once exempted: %s", name, got)
		}
	}
}

func TestPassiveDeclareTrouble(t *testing.T) {
	for version, want := range map[string][2]string{
		"3.13.7": {}, "4.2.5": {},
		"4.2.6": {"cannot use much", "cannot use much"}, "4.3.0": {"cannot use much", "cannot use much"},
		"4.2.7": {"", "some right"}, "4.2.10": {"", "some right"}, "4.3.1": {"", "some right"},
	} {
		for i, denied := range [][]string{{"configure"}, {"configure", "read"}} {
			if got, _ := passiveDeclareTrouble(broker.ParseVersion(version), denied); !strings.Contains(got, want[i]) || want[i] == "" && got != "" {
				t.Errorf("%s without %v: got %q, want %q", version, denied, got, want[i])
			}
		}
		if got, _ := passiveDeclareTrouble(broker.ParseVersion(version), []string{"write"}); got != "" {
			t.Errorf("%s with configure: %s", version, got)
		}
	}
}
