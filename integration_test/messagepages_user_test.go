package integration_test

import (
	"bytes"
	"cmp"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"golang.org/x/net/html"

	"github.com/relbus/relbus/internal/console/messagepages"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/servicebus"
)

// onPages runs a test of the console's message pages offline and on RabbitMQ.
func onPages(t *testing.T, test func(*fixture, *pageUser)) {
	t.Helper()
	t.Parallel()
	runOn(t, []string{"offline", "quorum"}, true, func(_ *testing.T, f *fixture) { test(f, newPageUser(f, false)) })
}

// pageUser follows the links and submits the forms of the message pages, as a browser without scripts would.
type pageUser struct {
	f    *fixture
	site *shell.Site

	mu  sync.Mutex
	log bytes.Buffer
}

func newPageUser(f *fixture, readOnly bool) *pageUser {
	u := &pageUser{f: f}
	conn := ops.Conn{Client: func() (*servicebus.Client, error) { return f.Client, nil }, Timeout: receiveDeadline}
	u.site = shell.New(shell.Config{Conn: conn, ReadOnly: readOnly, Log: slog.New(slog.NewTextHandler(u, nil))})
	messagepages.Register(u.site)
	f.t.Cleanup(u.site.Close)
	return u
}

func (u *pageUser) Write(line []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.log.Write(line)
}

func (u *pageUser) logged(text string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return strings.Count(u.log.String(), text)
}

// shownPage is an answer, after any redirects.
type shownPage struct {
	*httptest.ResponseRecorder
	user    *pageUser
	address string
	root    *html.Node
}

func (u *pageUser) open(address string) *shownPage {
	u.f.t.Helper()
	return u.request(httptest.NewRequestWithContext(u.f.ctx, http.MethodGet, address, nil))
}

// post sends a form. The field "file" goes as a file.
func (u *pageUser) post(address string, form url.Values) *shownPage {
	u.f.t.Helper()
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	for name, values := range form {
		for _, value := range values {
			if name != "file" {
				u.f.ok(parts.WriteField(name, value))
				continue
			}
			part, err := parts.CreateFormFile(name, "upload.bin")
			u.f.ok(err)
			_, _ = io.WriteString(part, value)
		}
	}
	u.f.ok(parts.Close())
	r := httptest.NewRequestWithContext(u.f.ctx, http.MethodPost, address, &body)
	r.Header.Set("Content-Type", parts.FormDataContentType())
	return u.request(r)
}

func (u *pageUser) request(r *http.Request) *shownPage {
	u.f.t.Helper()
	p := &shownPage{ResponseRecorder: httptest.NewRecorder(), user: u, address: r.URL.RequestURI()}
	if u.site.ServeHTTP(p.ResponseRecorder, r); p.Code == http.StatusSeeOther {
		next := httptest.NewRequestWithContext(u.f.ctx, http.MethodGet, p.Header().Get("Location"), nil)
		for _, line := range p.Header().Values("Set-Cookie") {
			cookie, err := http.ParseSetCookie(line)
			u.f.ok(err)
			next.AddCookie(cookie)
		}
		return u.request(next)
	}
	if strings.HasPrefix(p.Header().Get("Content-Type"), "text/html") {
		var err error
		p.root, err = html.Parse(strings.NewReader(p.Body.String()))
		u.f.ok(err)
		p.checkIsInert()
	}
	return p
}

// checkIsInert fails if a page has anything that a message could have made run, load or reorder.
func (p *shownPage) checkIsInert() {
	t := p.user.f.t
	t.Helper()
	isHidden := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) && r != '\n' && r != '\t' }
	for n := range p.root.Descendants() {
		if n.Type == html.TextNode && n.Parent.Data != "textarea" && strings.ContainsFunc(n.Data, isHidden) {
			t.Fatalf("%s has a control character in %q", p.address, n.Data)
		}
		isOwn := strings.HasPrefix(attributeOf(n, "src"), shell.StaticPath)
		if n.Type == html.ElementNode && slices.Contains([]string{"script", "style", "img", "svg", "iframe"}, n.Data) && !isOwn {
			t.Fatalf("%s has a <%s>", p.address, n.Data)
		}
		for _, a := range n.Attr {
			isAddress := slices.Contains([]string{"href", "action", "formaction"}, a.Key)
			if a.Key == "style" || strings.HasPrefix(a.Key, "on") || isAddress && a.Val != "" && a.Val != "#main" && a.Val[0] != '/' {
				t.Fatalf("%s has %s=%q", p.address, a.Key, a.Val)
			}
		}
	}
}

