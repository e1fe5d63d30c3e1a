package integration_test

import (
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/brokertest"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/testenv/testbroker"
)

func TestBrokerContract(t *testing.T) {
	brokertest.Run(t, func(t *testing.T) (broker.Dialer, broker.Inspector, brokertest.Operator) {
		e := testbroker.Endpoint(t, testbroker.VHost(t))
		return rabbit.NewDialer(e), rabbit.NewInspector(e), policySetter{t, e}
	})
}

// TestBrokerContractOffline holds the offline broker to the same cases as
// TestBrokerContract, by giving it the version of the broker under test.
func TestBrokerContractOffline(t *testing.T) {
	version := newFixture(t, testbroker.VHost(t)).rawConn().Version()
	if !version.AtLeast(broker.Version{4}) {
		t.Skip("the offline broker models 4.x")
	}
	brokertest.Run(t, func(t *testing.T) (broker.Dialer, broker.Inspector, brokertest.Operator) {
		t.Cleanup(func() { memory.Drop(t.Name()) })
		b := memory.Open(t.Name())
		b.SetMode(memory.Mode{Version: version})
		return b, b, b
	})
}

// policySetter is a brokertest.Operator on RabbitMQ.
type policySetter struct {
	t *testing.T
	e endpoint.Endpoint
}

func (s policySetter) SetPolicy(p broker.Policy) error { return putPolicy(s.t.Context(), s.e, p) }

func (s policySetter) ClearPolicy(name string, operator bool) {
	if err := deletePolicy(s.t.Context(), s.e, broker.Policy{Name: name, Operator: operator}); err != nil {
		s.t.Fatal(err)
	}
}
