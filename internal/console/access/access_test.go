package access

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/relbus/relbus/internal/console/shell"
)

func gateWithAda(t *testing.T) *Gate {
	t.Helper()
	hash, _ := bcrypt.GenerateFromPassword([]byte("right"), bcrypt.MinCost)
	users, err := ParseUsers("ada:" + strings.Replace(string(hash), "$2a$", "$2y$", 1)) // As htpasswd writes it.
	if err != nil {
		t.Fatal(err)
	}
	site := shell.New(shell.Config{Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(site.Close)
	return NewGate(Config{Users: users}, site)
}

func tryLogin(g *Gate, from, password string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "http://localhost/login", strings.NewReader("name=ada&password="+password))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.RemoteAddr = from
	w := httptest.NewRecorder()
	g.ServeHTTP(w, r)
	return w
}

func TestLoginsAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gateWithAda(t)
		expect := func(want int, from, password string) {
			t.Helper()
			if got := tryLogin(g, from, password).Code; got != want {
				t.Errorf("%s with the %s password: status %d, want %d", from, password, got, want)
			}
		}
		for range attemptBurst {
			expect(http.StatusUnauthorized, "[2001:db8::1]:1", "wrong")
		}
		expect(http.StatusTooManyRequests, "[2001:db8::2]:2", "right")
		expect(http.StatusSeeOther, "192.0.2.1:1", "right")
		time.Sleep(attemptPause)
		expect(http.StatusSeeOther, "[2001:db8::1]:1", "right")
	})
}

func TestSessionEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gateWithAda(t)
		r := httptest.NewRequest(http.MethodGet, "http://localhost/changes", nil)
		r.Header.Set("Cookie", strings.Split(tryLogin(g, "192.0.2.1:1", "right").Header().Get("Set-Cookie"), ";")[0])
		for _, want := range []int{http.StatusOK, http.StatusSeeOther} {
			time.Sleep(loginLife - time.Minute)
			w := httptest.NewRecorder()
			if g.ServeHTTP(w, r); w.Code != want {
				t.Errorf("status %d, want %d", w.Code, want)
			}
		}
	})
}

func TestLocalPath(t *testing.T) {
	for address, want := range map[string]string{
		"/entity?queue=a%2Fb": "/entity?queue=a%2Fb", "": "/", "//other.example": "/", `/\other.example`: "/", "/\t/other.example": "/", "https://other.example": "/",
	} {
		if got := localPath(address); got != want {
			t.Errorf("%q: got %q, want %q", address, got, want)
		}
	}
}
