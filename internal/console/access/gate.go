// Package access decides who may use the console, and sets the headers that keep a browser from being turned against it.
//
// A request must name one of the console's hosts, must not come from another origin, and must show a session's cookie.
// A session begins with the token in the printed link, or with a login. Only behind a proxy may there be neither.
package access

import (
	"cmp"
	"crypto/subtle"
	"crypto/x509"
	"embed"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/console/shell"
)

//go:embed templates
var files embed.FS

const (
	// TokenField is the name under which a link carries the token.
	TokenField = "token"
	// tokenUser and proxyUser stand in the log for someone who has no name.
	tokenUser, proxyUser = "link", "proxy"

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// Config says who may come in. With no Token, no Users and no TrustsProxy, nobody may.
type Config struct {
	// Token lets in whoever has it.
	Token string
	// Users may log in.
	Users *Users
	// TrustsProxy lets in everybody, unless there are Users.
	TrustsProxy bool
	// Hosts are the names by which the console may be reached, beside those of loopback and of the Certificate.
	Hosts       []string
	Certificate *x509.Certificate
	// Secure says that browsers use HTTPS.
	Secure bool
	// Port keeps apart the cookies of several consoles on one host.
	Port int
}

// Gate stands before a site.
type Gate struct {
	config   Config
	site     *shell.Site
	pages    *shell.Templates
	origins  *http.CrossOriginProtection
	sessions *sessions
	login    *login
}

// NewGate guards site.
func NewGate(c Config, site *shell.Site) *Gate {
	g := &Gate{
		config: c, site: site, pages: site.Templates(files, "templates/*.html", nil),
		origins: http.NewCrossOriginProtection(), sessions: newSessions(c.Port, c.Secure),
	}
	if c.Users != nil {
		g.login = &login{users: c.Users, sessions: g.sessions, attempts: newAttempts(), site: site, pages: g.pages}
	}
	return g
}

// ServeHTTP implements [http.Handler].
func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setHeaders(w.Header())
	switch {
	case !g.isOwnHost(r.Host):
		// No page: its stylesheet would be refused too.
		http.Error(w, "This console does not answer to that host name. If the name is its own, start it with that name among its hosts.", http.StatusMisdirectedRequest)
	case g.isFromElsewhere(r):
		g.refuse(w, r, http.StatusForbidden, "That request came from another site", "The console takes requests only from its own pages. Nothing was changed.")
	case strings.HasPrefix(r.URL.Path, shell.StaticPath) && r.Method == http.MethodGet:
		g.site.Assets().ServeHTTP(w, r)
	case g.login != nil && r.URL.Path == loginPath:
		g.login.ServeHTTP(w, r)
	case g.login != nil && r.URL.Path == logoutPath && r.Method == http.MethodPost:
		g.sessions.end(w, r)
		http.Redirect(w, r, loginPath, http.StatusSeeOther)
	case g.config.Token != "" && r.Method == http.MethodGet && r.URL.Query().Has(TokenField):
		g.swapToken(w, r)
	default:
		g.serveUser(w, r)
	}
}

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// isOwnHost stops DNS rebinding, in which a foreign name comes to stand for this address. The port may be a tunnel's.
func (g *Gate) isOwnHost(hostAndPort string) bool {
	host := (&url.URL{Host: hostAndPort}).Hostname()
	is := func(name string) bool { return strings.EqualFold(name, host) }
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() || is("localhost") {
		return true
	}
	return slices.ContainsFunc(g.config.Hosts, is) || g.config.Certificate != nil && g.config.Certificate.VerifyHostname(host) == nil
}

// isFromElsewhere lets another site do one thing: link to a page.
func (g *Gate) isFromElsewhere(r *http.Request) bool {
	if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	asPost := *r
	asPost.Method = http.MethodPost // The check passes every GET, which could then be timed or counted by a foreign script.
	return g.origins.Check(&asPost) != nil
}

// swapToken takes the token out of the address, so that a link copied from there does not carry it.
func (g *Gate) swapToken(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if subtle.ConstantTimeCompare([]byte(query.Get(TokenField)), []byte(g.config.Token)) != 1 {
		g.refuse(w, r, http.StatusUnauthorized, "That link is no longer valid", "Each run of the console has a link of its own. Open the one that it printed when it started.")
		return
	}
	g.sessions.begin(w, tokenUser, 0)
	query.Del(TokenField)
	next := url.URL{Path: r.URL.Path, RawQuery: query.Encode()}
	http.Redirect(w, r, localPath(next.String()), http.StatusSeeOther)
}

func (g *Gate) serveUser(w http.ResponseWriter, r *http.Request) {
	user, known := g.sessions.userOf(r)
	switch {
	case known:
		g.site.ServeHTTP(w, shell.WithUser(r, user))
	case g.login == nil && g.config.TrustsProxy:
		g.site.ServeHTTP(w, shell.WithUser(r, cmp.Or(r.Header.Get("X-Forwarded-User"), proxyUser)))
	case g.login == nil:
		g.refuse(w, r, http.StatusUnauthorized, "Open the console's link", "The console printed a link with a token when it started. Open that link in this browser.")
	case r.Method == http.MethodGet && r.Header.Get(shell.LiveHeader) == "":
		http.Redirect(w, r, loginPath+"?"+url.Values{"next": {r.URL.RequestURI()}}.Encode(), http.StatusSeeOther)
	default:
		g.refuse(w, r, http.StatusUnauthorized, "You are signed out", "Your session has ended. Load a page again to sign in.")
	}
}

func (g *Gate) refuse(w http.ResponseWriter, r *http.Request, status int, title, text string) {
	g.site.ServeBare(w, r, status, title, g.pages.With("refused.html", map[string]string{"Title": title, "Text": text}))
}

// localPath returns address if it is on this site, and otherwise the overview's. Browsers read "/\" as "//", and skip tabs.
func localPath(address string) string {
	if !strings.HasPrefix(address, "/") || strings.HasPrefix(address, "//") || strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r == '\\' }) {
		return "/"
	}
	return address
}
