package access

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"strconv"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const mostSessions = 1000

type session struct {
	user string
	// ends is zero for a session that lasts as long as the process.
	ends time.Time
}

// sessions are the browsers that have come in. They are kept by digest, so that the time of a look-up tells nothing of a cookie.
type sessions struct {
	cookie   string
	secure   bool
	byDigest *lru.Cache[[sha256.Size]byte, session]
}

func newSessions(port int, secure bool) *sessions {
	s := &sessions{cookie: "relbus_session_" + strconv.Itoa(port), secure: secure}
	if secure {
		s.cookie = "__Host-" + s.cookie // Then no sibling domain can set it.
	}
	s.byDigest, _ = lru.New[[sha256.Size]byte, session](mostSessions) // It fails only for a size under 1.
	return s
}

// begin starts a session that lasts for life, or for good if that is 0.
func (s *sessions) begin(w http.ResponseWriter, user string, life time.Duration) {
	id, begun := rand.Text(), session{user: user}
	if life > 0 {
		begun.ends = time.Now().Add(life)
	}
	s.byDigest.Add(sha256.Sum256([]byte(id)), begun)
	s.setCookie(w, id, 0)
}

func (s *sessions) userOf(r *http.Request) (user string, ok bool) {
	for _, cookie := range r.CookiesNamed(s.cookie) {
		if found, ok := s.byDigest.Get(sha256.Sum256([]byte(cookie.Value))); ok && (found.ends.IsZero() || time.Now().Before(found.ends)) {
			return found.user, true
		}
	}
	return "", false
}

func (s *sessions) end(w http.ResponseWriter, r *http.Request) {
	for _, cookie := range r.CookiesNamed(s.cookie) {
		s.byDigest.Remove(sha256.Sum256([]byte(cookie.Value)))
	}
	s.setCookie(w, "", -1)
}

func (s *sessions) setCookie(w http.ResponseWriter, value string, maxAge int) {
	// Lax, so that a link from a chat or an alert opens its page.
	http.SetCookie(w, &http.Cookie{Name: s.cookie, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true, Secure: s.secure, SameSite: http.SameSiteLaxMode})
}
