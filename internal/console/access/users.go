package access

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/crypto/bcrypt"
)

const (
	// MaxUsersFile is the most bytes that a file of users may have.
	MaxUsersFile = 1 << 20
	// leastPassword is in characters, and mostPassword, which is bcrypt's limit, in bytes.
	leastPassword, mostPassword = 8, 72
	// mostCost keeps one login from taking many seconds.
	mostCost = 14
)

var userName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.@+-]{0,99}$`)

// Users are those who may log in.
type Users struct {
	hashes map[string][]byte
	// decoy is checked for an unknown name, so that the answer takes as long.
	decoy []byte
}

// ParseUsers reads lines of NAME:HASH, as "htpasswd -B" writes them. Its errors never quote the text.
func ParseUsers(text string) (*Users, error) {
	u := &Users{hashes: map[string][]byte{}}
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, hash, _ := strings.Cut(line, ":")
		switch cost, err := bcrypt.Cost([]byte(hash)); {
		case err != nil || !userName.MatchString(name):
			return nil, fmt.Errorf("line %d is not NAME:HASH with a bcrypt hash: make one with 'relbus console user NAME'", i+1)
		case cost > mostCost:
			return nil, fmt.Errorf("line %d has a bcrypt cost of %d, and the most is %d", i+1, cost, mostCost)
		case u.hashes[name] != nil:
			return nil, fmt.Errorf("line %d repeats a user: remove one of the two", i+1)
		}
		u.hashes[name], u.decoy = []byte(hash), []byte(hash)
	}
	if len(u.hashes) == 0 {
		return nil, errors.New("it has no user: add the line that 'relbus console user NAME' prints")
	}
	return u, nil
}

func (u *Users) check(name, password string) bool {
	hash, known := u.hashes[name]
	if !known {
		hash = u.decoy
	}
	return bcrypt.CompareHashAndPassword(hash, []byte(password)) == nil && known
}

// UserLine makes a user's line for [ParseUsers].
func UserLine(name, password string) (string, error) {
	switch {
	case !userName.MatchString(name):
		return "", errors.New("a user's name has up to 100 letters, digits and _.@+-, and starts with a letter or a digit")
	case utf8.RuneCountInString(password) < leastPassword || len(password) > mostPassword:
		return "", fmt.Errorf("a password has at least %d characters, and at most %d bytes", leastPassword, mostPassword)
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	return name + ":" + string(hash), err
}
