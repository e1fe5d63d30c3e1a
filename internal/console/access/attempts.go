package access

import (
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

const (
	// One client may try attemptBurst times, and then once in each attemptPause.
	attemptBurst = 10
	attemptPause = 30 * time.Second
	// attemptsPerSecond is for all clients together. It bounds the processor time that hashing takes.
	attemptsPerSecond = 5
	mostClients       = 10_000
)

// attempts limits logins.
type attempts struct {
	byClient *lru.Cache[netip.Prefix, *rate.Limiter]
	all      *rate.Limiter
}

func newAttempts() *attempts {
	byClient, _ := lru.New[netip.Prefix, *rate.Limiter](mostClients) // It fails only for a size under 1.
	return &attempts{byClient: byClient, all: rate.NewLimiter(attemptsPerSecond, 2*attemptBurst)}
}

func (a *attempts) allow(remoteAddress string) bool {
	client, fresh := clientOf(remoteAddress), rate.NewLimiter(rate.Every(attemptPause), attemptBurst)
	limiter, known, _ := a.byClient.PeekOrAdd(client, fresh)
	if !known {
		limiter = fresh
	}
	return limiter.Allow() && a.all.Allow()
}

// clientOf takes an IPv6 network for one client, since one machine is given a whole /64.
func clientOf(remoteAddress string) netip.Prefix {
	remote, _ := netip.ParseAddrPort(remoteAddress) // Those that cannot be read share one limit.
	address := remote.Addr().Unmap()
	client, _ := address.Prefix(min(address.BitLen(), 64))
	return client
}
