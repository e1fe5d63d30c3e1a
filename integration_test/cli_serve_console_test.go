package integration_test

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
)

func TestCLIServeShowsItsBusInTheConsole(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, "")
	u.exits(2, "serve", "--dev", "--console-read-only").says("need --console")
	topology := u.file("bus.yaml", "version: 1\nqueues: [{name: only-in-memory}]")
	s := u.serve("--dev", "--topology", topology, "--console", "--console-listen", "127.0.0.1:0")
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := browser.Get(strings.Replace(s.Console, "/?", "/entities?", 1))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	cliResult{t: t, stdout: string(page)}.prints("only-in-memory")
	link, _ := url.Parse(s.Console)
	s.terminate().omits(link.Query().Get("token"))
}
