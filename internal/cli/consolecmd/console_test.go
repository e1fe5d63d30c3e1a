package consolecmd_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/consolecmd"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/gateway/port"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(ctx context.Context, stdin string, stdout, stderr io.Writer, args ...string) error {
	env := command.NewEnv(strings.NewReader(stdin), stdout, stderr, func(string) string { return "" })
	defer env.Close(ctx)
	root := &cobra.Command{Use: "relbus", SilenceErrors: true, SilenceUsage: true}
	env.AddConnectionFlags(root)
	root.AddCommand(consolecmd.Console(env))
	root.SetArgs(append([]string{"console", "--url", "memory://" + rand.Text()}, args...))
	return root.ExecuteContext(ctx)
}

// served is a console on a bus in memory, with a client that keeps cookies and follows no redirect.
type served struct {
	view.Console
	t         *testing.T
	origin    string
	client    *http.Client
	transport *http.Transport
	// stop ends the console, and returns its log.
	stop func() string
}

func serve(t *testing.T, args ...string) *served {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	stdout, printed := io.Pipe()
	var log bytes.Buffer
	ended := make(chan error, 1)
	go func() {
		err := run(ctx, "", printed, &log, append([]string{"--json", "--listen", "127.0.0.1:0"}, args...)...)
		printed.CloseWithError(err)
		ended <- err
	}()
	jar, _ := cookiejar.New(nil)
	s := &served{t: t, transport: &http.Transport{DisableKeepAlives: true}}
	s.client = &http.Client{Jar: jar, Transport: s.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	s.stop = sync.OnceValue(func() string {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		return log.String()
	})
	t.Cleanup(func() { s.stop() })
	must(t, json.NewDecoder(stdout).Decode(&s.Console))
	s.origin = "http://" + s.Listen
	return s
}

// enter opens the printed link.
func (s *served) enter() *served {
	s.t.Helper()
	link, err := url.Parse(s.URL)
	must(s.t, err)
	s.do(http.StatusSeeOther, link.RequestURI(), "")
	return s
}

// do makes a POST if there is a form, and otherwise a GET. Headers are names and values in turn.
func (s *served) do(want int, path, form string, headers ...string) (http.Header, string) {
	s.t.Helper()
	method := http.MethodGet
	if form != "" {
		method = http.MethodPost
	}
	r, err := http.NewRequest(method, s.origin+path, strings.NewReader(form))
	must(s.t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := s.client.Do(r)
	must(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(s.t, err)
	if response.StatusCode != want {
		s.t.Errorf("%s %s %q: status %d, want %d", method, path, headers, response.StatusCode, want)
	}
	if policy := response.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		s.t.Errorf("%s %s has the policy %q", method, path, policy)
	}
	return response.Header, string(body)
}

const newMail, mail = "kind=queue&name=mail", "/entity?queue=mail"

func TestTokenIsSwappedForACookie(t *testing.T) {
	s := serve(t)
	link, _ := url.Parse(s.URL)
	token := link.Query().Get("token")
	for _, path := range []string{"/", "/entities", "/nowhere", "/?token=", "/?token=" + token[1:]} {
		if _, body := s.do(http.StatusUnauthorized, path, ""); strings.Contains(body, "memory") {
			t.Errorf("%s names the broker to a stranger", path)
		}
	}
	s.do(http.StatusUnauthorized, "/entity/new", newMail)
	s.do(http.StatusOK, "/static/console.css", "")

	header, _ := s.do(http.StatusSeeOther, "/entities?q=a&token="+token, "")
	if to, cookie := header.Get("Location"), header.Get("Set-Cookie"); to != "/entities?q=a" || strings.Contains(cookie, token) || !strings.Contains(cookie, "HttpOnly") {
		t.Errorf("the link leads to %s with the cookie %s", to, cookie)
	}
	s.do(http.StatusOK, "/", "")
	s.do(http.StatusNotFound, mail, "")
	s.do(http.StatusSeeOther, "/entity/new", newMail)
	s.do(http.StatusOK, mail, "")
	if log := s.stop(); strings.Contains(log, token) || !strings.Contains(log, `"what":"Created the queue mail."`) {
		t.Errorf("the log has the token, or lacks the change:\n%s", log)
	}
}

func TestOtherOriginsAndHostsAreRefused(t *testing.T) {
	s := serve(t, "--host", "bus.example").enter()
	for _, foreign := range [][]string{{"Origin", "http://other.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
		s.do(http.StatusForbidden, "/entity/new", newMail, foreign...)
		s.do(http.StatusForbidden, "/entities", "", foreign...)
	}
	s.do(http.StatusForbidden, "/entity/new", newMail, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document")
	s.do(http.StatusOK, "/entities", "", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document")
	for _, host := range []string{"other.example", "localhost.other.example:80", "bus.example.other.example"} {
		s.do(http.StatusMisdirectedRequest, "/static/console.css", "", "Host", host)
		s.do(http.StatusMisdirectedRequest, "/entity/new", newMail, "Host", host)
	}
	for _, host := range []string{"localhost:1", "[::1]:2", "BUS.example"} {
		s.do(http.StatusOK, "/static/console.css", "", "Host", host)
	}
	s.do(http.StatusNotFound, mail, "")
}

func TestReadOnlyRefusesEveryChange(t *testing.T) {
	s := serve(t, "--read-only").enter()
	for _, path := range []string{"new", "delete", "repair", "settings", "status", "rule", "rule/delete"} {
		s.do(http.StatusForbidden, "/entity/"+path+"?queue=mail", newMail)
		s.do(http.StatusForbidden, "/entity/"+path+"?queue=mail", "")
	}
	s.do(http.StatusMethodNotAllowed, mail, newMail)
	s.do(http.StatusNotFound, mail, "")
}

func TestBadRequestsChangeNothing(t *testing.T) {
	s := serve(t).enter()
	s.do(http.StatusSeeOther, "/entity/new", newMail)
	for _, path := range []string{"/entity", "/entity?queue=", "/entities?page=0", "/entities?sort=size", "/entities?concern=all"} {
		s.do(http.StatusBadRequest, path, "")
	}
	s.do(http.StatusOK, "/entities?page=9223372036854775807", "")
	s.do(http.StatusRequestEntityTooLarge, "/entity/new", "kind=queue&name="+strings.Repeat("x", shell.MaxBody-15))
	for path, want := range map[string]string{
		"/entity/new":                 "already exists",
		"/entity/delete?queue=mail":   "confirm it first",
		"/entity/settings?queue=mail": "has changed since",
	} {
		header, _ := s.do(http.StatusSeeOther, path, newMail+"&lockDuration=7s")
		if _, body := s.do(http.StatusOK, header.Get("Location"), ""); !strings.Contains(body, want) {
			t.Errorf("%s does not say %q", path, want)
		}
	}
	if _, body := s.do(http.StatusOK, mail, ""); strings.Contains(body, "<dd>7s") {
		t.Error("the queue was changed")
	}
	if log := s.stop(); strings.Count(log, `"change failed"`) != 3 {
		t.Errorf("the log lacks the failures:\n%s", log)
	}
}

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// usersFile has ada, in a file as Windows saves it.
func usersFile(t *testing.T) string {
	t.Helper()
	var line strings.Builder
	must(t, run(t.Context(), "correct horse\r\n", &line, io.Discard, "user", "ada"))
	return writeFile(t, []byte("\ufeff# Operators\r\n"+strings.TrimSpace(line.String())+"\r\n"))
}

func TestLoginOverTLS(t *testing.T) {
	certificate, authority, err := port.NewCertificate(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(t, err)
	s := serve(t, "--users", usersFile(t),
		"--tls-cert", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})),
		"--tls-key", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	s.origin, s.transport.TLSClientConfig = "https://"+s.Listen, &tls.Config{RootCAs: x509.NewCertPool()}
	s.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(authority)
	if !strings.HasPrefix(s.URL, "https://") || strings.Contains(s.URL, "token") {
		t.Errorf("the link is %s", s.URL)
	}

	if header, _ := s.do(http.StatusSeeOther, "/entities?token=", ""); !strings.HasPrefix(header.Get("Location"), "/login?next=%2Fentities") {
		t.Errorf("a stranger is sent to %s", header.Get("Location"))
	}
	s.do(http.StatusUnauthorized, "/entity/new", newMail, "X-Forwarded-User", "ada")
	s.do(http.StatusUnauthorized, "/login", "name=ada&password=wrong")
	s.do(http.StatusUnauthorized, "/login", "name=bob&password=correct+horse")
	header, _ := s.do(http.StatusSeeOther, "/login", "name=ada&password=correct+horse&next=//other.example")
	cookie := header.Get("Set-Cookie")
	if header.Get("Location") != "/" || !strings.Contains(cookie, "Secure") {
		t.Errorf("the login leads to %s with the cookie %s", header.Get("Location"), cookie)
	}
	s.do(http.StatusSeeOther, "/entity/new", newMail)
	s.do(http.StatusSeeOther, "/logout", "x")
	s.do(http.StatusUnauthorized, "/entity/new", newMail, "Cookie", strings.Split(cookie, ";")[0])
	if log := s.stop(); strings.Contains(log, "horse") || !strings.Contains(log, `"msg":"change","user":"ada"`) {
		t.Errorf("the log has the password, or lacks the user's change:\n%s", log)
	}
}

func TestBehindAProxy(t *testing.T) {
	s := serve(t, "--behind-proxy", "--host", "bus.example")
	s.do(http.StatusSeeOther, "/entity/new", newMail, "Host", "bus.example", "Origin", "https://bus.example", "X-Forwarded-User", "grace")
	s.do(http.StatusMisdirectedRequest, "/", "", "Host", "other.example")
	if log := s.stop(); s.URL != "https://bus.example/" || !strings.Contains(log, `"user":"grace"`) {
		t.Errorf("the link is %s, and the log:\n%s", s.URL, log)
	}
}

func TestUnsafeFlagsAreRefused(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // A console that did start would end at once.
	for args, want := range map[string]string{
		"--listen :0":                               "needs a login and TLS",
		"--listen 0.0.0.0:0 --users u":              "needs a login and TLS",
		"--listen [::]:0 --tls-cert c --tls-key k":  "needs a login and TLS",
		"--listen 8672":                             "write HOST:PORT",
		"--behind-proxy":                            "needs --host",
		"--behind-proxy --host https://bus.example": "no host name",
		"--backlog 0":                               "at least 1",
	} {
		if err := run(ctx, "", io.Discard, io.Discard, strings.Fields(args)...); ops.FailureOf(err) != ops.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
	for text, want := range map[string]string{"": "has no user", "\nada:secret": "line 2 is not NAME:HASH"} {
		err := run(ctx, "", io.Discard, io.Discard, "--listen", "127.0.0.1:0", "--users", writeFile(t, []byte(text)))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("users %q: got %v, want %q", text, err, want)
		}
	}
	if err := run(t.Context(), "short\n", io.Discard, io.Discard, "user", "ada"); ops.FailureOf(err) != ops.Invalid {
		t.Errorf("a short password: got %v", err)
	}
}
