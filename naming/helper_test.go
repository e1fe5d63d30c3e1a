package naming_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/naming"
)

func ExampleHelper() {
	fmt.Println(naming.Helper{Role: naming.RoleSettings})
	fmt.Println(naming.Helper{Role: naming.RolePartition, Detail: "3", Owner: "orders_audit"})
	// Output:
	// relbus.settings
	// relbus.partition-3.orders_audit
}

// Brokers hold objects under these names, so they can never change.
var storedRoles = map[naming.Role]string{
	naming.RoleSettings: "settings", naming.RoleCancelled: "cancelled", naming.RolePatterns: "patterns", naming.RoleHeaders: "headers",
	naming.RoleUnrouted: "unrouted", naming.RoleSchedule: "schedule", naming.RoleSeen: "seen", naming.RoleSubject: "subject",
	naming.RoleForward: "forward", naming.RolePartition: "partition", naming.RoleRetry: "retry", naming.RoleDeferred: "deferred",
	naming.RoleAttempts: "attempts", naming.RoleSessions: "sessions", naming.RoleSession: "session", naming.RoleState: "state",
	naming.RoleIdle: "idle", naming.RoleLock: "lock", naming.RoleSQL: "sql",
}

func TestHelperNamesAreStable(t *testing.T) {
	for role, word := range storedRoles {
		if got := (naming.Helper{Role: role, Owner: "q"}).String(); got != "relbus."+word+".q" {
			t.Errorf("got %q for %s", got, word)
		}
	}
	if got := naming.Digest("abc"); got != "ba7816bf8f01cfea414140de" { // The start of SHA-256's test vector.
		t.Errorf("digest: got %q", got)
	}
	owner := strings.Repeat("q", 251)
	if got, want := (naming.Helper{Role: naming.RoleLock, Owner: owner}).String(), "relbus.lock."+owner[:218]+"~"+naming.Digest(owner); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAHelperFitsAndKnowsItsOwner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		owner := strings.Repeat("é", rapid.SampledFrom([]int{0, 100, 110, 115}).Draw(t, "padding")) + confusingName.Draw(t, "owner")
		helper := naming.Helper{
			Role:   rapid.SampledFrom([]naming.Role{naming.RoleLock, naming.RoleSession, naming.RoleSessions}).Draw(t, "role"),
			Detail: rapid.SampledFrom([]string{"", "7", "a-b", naming.Digest("x")}).Draw(t, "detail"),
			Owner:  owner,
		}
		name := helper.String()
		if len(name) > 255 || !utf8.ValidString(name) || naming.CheckQueue(name) == nil {
			t.Fatalf("%q is too long, is not UTF-8, or could be an entity's", name)
		}
		parsed, ok := naming.ParseHelper(name)
		if !ok || parsed.Role != helper.Role || parsed.Detail != helper.Detail || !strings.Contains(name, "~") && parsed != helper {
			t.Fatalf("%q: got %+v, %v", name, parsed, ok)
		}
		if !parsed.Serves(owner) || parsed.Serves(owner+"x") {
			t.Fatalf("%q does not serve just %q", name, owner)
		}
	})
}

func TestAnEntityIsNoHelper(t *testing.T) {
	for _, name := range []string{"", "relbus", "relbus_x", "Relbus.lock", "x.relbus.lock"} {
		if helper, ok := naming.ParseHelper(name); ok {
			t.Errorf("%q: got %+v", name, helper)
		}
	}
}
