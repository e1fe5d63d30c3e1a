// Package auth decides who may do what through the gateway: named keys, the
// shared access signatures made with them, and the claims that those prove.
//
// It does no I/O and reads no clock. No error quotes a key or a signature, so
// each can be logged, and sent to the client.
package auth

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/relbus/relbus/mapping"
)

// Right is a set of things that a key may do.
type Right uint8

// The rights. Manage includes the other two.
const (
	Send Right = 1 << iota
	Listen
	Manage
)

// rightNames is in the order of the rights' bits.
var rightNames = []string{"Send", "Listen", "Manage"}

// ParseRights reads the names of rights, in any case.
func ParseRights(names []string) (Right, error) {
	var rights Right
	for _, name := range names {
		bit := slices.IndexFunc(rightNames, func(known string) bool { return strings.EqualFold(known, strings.TrimSpace(name)) })
		if bit < 0 {
			return 0, errors.New("a right is unknown: use Send, Listen or Manage")
		}
		rights |= 1 << bit
	}
	return rights, nil
}

// Names lists the rights in the set.
func (r Right) Names() []string {
	var names []string
	for bit, name := range rightNames {
		if r&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// grantsAny reports whether r includes at least one of need.
func (r Right) grantsAny(need Right) bool { return r&Manage != 0 || r&need != 0 }

// AllEntities stands, in [Key.Entities], for every entity and for the lists of them.
const AllEntities = "*"

// minSecret keeps a key from being guessed from a token that was overheard. Azure's keys have 44 characters.
const minSecret = 32

// Key is a name with its rights, and one or two secrets. Either secret is accepted, so that one can be replaced while
// clients use the other.
type Key struct {
	Name   string
	Rights Right
	// Entities has queues, topics (each with its subscriptions), TOPIC/Subscriptions/NAME, or [AllEntities].
	Entities []string
	// Secondary may be empty.
	Primary, Secondary string
}

// NewKey makes a key with two random secrets. With no entities it is for all.
func NewKey(name string, rights Right, entities ...string) Key {
	if len(entities) == 0 {
		entities = []string{AllEntities}
	}
	return Key{Name: name, Rights: rights, Entities: entities, Primary: newSecret(), Secondary: newSecret()}
}

// Rotated returns the key with a new primary secret. The old primary becomes the secondary, and the old secondary is dropped.
func (k Key) Rotated() Key {
	k.Primary, k.Secondary = newSecret(), k.Primary
	return k
}

func newSecret() string {
	var secret [32]byte
	rand.Read(secret[:])
	return base64.StdEncoding.EncodeToString(secret[:])
}

// ConnectionString is what Azure's SDKs take, with the primary secret. The emulator's form makes them speak AMQP without TLS.
func (k Key) ConnectionString(host string, emulator bool) string {
	text := "Endpoint=sb://" + host + ";SharedAccessKeyName=" + k.Name + ";SharedAccessKey=" + k.Primary
	if emulator {
		text += ";UseDevelopmentEmulator=true"
	}
	return text
}

var keyName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,256}$`)

func (k Key) check() error {
	switch {
	case !keyName.MatchString(k.Name):
		return errors.New("a key's name goes into connection strings, so it needs 1 to 256 characters, of A-Z, a-z, 0-9, '.', '-' and '_'")
	case k.Rights == 0:
		return errors.New("it has no rights: give it Send, Listen or Manage")
	case len(k.Entities) == 0:
		return errors.New(`it has no entities: list them, or write entities: ["*"] for all`)
	}
	for _, entity := range k.Entities {
		if entity != AllEntities && (strings.Contains(entity, "*") || entity == "" || strings.Trim(entity, "/ ") != entity) {
			return fmt.Errorf(`the entity %.80q is no name: write QUEUE, TOPIC, TOPIC/Subscriptions/NAME, or "*" alone for all`, entity)
		}
	}
	if err := checkSecret("primaryKey", k.Primary); err != nil || k.Secondary == "" {
		return err
	}
	return checkSecret("secondaryKey", k.Secondary)
}

func checkSecret(field, secret string) error {
	switch {
	case len(secret) < minSecret:
		return fmt.Errorf("its %s has %d characters, and needs %d or more: 'relbus key create' makes one", field, len(secret), minSecret)
	case strings.ContainsFunc(secret, func(r rune) bool { return r == ';' || r <= ' ' || r >= unicode.MaxASCII }):
		return fmt.Errorf("its %s has a space, a ';' or a character beyond ASCII, which a connection string cannot carry: remove it", field)
	}
	return nil
}

// subscriptionPath splits TOPIC/Subscriptions/NAME.
var subscriptionPath = regexp.MustCompile(`^(.+)/(?i:subscriptions)/([^/]+)$`)

// covers compares names exactly, since to RabbitMQ "orders" and "Orders" are two entities. The zero Ref is the namespace.
func (k Key) covers(ref mapping.Ref) bool {
	return slices.ContainsFunc(k.Entities, func(entity string) bool {
		switch {
		case entity == AllEntities:
			return true
		case ref.Kind != mapping.KindSubscription:
			return entity == ref.Name && !subscriptionPath.MatchString(entity)
		}
		parts := subscriptionPath.FindStringSubmatch(entity)
		return entity == ref.Topic || parts != nil && parts[1] == ref.Topic && parts[2] == ref.Name
	})
}
