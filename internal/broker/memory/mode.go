package memory

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// The releases of RabbitMQ that the offline broker tells apart.
var (
	defaultVersion = broker.Version{4, 2, 5}
	// Release 4.3 remade how a quorum queue counts, delays and purges messages.
	version43 = broker.Version{4, 3, 0}
	// The delayed-retry keys were queue arguments in 4.3.0, and became policy keys one release later.
	versionDelayedRetryPolicy = broker.Version{4, 3, 1}
	versionFewHashes          = broker.Version{4, 3, 5}
)

// maxHashes is how many "#" words a topic binding may have from versionFewHashes on.
const maxHashes = 2

// Mode says which RabbitMQ a Broker stands for. The zero value is 4.2.5 with no limits.
type Mode struct {
	// Version is the release to model, and what Conn.Version reports. One before 4.2.5 behaves as that does.
	Version broker.Version
	// NoStreams makes the declaring of a stream fail with broker.ErrNoStreams.
	NoStreams bool
	// MaxQueues, if not 0, is how many queues may exist, exclusive ones included.
	// Declaring another fails with broker.ErrQueueLimit.
	MaxQueues int
}

// SetMode replaces the whole mode, for open connections too. What exists stays.
func (b *Broker) SetMode(mode Mode) {
	b.mu.Lock()
	defer b.unlock()
	mode.Version = cmp.Or(mode.Version, defaultVersion)
	b.mode, b.is43 = mode, mode.Version.AtLeast(version43)
}

// Mode returns the mode, so that a test can change one part of it.
func (b *Broker) Mode() Mode {
	b.mu.Lock()
	defer b.unlock()
	return b.mode
}

// admitQueue refuses a new queue that the mode rules out.
func (b *Broker) admitQueue(name, kind string) error {
	switch {
	case b.mode.NoStreams && kind == streamQueue:
		return fmt.Errorf("%w: cannot declare stream %q", broker.ErrNoStreams, name)
	case b.mode.MaxQueues > 0 && len(b.queues) >= b.mode.MaxQueues:
		return fmt.Errorf("%w: cannot declare queue %q, since the limit is %d", broker.ErrQueueLimit, name, b.mode.MaxQueues)
	}
	return nil
}

// admitBinding refuses a binding that the modelled release would. It leaves a missing end to the router.
func (b *Broker) admitBinding(binding routing.Binding) error {
	if !b.mode.Version.AtLeast(versionFewHashes) {
		return nil
	}
	hashes := 0
	for word := range strings.SplitSeq(binding.Key, ".") {
		if word == "#" {
			hashes++
		}
	}
	source, _ := b.router.Exchange(binding.Source)
	_, hasDestination := b.queues[binding.Destination]
	if binding.ToExchange {
		_, hasDestination = b.router.Exchange(binding.Destination)
	}
	if hashes > maxHashes && source.Type == routing.Topic && hasDestination {
		return refuse(broker.CodePrecondition, "the topic binding key %q has %d '#' wildcards, and RabbitMQ %v allows %d",
			binding.Key, hashes, b.mode.Version, maxHashes)
	}
	return nil
}
