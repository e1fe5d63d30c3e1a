package names

import (
	"net/url"
	"slices"
	"strings"

	"github.com/relbus/relbus/mapping"
)

// SubQueue is a queue beside an entity's own. The values are those of servicebus.SubQueue.
type SubQueue int

// The sub-queues. Zero is the entity's own queue.
const (
	DeadLetters SubQueue = iota + 1
	TransferDeadLetters
)

// Path is what an address of the service bus leads to.
type Path struct {
	// Ref is a subscription or else a queue, since an address does not tell a topic from that.
	Ref      mapping.Ref
	SubQueue SubQueue
}

// ParsePath reads an address such as "q", "t/Subscriptions/s", "/q/$DeadLetterQueue" or
// "sb://host/q/$Transfer/$DeadLetterQueue". The fixed words may be in any case. It does not check the names.
func ParsePath(address string) Path {
	if !strings.Contains(address, "/") {
		return Path{Ref: mapping.QueueRef(address)}
	}
	if u, err := url.Parse(address); err == nil && u.Scheme != "" && u.Host != "" {
		address = u.Path
	}
	var p Path
	words := strings.Split(strings.Trim(address, "/"), "/")
	cutLast := func(word string) bool {
		isLast := len(words) > 1 && strings.EqualFold(words[len(words)-1], word)
		if isLast {
			words = words[:len(words)-1]
		}
		return isLast
	}
	if cutLast("$DeadLetterQueue") {
		if p.SubQueue = DeadLetters; cutLast("$Transfer") {
			p.SubQueue = TransferDeadLetters
		}
	}
	p.Ref = mapping.QueueRef(strings.Join(words, "/"))
	for i, word := range slices.Backward(words[:len(words)-1]) {
		if i > 0 && strings.EqualFold(word, "Subscriptions") {
			p.Ref = mapping.SubscriptionRef(strings.Join(words[:i], "/"), strings.Join(words[i+1:], "/"))
			break
		}
	}
	return p
}

// Address is the inverse of ParsePath for an entity's own queue.
func Address(ref mapping.Ref) string {
	if ref.Kind == mapping.KindSubscription {
		return ref.Topic + "/Subscriptions/" + ref.Name
	}
	return ref.Name
}
