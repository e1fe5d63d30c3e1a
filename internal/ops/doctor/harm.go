package doctor

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Besides the roles of naming, a queue can have these.
const (
	roleDeadLetters naming.Role = "dead letters"
	roleSink        naming.Role = "sink"
)

const (
	dropsDeadMessages = "can drop dead messages"
	weakensOverflow   = "overrides reject-publish, so that a fault can lose messages as they expire or move on,"
	stallsOldSink     = "stalls the schedules made by relbus's first release, until the next schedule replaces their sink,"
)

// harm is what some policy keys do to the feature that keeps its messages in some queues.
type harm struct {
	roles  []naming.Role
	keys   []string
	effect string
}

var (
	timeKeys   = []string{policy.Expires, policy.MessageTTL}
	lengthKeys = []string{policy.MaxLength, policy.MaxBytes}
	retainKeys = []string{policy.MaxAge, policy.MaxBytes}

	deadRoles    = []naming.Role{roleDeadLetters, naming.RoleUnrouted}
	delayRoles   = []naming.Role{naming.RoleSchedule, naming.RoleRetry}
	storeRoles   = []naming.Role{naming.RoleDeferred, naming.RoleState}
	sessionRoles = []naming.Role{naming.RoleSession, naming.RoleSessions}
	partitions   = []naming.Role{naming.RolePartition}

	harms = []harm{
		{deadRoles, slices.Concat(timeKeys, lengthKeys, []string{policy.DeliveryLimit}), dropsDeadMessages},
		{deadRoles, []string{policy.DelayedRetry}, "hides dead messages for a while after each look"},
		{delayRoles, timeKeys, "makes relbus refuse longer schedules and retry delays"},
		{delayRoles, lengthKeys, "limits how many schedules and delayed retries can wait"},
		{storeRoles, timeKeys, "makes relbus refuse deferral and session state"},
		{storeRoles, lengthKeys, "limits the room for deferred messages and session state"},
		{storeRoles, []string{policy.DeliveryLimit}, "counts each look against deferred messages and session state"},
		{storeRoles, []string{policy.DelayedRetry}, "hides deferred messages and session state for a while after each look"},
		{sessionRoles, []string{policy.Expires}, "makes relbus refuse sessions"},
		{sessionRoles, []string{policy.DelayedRetry}, "hides a session's messages from its next owner"},
		{sessionRoles, []string{policy.MessageTTL}, "expires the messages of waiting sessions"},
		{sessionRoles, lengthKeys, "limits how many messages can be set aside so that other sessions flow"},
		{sessionRoles, []string{policy.DeliveryLimit}, "counts each hand-over against a session's messages"},
		{partitions, []string{policy.DeliveryLimit, policy.DelayedRetry}, "makes relbus refuse partitions"},
		{partitions, []string{policy.Expires}, "deletes an idle partition with its messages"},
		{partitions, slices.Concat([]string{policy.MessageTTL}, lengthKeys), "limits what can wait for a partition's receiver"},
		{slices.Concat(delayRoles, sessionRoles, partitions), []string{policy.Overflow}, weakensOverflow},
		{[]naming.Role{roleSink}, []string{policy.Overflow}, stallsOldSink},
		{[]naming.Role{naming.RoleAttempts}, timeKeys, "can reset the count of a message's crashes"},
		{[]naming.Role{naming.RoleIdle}, []string{policy.Expires}, "switches a longer AutoDeleteOnIdle off"},
		{[]naming.Role{naming.RoleSettings}, retainKeys, "can erase stored settings and rules"},
		{[]naming.Role{naming.RoleSeen}, retainKeys, "can make duplicate detection forget ids"},
		{[]naming.Role{naming.RoleCancelled}, retainKeys, "can let cancelled schedules arrive"},
	}
)

// roleOf is "" for a queue that is neither relbus's own nor a dead-letter queue.
func roleOf(queue string) naming.Role {
	if h, ok := naming.ParseHelper(queue); ok {
		if h.Role == naming.RoleSchedule && strings.HasPrefix(h.Detail, "sink") {
			return roleSink
		}
		return h.Role
	}
	if _, ok := naming.ParseDeadLetterQueue(queue); ok {
		return roleDeadLetters
	}
	return ""
}

// bites reports whether a key of a policy's definition takes something from the queue.
func bites(key string, queue routing.Queue, definition routing.Table, version broker.Version) bool {
	if definition[key] == nil {
		return false
	}
	limits := policy.LimitsOf(broker.QueuePolicy{Queue: queue, Definition: definition}, version)
	switch key {
	case policy.MaxAge: // On a stream the policy wins over the argument, even where it is longer.
		allowed, _ := parseAge(definition[key])
		needed, isFinite := parseAge(queue.Arguments["x-max-age"])
		return !isFinite || allowed < needed
	case policy.Overflow:
		if roleOf(queue.Name) == roleSink {
			return queue.Arguments["x-max-length"] == int64(0) && !limits.DropsHead
		}
		return queue.Arguments["x-overflow"] == "reject-publish" && limits.DropsHead
	case policy.DeliveryLimit: // A lower argument is not the policy's doing.
		limits = policy.LimitsOf(broker.QueuePolicy{
			Queue: routing.Queue{Arguments: routing.Table{"x-queue-type": queue.Arguments["x-queue-type"]}}, Definition: definition,
		}, version)
	}
	return limits.FirstOf(key) != ""
}

// parseAge reads a stream's max-age, such as "7D", as seconds.
func parseAge(value any) (seconds float64, ok bool) {
	const day = 24 * time.Hour
	units := map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}
	text, _ := value.(string)
	if text == "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(text[:len(text)-1], 64)
	return n * units[text[len(text)-1]].Seconds(), err == nil
}
