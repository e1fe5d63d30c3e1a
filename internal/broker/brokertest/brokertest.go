// Package brokertest is the contract of package broker as one test suite, which
// RabbitMQ and the in-memory broker both pass.
package brokertest

import (
	"testing"

	"github.com/relbus/relbus/internal/broker"
)

// Factory gives a test an empty virtual host of its own.
type Factory func(t *testing.T) (broker.Dialer, broker.Inspector, Operator)

// Operator changes the policies of a virtual host. Queues are under them when a call returns.
type Operator interface {
	SetPolicy(p broker.Policy) error
	ClearPolicy(name string, operator bool)
}

type testCase struct {
	name string
	run  func(*fixture)
}

// Run runs the suite. What depends on the type of a queue runs on classic and on quorum queues.
// Where releases of RabbitMQ differ, it goes by the connection's Version.
func Run(t *testing.T, factory Factory) {
	run := func(t *testing.T, queueType string, groups ...[]testCase) {
		for _, group := range groups {
			for _, c := range group {
				t.Run(c.name, func(t *testing.T) { c.run(newFixture(t, factory, queueType)) })
			}
		}
	}
	run(t, "classic", connCases, messageCases, streamCases, policyChoiceCases)
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			run(t, queueType, topologyCases, publishCases, readerCases, settleCases, inspectorCases, policyCases)
			if queueType == "quorum" {
				run(t, queueType, quorumCases)
			}
		})
	}
}
