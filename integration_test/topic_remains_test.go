package integration_test

import (
	"testing"

	"github.com/relbus/relbus/servicebus"
)

func TestDeletingATopicTakesTheRemainsOfItsSubscriptions(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(
			servicebus.Subscription{Topic: "t", Name: "whole"},
			servicebus.Subscription{Topic: "t", Name: "half"},
			servicebus.FilteredSubscription{Topic: "t", Name: "bare", Value: "v"},
		)
		conn := f.rawConn()
		for _, queue := range []string{"t_half", "t_bare", "t_bare-DLQ"} {
			f.ok(conn.DeleteQueue(f.ctx, queue))
		}
		f.adminOK(f.admin().DeleteTopic(f.ctx, "t", nil))
		f.equal(f.objects(), []string(nil))
	})
}

func TestDeletingATopicLeavesRemainsThatMayBeAnothers(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "a", Name: "b_c"}, servicebus.Topic{Name: "a_b"})
		f.ok(f.rawConn().DeleteQueue(f.ctx, "a_b_c"))
		f.adminOK(f.admin().DeleteTopic(f.ctx, "a_b", nil))
		f.equal(f.objects(), []string{"binding a_b_c-DLE -> a_b_c-DLQ", "fanout a", "fanout a_b_c-DLE", "queue a_b_c-DLQ"})
		f.adminOK(f.admin().DeleteTopic(f.ctx, "a", nil))
		f.equal(f.objects(), []string(nil))
	})
}
