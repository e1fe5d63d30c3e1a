package memory

import (
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/brokertest"
)

func TestContract(t *testing.T) {
	for _, version := range []broker.Version{defaultVersion, {4, 3, 0}, {4, 3, 5}} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			brokertest.Run(t, func(t *testing.T) (broker.Dialer, broker.Inspector, brokertest.Operator) {
				t.Cleanup(func() { Drop(t.Name()) })
				b := Open(t.Name())
				b.SetMode(Mode{Version: version})
				return b, b, b
			})
		})
	}
}
