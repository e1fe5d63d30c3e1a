package receive

import (
	"maps"
	"slices"
)

// Held counts, for each RabbitMQ queue, the messages that the client has locked or prefetched.
func (s *Service) Held(byQueue map[string]int) {
	s.mu.Lock()
	consumers := slices.Collect(maps.Values(s.byID))
	s.mu.Unlock()
	for _, c := range consumers {
		for _, m := range c.inventory.snapshot() {
			byQueue[m.channel.queue]++
		}
	}
}
