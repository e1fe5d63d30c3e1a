package auth

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"
	"time"
)

// errWrongKey does not say which was wrong, so that names cannot be probed.
var errWrongKey = errors.New("the key's name or the key is wrong: compare the connection string with the gateway's key file")

// forever is when a login expires: the last second that the protocol's dates can hold.
var forever = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)

// Keyring holds the keys that a gateway accepts. It never changes.
type Keyring struct {
	byName map[string]*Key // In lower case, as Azure ignores the case of a key's name.
	// decoy stands in for an unknown name, so that refusing one takes as long as refusing a wrong secret.
	decoy *Key
}

// NewKeyring checks the keys. There must be at least one.
func NewKeyring(keys ...Key) (*Keyring, error) {
	if len(keys) == 0 {
		return nil, errors.New("there are no keys: 'relbus key create' makes one")
	}
	r := &Keyring{byName: map[string]*Key{}, decoy: new(NewKey("", 0))}
	for i, key := range keys {
		label := fmt.Sprintf("key number %d", i+1)
		if keyName.MatchString(key.Name) {
			label = fmt.Sprintf("the key %q", key.Name)
		}
		if err := key.check(); err != nil {
			return nil, fmt.Errorf("%s: %w", label, err)
		}
		name := strings.ToLower(key.Name)
		if r.byName[name] != nil {
			return nil, fmt.Errorf("%s: another key has that name: rename one", label)
		}
		r.byName[name] = &key
	}
	return r, nil
}

// Verify checks a shared access signature, and returns what it proves.
func (r *Keyring) Verify(text string, now time.Time) (Claim, error) {
	t, err := parseToken(text)
	if err != nil {
		return Claim{}, err
	}
	key, err := r.find(t.keyName, t.signature, t.sign)
	if err != nil {
		return Claim{}, err
	}
	claim := Claim{KeyName: key.Name, Expires: t.expires, key: key, path: t.path}
	if err := claim.checkExpiry(now); err != nil {
		return Claim{}, err
	}
	return claim, nil
}

// Login checks a name and its secret, as SASL PLAIN carries them. The claim does not expire.
func (r *Keyring) Login(name, secret string) (Claim, error) {
	digest := func(secret string) []byte { return new(sha256.Sum256([]byte(secret)))[:] } // Hides the secret's length.
	key, err := r.find(name, digest(secret), digest)
	if err != nil {
		return Claim{}, err
	}
	return Claim{KeyName: key.Name, Expires: forever, key: key}, nil
}

// find returns the key of this name if prove makes proof of one of its secrets. It does the same work whatever the answer.
func (r *Keyring) find(name string, proof []byte, prove func(secret string) []byte) (*Key, error) {
	key := cmp.Or(r.byName[strings.ToLower(name)], r.decoy)
	matches := subtle.ConstantTimeCompare(proof, prove(key.Primary)) |
		subtle.ConstantTimeCompare(proof, prove(cmp.Or(key.Secondary, key.Primary)))
	if matches == 0 || key == r.decoy {
		return nil, errWrongKey
	}
	return key, nil
}
