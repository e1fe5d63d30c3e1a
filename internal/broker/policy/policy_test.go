package policy

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

type table = routing.Table

var three, four = broker.Version{3, 13, 7}, broker.Version{4, 2, 5}

func governed(queueType string, arguments, definition table) broker.QueuePolicy {
	all := table{"x-queue-type": queueType}
	for name, value := range arguments {
		all[name] = value
	}
	return broker.QueuePolicy{Queue: routing.Queue{Name: "q", Arguments: all}, Policy: "p", Definition: definition}
}

func TestDeliveryLimit(t *testing.T) {
	for _, c := range []struct {
		queueType        string
		argument, policy any
		version          broker.Version
		want             int64
	}{
		{"classic", nil, nil, four, None},
		{"quorum", nil, nil, four, DefaultDeliveryLimit},
		{"quorum", nil, nil, three, None},
		{"quorum", int64(1 << 30), nil, four, None},
		{"quorum", int64(1 << 30), int64(3), four, 3},
		{"quorum", int64(2), int64(3), four, 2},
		{"quorum", int64(-1), int64(3), four, 3},
		{"quorum", int64(-1), nil, four, None},
		{"quorum", int64(-1), nil, three, 0},
	} {
		q := governed(c.queueType, table{"x-delivery-limit": c.argument}, table{DeliveryLimit: c.policy})
		if got := LimitsOf(q, c.version).DeliveryLimit; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOverflowGoesByTheArgumentOnClassicAndByThePolicyOnQuorum(t *testing.T) {
	for queueType, dropsHead := range map[string]bool{"classic": false, "quorum": true} {
		q := governed(queueType, table{"x-overflow": "reject-publish"}, table{Overflow: "drop-head", MaxLength: int64(5)})
		if l := LimitsOf(q, four); l.DropsHead != dropsHead || !l.IsBounded() {
			t.Errorf("%s: got %+v", queueType, l)
		}
	}
}

func TestRefusalNamesThePolicyAndItsKey(t *testing.T) {
	l := LimitsOf(governed("classic", table{"x-message-ttl": int64(32)}, table{Expires: int64(2000)}), four)
	key := l.FirstOf(MessageTTL, Expires)
	err := l.Refusal(key, "would lose it")
	if l.Expires != 2*time.Second || !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), `expires=2000 from the broker's policy "p", which would lose it`) {
		t.Errorf("got %v and %v", l.Expires, err)
	}
}

func TestExemption(t *testing.T) {
	harmful := broker.Policy{Name: "it's", ApplyTo: "all", Definition: table{Expires: int64(1), "ha-mode": "all"}}
	others := []broker.Policy{{Priority: 2000}, {Priority: 3000, Operator: true}, {Priority: 2001, Pattern: ExemptPattern}}
	const want = `rabbitmqctl set_policy --vhost='$(x)' --priority=2001 --apply-to='queues' 'relbus-exempt-it'\''s' '^relbus\.|-DLQ$' '{"ha-mode":"all"}'`
	if got := Exemption("$(x)", harmful, others); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	bare := Exempt(broker.Policy{Operator: true, Definition: table{MaxLength: int64(1)}}, nil)
	if l := LimitsOf(governed("classic", nil, bare.Definition), four); len(bare.Definition) == 0 || !bare.Operator || l.IsBounded() {
		t.Errorf("got %+v", bare)
	}
}
