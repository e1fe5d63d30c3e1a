package naming

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const helperPrefix = "relbus."

// Role is the job of a [Helper].
type Role string

// The roles. The manual's layout page says when each object appears.
const (
	// Of the virtual host.
	RoleSettings  Role = "settings"
	RoleCancelled Role = "cancelled"

	// Of a topic.
	RolePatterns Role = "patterns"
	RoleHeaders  Role = "headers"
	RoleSQL      Role = "sql"
	RoleUnrouted Role = "unrouted"

	// Of a topic or queue, owned by its exchange.
	RoleSchedule Role = "schedule"
	RoleSeen     Role = "seen"

	// Of a subscription or queue, owned by its queue.
	RoleSubject   Role = "subject"
	RoleForward   Role = "forward"
	RolePartition Role = "partition"
	RoleRetry     Role = "retry"
	RoleDeferred  Role = "deferred"
	RoleAttempts  Role = "attempts"
	RoleSessions  Role = "sessions"
	RoleSession   Role = "session"
	RoleState     Role = "state"

	// Of any of these.
	RoleIdle Role = "idle"
	RoleLock Role = "lock"
)

// Helper identifies an exchange or queue that relbus adds to the documented
// layout. Its name is relbus.<role>[-<detail>][.<owner>].
type Helper struct {
	Role Role
	// Detail tells apart the objects of one role and owner. It has no dot.
	Detail string
	// Owner is the exchange or queue that the helper serves, or "" for the virtual host.
	Owner string
}

// String returns the object's name. An owner too long for it is cut and ends in a digest.
func (h Helper) String() string {
	name := helperPrefix + string(h.Role)
	if h.Detail != "" {
		name += "-" + h.Detail
	}
	if h.Owner != "" {
		name += "." + h.Owner
	}
	if len(name) <= maxObjectName {
		return name
	}
	tail := "~" + Digest(h.Owner)
	return strings.ToValidUTF8(name[:maxObjectName-len(tail)], "") + tail
}

// ParseHelper undoes [Helper.String]. An owner that was cut stays cut, so use
// [Helper.Serves] to compare it.
func ParseHelper(name string) (Helper, bool) {
	rest, ok := strings.CutPrefix(name, helperPrefix)
	if !ok {
		return Helper{}, false
	}
	head, owner, _ := strings.Cut(rest, ".")
	role, detail, _ := strings.Cut(head, "-")
	return Helper{Role: Role(role), Detail: detail, Owner: owner}, true
}

// Serves reports whether the helper belongs to the exchange or queue called owner.
func (h Helper) Serves(owner string) bool {
	return h.String() == Helper{Role: h.Role, Detail: h.Detail, Owner: owner}.String()
}

// Digest turns any text, such as a session id, into a [Helper] detail.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}