func attributeOf(n *html.Node, key string) string {
	value, _ := lookUpAttribute(n, key)
	return value
}

func lookUpAttribute(n *html.Node, key string) (string, bool) {
	for _, a := range n.Attr {
		if a.Key == key {
			return a.Val, true
		}
	}
	return "", false
}

func nodeText(n *html.Node) string {
	var b strings.Builder
	for d := range n.Descendants() {
		if d.Type == html.TextNode {
			b.WriteString(d.Data)
		}
	}
	return b.String()
}

// says wants each of parts in the page's text, whatever the white space.
func (p *shownPage) says(parts ...string) *shownPage {
	p.user.f.t.Helper()
	for _, part := range parts {
		if !strings.Contains(p.text(), part) {
			p.user.f.t.Fatalf("%s (%d) does not say %q:\n%.3000s", p.address, p.Code, part, p.text())
		}
	}
	return p
}

func (p *shownPage) lacks(parts ...string) *shownPage {
	p.user.f.t.Helper()
	for _, part := range parts {
		if strings.Contains(p.text(), part) {
			p.user.f.t.Fatalf("%s says %q:\n%.3000s", p.address, part, p.text())
		}
	}
	return p
}

func (p *shownPage) text() string { return strings.Join(strings.Fields(nodeText(p.root)), " ") }

// settled loads the page again for as long as its script would.
func (p *shownPage) settled() *shownPage {
	p.user.f.t.Helper()
	for deadline := time.Now().Add(receiveDeadline); p.root != nil && strings.Contains(p.Body.String(), " data-live "); p = p.user.open(p.address) {
		if time.Now().After(deadline) {
			p.user.f.t.Fatalf("%s never settles:\n%s", p.address, p.text())
		}
	}
	return p
}

// control finds the first link or button with an id, as in "#send", or else whose text starts with label.
func (p *shownPage) control(label string) *html.Node {
	p.user.f.t.Helper()
	for n := range p.root.Descendants() {
		if n.Type == html.ElementNode && (n.Data == "a" || n.Data == "button") && ("#"+attributeOf(n, "id") == label || strings.HasPrefix(nodeText(n), label)) {
			return n
		}
	}
	p.user.f.t.Fatalf("%s (%d) has no link or button %q:\n%.3000s", p.address, p.Code, label, p.text())
	return nil
}

// click follows a link or presses a button, and waits for the work that it starts. Pairs are names and values that
// replace the form's own.
func (p *shownPage) click(label string, pairs ...string) *shownPage {
	p.user.f.t.Helper()
	return p.press(label, pairs...).settled()
}

// press is click without the wait.
func (p *shownPage) press(label string, pairs ...string) *shownPage {
	p.user.f.t.Helper()
	control := p.control(label)
	if control.Data == "a" {
		return p.user.open(attributeOf(control, "href"))
	}
	form := control
	for form.Data != "form" {
		form = form.Parent
	}
	fields, typed := formFields(form), url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		typed.Add(pair[0], pair[1])
		fields[pair[0]] = typed[pair[0]]
	}
	if name := attributeOf(control, "name"); name != "" {
		fields.Add(name, attributeOf(control, "value"))
	}
	action := cmp.Or(attributeOf(control, "formaction"), attributeOf(form, "action"), p.address)
	if cmp.Or(attributeOf(control, "formmethod"), attributeOf(form, "method")) == "post" {
		return p.user.post(action, fields)
	}
	path, _, _ := strings.Cut(action, "?")
	return p.user.open(path + "?" + fields.Encode())
}

func formFields(form *html.Node) url.Values {
	fields := url.Values{}
	for n := range form.Descendants() {
		name, kind := attributeOf(n, "name"), attributeOf(n, "type")
		_, isChecked := lookUpAttribute(n, "checked")
		switch {
		case name == "" || kind == "file" || kind == "checkbox" && !isChecked:
		case n.Data == "input":
			fields.Add(name, strings.NewReplacer("\n", "", "\r", "").Replace(attributeOf(n, "value")))
		case n.Data == "textarea":
			fields.Add(name, strings.ReplaceAll(nodeText(n), "\n", "\r\n"))
		case n.Data == "select":
			fields.Add(name, chosenOption(n))
		}
	}
	return fields
}

func chosenOption(list *html.Node) string {
	var chosen *html.Node
	for option := range list.ChildNodes() {
		if _, isSelected := lookUpAttribute(option, "selected"); isSelected || chosen == nil && option.Data == "option" {
			chosen = option
		}
	}
	if value, ok := lookUpAttribute(chosen, "value"); ok {
		return value
	}
	return nodeText(chosen)
}
