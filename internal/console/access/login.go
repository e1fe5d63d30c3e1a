package access

import (
	"net/http"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/console/shell"
)

const (
	loginPath, logoutPath = "/login", "/logout"
	loginLife             = 12 * time.Hour
	mostLoginBytes        = 16 << 10
)

// login is the page on which a user begins a session.
type login struct {
	users    *Users
	sessions *sessions
	attempts *attempts
	site     *shell.Site
	pages    *shell.Templates
}

type loginForm struct{ Name, Next, Failure string }

func (l *login) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, mostLoginBytes)
	err := r.ParseForm()
	form := loginForm{Name: r.PostForm.Get("name"), Next: localPath(r.Form.Get("next"))}
	status := http.StatusOK
	switch {
	case r.Method != http.MethodPost:
	case err != nil:
		status, form.Failure = http.StatusBadRequest, "The form is too large, or cannot be read."
	case !l.attempts.allow(r.RemoteAddr):
		w.Header().Set("Retry-After", strconv.Itoa(int(attemptPause.Seconds())))
		status, form.Failure = http.StatusTooManyRequests, "There have been too many attempts. Wait a minute, and try again."
	case !l.users.check(form.Name, r.PostForm.Get("password")):
		l.site.Log.Warn("login refused", "from", r.RemoteAddr) // Not the name, which may be a password in the wrong field.
		status, form.Failure = http.StatusUnauthorized, "The name or the password is wrong."
	default:
		l.site.Log.Info("login", "user", form.Name, "from", r.RemoteAddr)
		l.sessions.begin(w, form.Name, loginLife)
		http.Redirect(w, r, form.Next, http.StatusSeeOther)
		return
	}
	l.site.ServeBare(w, r, status, "Sign in", l.pages.With("login.html", form))
}
