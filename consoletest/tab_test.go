package consoletest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
)

// patience is how long anything may take on a busy machine.
const patience = 60 * time.Second

// tab is a page of the console in the browser. Its methods fail the test, and wait for what they need.
// Any error in the browser's console fails the test too, and so any violation of the content security policy.
type tab struct {
	t    *testing.T
	page *rod.Page
	// origin is the console's address, with no path.
	origin string

	mu       sync.Mutex
	errors   []string
	expected []string
}

func openTab(t *testing.T, link *url.URL) *tab {
	t.Helper()
	private, err := browser.Incognito()
	must(t, err)
	page, err := private.Page(proto.TargetCreateTarget{})
	must(t, err)
	b := &tab{t: t, page: page, origin: link.Scheme + "://" + link.Host}
	ctx, stopListening := context.WithCancel(context.Background())
	go page.Context(ctx).EachEvent(
		func(e *proto.LogEntryAdded) {
			if e.Entry.Level == proto.LogLogEntryLevelError {
				b.noteError(e.Entry.Text + " at " + e.Entry.URL)
			}
		},
		func(e *proto.RuntimeExceptionThrown) { b.noteError(e.ExceptionDetails.Exception.Description) },
		func(e *proto.RuntimeConsoleAPICalled) { b.noteError(fmt.Sprint("console.", e.Type, " was called")) },
	)()
	t.Cleanup(func() {
		stopListening()
		for _, text := range b.takeErrors() {
			t.Error("the browser says:", text)
		}
		must(t, private.Close())
	})
	must(t, proto.EmulationSetFocusEmulationEnabled{Enabled: true}.Call(page))
	b.resize(1280, 860)
	b.visit(link.RequestURI())
	return b
}

func (b *tab) noteError(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.ContainsFunc(b.expected, func(part string) bool { return strings.Contains(text, part) }) {
		b.errors = append(b.errors, text)
	}
}

func (b *tab) takeErrors() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	errors := b.errors
	b.errors = nil
	return errors
}

// expectStatus allows answers with an HTTP status that the browser would report as an error.
func (b *tab) expectStatus(status int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = append(b.expected, fmt.Sprint("responded with a status of ", status))
}

// until runs a JavaScript function until it returns true, through any navigation.
func (b *tab) until(what, function string, args ...any) {
	b.t.Helper()
	var last error
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		result, err := b.page.Timeout(patience).Eval(function, args...)
		if last = err; err == nil && result.Value.Bool() {
			return
		}
	}
	b.t.Fatalf("waited in vain for %s (%v); %s shows:\n%s", what, last, b.address(), b.eval(`() => document.body.innerText`))
}

// eval runs a JavaScript function, and gives its result as text.
func (b *tab) eval(function string, args ...any) string {
	b.t.Helper()
	result, err := b.page.Timeout(patience).Eval(function, args...)
	must(b.t, err)
	return result.Value.String()
}

// loading runs an action that leads to another page, and waits for that.
func (b *tab) loading(action func()) {
	b.t.Helper()
	mark := b.mark()
	action()
	b.leaves(mark)
}

// mark marks the page. Each mark differs, since the back button may bring back a page that was marked earlier.
func (b *tab) mark() string {
	b.t.Helper()
	return b.eval(`() => window.mark = String(Math.random())`)
}

// leaves waits until a page without the mark has loaded.
func (b *tab) leaves(mark string) {
	b.t.Helper()
	b.until("the next page", `mark => window.mark !== mark && document.readyState === "complete"`, mark)
}

// visit goes to a path, such as shell.URL gives.
func (b *tab) visit(path string) {
	b.t.Helper()
	b.loading(func() { must(b.t, b.page.Timeout(patience).Navigate(b.origin+path)) })
}

// follow clicks a link or a button that leads to another page. The browser may leave the page before it has
// sent the script's result, and the script then runs again. The mark keeps it from clicking on the next page too.
func (b *tab) follow(selector string) {
	b.t.Helper()
	mark := b.mark()
	b.until(selector, `(s, mark) => window.mark !== mark || (`+clickScript+`)(s)`, selector, mark)
	b.leaves(mark)
}

// back presses the browser's back button. A script that went back might lose its result, as in follow.
func (b *tab) back() {
	b.t.Helper()
	page := b.page.Timeout(patience)
	history, err := page.GetNavigationHistory()
	must(b.t, err)
	previous := proto.PageNavigateToHistoryEntry{EntryID: history.Entries[history.CurrentIndex-1].ID}
	b.loading(func() { must(b.t, previous.Call(page)) })
}

// clickScript finds and clicks in one step, as a live part may be replaced between two.
const clickScript = `s => { const e = document.querySelector(s); return !!e?.checkVisibility() && !e.disabled && (e.click(), true) }`

// click clicks what is visible, and stays on the page.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.until(selector, clickScript, selector)
}

// fill sets a visible input, text area or select, by its name.
func (b *tab) fill(name, value string) {
	b.t.Helper()
	b.until("the field "+name, `(name, value) => {
		const field = [...document.querySelectorAll("main [name]")].find(e => e.name === name && e.checkVisibility() && !e.disabled)
		if (!field) return false
		field.value = value
		field.dispatchEvent(new Event("input", {bubbles: true}))
		return field.value === value
	}`, name, value)
}

// upload chooses a file for an input.
func (b *tab) upload(selector, path string) {
	b.t.Helper()
	element, err := b.page.Timeout(patience).Element(selector)
	must(b.t, err)
	must(b.t, element.SetFiles([]string{path}))
}

// press types keys on the keyboard. A line break is Enter.
func (b *tab) press(keys string) {
	b.t.Helper()
	for _, key := range strings.ReplaceAll(keys, "\n", "\r") {
		must(b.t, b.page.Keyboard.Type(input.Key(key)))
	}
}

// sees waits until some element that selector matches shows all of the texts. Any white space counts as one space.
func (b *tab) sees(selector string, texts ...string) {
	b.t.Helper()
	b.until(fmt.Sprintf("%q in %s", texts, selector), `(s, texts) => [...document.querySelectorAll(s)].some(e =>
		e.checkVisibility() && (texts ?? []).every(text => (e.innerText ?? e.textContent).replace(/\s+/g, " ").includes(text)))`, selector, texts)
}

// counts waits until selector matches n elements.
func (b *tab) counts(selector string, n int) {
	b.t.Helper()
	b.until(fmt.Sprint(n, " of ", selector), `(s, n) => document.querySelectorAll(s).length === n`, selector, n)
}

// address is the path and query of the page.
func (b *tab) address() string { return b.eval(`() => location.pathname + location.search`) }

func (b *tab) resize(width, height int) {
	b.t.Helper()
	must(b.t, b.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: 1}))
}

func (b *tab) prefer(scheme string) {
	b.t.Helper()
	must(b.t, proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}.Call(b.page))
}

// looksRight checks that the page fits a phone. If RELBUS_SCREENSHOTS names a directory, it saves pictures there.
func (b *tab) looksRight(name string) {
	b.t.Helper()
	b.screenshot(name + "-light")
	b.prefer("dark")
	b.screenshot(name + "-dark")
	b.prefer("light")
	b.resize(375, 740)
	if over := b.eval(`() => document.documentElement.scrollWidth - document.documentElement.clientWidth`); over != "0" {
		b.t.Errorf("%s is %s pixels too wide for a phone", b.address(), over)
	}
	b.screenshot(name + "-phone")
	b.resize(1280, 860)
}

func (b *tab) screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv("RELBUS_SCREENSHOTS"); dir != "" {
		picture, err := b.page.Timeout(patience).Screenshot(true, nil)
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
	}
}
