package memory

import (
	"errors"
	"regexp"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func TestNoStreams(t *testing.T) {
	f := newFixture(t)
	f.broker.SetMode(Mode{NoStreams: true})
	f.declare("q", table{"x-queue-type": "quorum"})
	_, err := f.conn.DeclareQueue(f.Context(), routing.Queue{Name: "s", Arguments: table{"x-queue-type": "stream"}})
	if !errors.Is(err, broker.ErrNoStreams) || f.conn.Version() != (broker.Version{4, 2, 5}) {
		t.Errorf("got %v on version %v", err, f.conn.Version())
	}
}

func TestWhatAPassiveDeclareNeeds(t *testing.T) {
	q := regexp.MustCompile("^q$")
	users := []*Permissions{{}, {Read: q}, {Write: q}, {Configure: q}}
	nothing, configure, anyRight := [4]bool{true, true, true, true}, [4]bool{3: true}, [4]bool{false, true, true, true}
	for version, want := range map[broker.Version][4]bool{
		{4, 2, 5}: nothing, {4, 2, 6}: configure, {4, 2, 7}: anyRight, {4, 3, 0}: configure, {4, 3, 1}: anyRight,
	} {
		t.Run(version.String(), func(t *testing.T) {
			f := newFixture(t)
			f.broker.SetMode(Mode{Version: version})
			f.declare("q", nil)
			for i, user := range users {
				f.broker.SetPermissions(user)
				conn, err := f.broker.Dial(f.Context(), "user")
				f.must(err)
				f.broker.SetPermissions(nil) // The connection keeps its own.
				_, err = conn.StatQueue(f.Context(), "q")
				if want[i] && err != nil || !want[i] && !broker.Is(err, broker.CodeAccessRefused) {
					t.Errorf("with %+v: got %v", user, err)
				}
			}
		})
	}
}
