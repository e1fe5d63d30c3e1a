package consoletest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"
)

// browser is the one Chromium that all tests share, each in a context with cookies of its own.
var browser *rod.Browser

// withBrowser runs the tests while Chromium runs. Without one they fail.
type withBrowser struct{ m *testing.M }

func (w withBrowser) Run() int {
	stop, err := startBrowser()
	defer stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "Chromium does not start: install it, or name it in RELBUS_TEST_BROWSER:", err)
		return 1
	}
	return w.m.Run()
}

// startBrowser does not use rod's launcher, which would download a browser and unpack a helper program.
func startBrowser() (stop func(), err error) {
	profile, err := os.MkdirTemp("", "relbus-chromium-")
	if err != nil {
		return func() {}, err
	}
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-port=0", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // It does not start as root otherwise.
	}
	ctx, kill := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, cmp.Or(os.Getenv("RELBUS_TEST_BROWSER"), "chromium"), append(flags, "about:blank")...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	stop = func() {
		kill()
		_ = cmd.Wait() // It was told to end.
		_ = os.RemoveAll(profile)
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return stop, err
	}
	if err := cmd.Start(); err != nil {
		return stop, err
	}
	defer time.AfterFunc(patience, kill).Stop()
	var said strings.Builder
	for lines := bufio.NewScanner(stderr); lines.Scan(); said.WriteString(lines.Text() + "\n") {
		if address, ok := strings.CutPrefix(lines.Text(), "DevTools listening on "); ok {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // It ends with the browser.
			browser = rod.New().ControlURL(address).NoDefaultDevice()
			return stop, browser.Connect()
		}
	}
	return stop, errors.New(said.String())
}
