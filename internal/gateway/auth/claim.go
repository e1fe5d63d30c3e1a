package auth

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/relbus/relbus/mapping"
)

// Target is what a client asks for.
type Target struct {
	// Path is the address as the client gave it, without scheme and host: "events/Subscriptions/audit/$management".
	Path string
	// Entity is what the path leads to. A queue and a topic count alike. It is zero for the namespace as a whole.
	Entity mapping.Ref
}

// Claim is what a token or a login has proved. The zero Claim allows nothing.
type Claim struct {
	KeyName string
	Expires time.Time

	key  *Key
	path string // The token is for this path and all under it.
}

// Check says why the claim gives none of the rights in need over t, or returns nil.
func (c Claim) Check(need Right, t Target, now time.Time) error {
	switch {
	case c.key == nil:
		return errNoToken
	case !c.isFor(t.Path):
		return fmt.Errorf("the token is for %.300q, not for %.300q: sign one for that path", c.path, t.Path)
	case !c.key.Rights.grantsAny(need):
		return fmt.Errorf("the key %q lacks the right %s: use a key that has it", c.KeyName, strings.Join(need.Names(), " or "))
	case !c.key.covers(t.Entity):
		return fmt.Errorf("the key %q is not for %.300q: add that to its entities, or use another key", c.KeyName, t.Path)
	}
	return c.checkExpiry(now)
}

func (c Claim) checkExpiry(now time.Time) error {
	if now.Before(c.Expires) {
		return nil
	}
	return fmt.Errorf("the token expired at %s, and the gateway's clock says %s: renew it", c.Expires.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
}

// isFor compares whole segments. It ignores case, because some SDKs lower a path before they sign it.
func (c Claim) isFor(path string) bool {
	return c.path == "" || strings.HasPrefix(strings.ToLower(strings.Trim(path, "/"))+"/", strings.ToLower(c.path)+"/")
}

// MaxClaims is the most unexpired tokens, for different keys or paths, that one connection may hold.
const MaxClaims = 4096

// Claims are those of one connection. The zero value is empty, and it is safe for concurrent use.
type Claims struct {
	mu   sync.RWMutex // Guards held.
	held map[claimID]Claim
}

type claimID struct {
	key  *Key
	path string
}

// Add keeps a claim, in place of one for the same key and path that ends sooner.
func (cs *Claims) Add(c Claim, now time.Time) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	id := claimID{c.key, strings.ToLower(c.path)}
	earlier, renews := cs.held[id]
	if !renews && len(cs.held) >= MaxClaims {
		maps.DeleteFunc(cs.held, func(_ claimID, c Claim) bool { return !now.Before(c.Expires) })
		if len(cs.held) >= MaxClaims {
			return fmt.Errorf("the connection holds %d tokens, which is the limit: open another connection", MaxClaims)
		}
	}
	if cs.held == nil {
		cs.held = map[claimID]Claim{}
	}
	if c.Expires.After(earlier.Expires) {
		cs.held[id] = c
	}
	return nil
}

// Check returns the time until which the claims give one of the rights in need over t, or says why they do not.
func (cs *Claims) Check(need Right, t Target, now time.Time) (until time.Time, _ error) {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	var refusal error
	for _, c := range cs.held {
		if !c.isFor(t.Path) {
			continue
		}
		if err := c.Check(need, t, now); err != nil {
			refusal = err
		} else if c.Expires.After(until) {
			until = c.Expires
		}
	}
	switch {
	case !until.IsZero():
		return until, nil
	case refusal != nil:
		return until, refusal
	}
	return until, fmt.Errorf("the connection has no token for %.300q: put one to $cbs first", t.Path)
}

// Valid reports whether any claim is unexpired.
func (cs *Claims) Valid(now time.Time) bool {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	for _, c := range cs.held {
		if now.Before(c.Expires) {
			return true
		}
	}
	return false
}
