package integration_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"syscall"
	"testing"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

func TestCLIMetricsOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
		f.send("t", texts("a", "b")...)
		const labels = `{entity="t/s",kind="subscription",topic="t"}`
		f.untilListed("relbus_entity_active_messages"+labels+" 2\n", func() string { return f.cli(0, "metrics").stdout })
		f.cli(0, "metrics").prints("\nrelbus_up 1\n", "relbus_entity_broken"+labels+" 0\n", `relbus_entity_scheduled_messages{entity="t",kind="topic",topic="t"} 0`).
			omits(`consumers{entity="t",`, "oldest", "go_goroutines")
	})
}

func TestCLIMetricsThroughAnOutage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	f.ensure(servicebus.Queue{Name: "q"})
	proxy := testbroker.NewProxy(t, f.url)
	proxy.Refuse()
	u := newCLIUser(t, proxy.URL())
	u.exits(5, "metrics", "--timeout", "1s").prints("\nrelbus_up 0\n").omits("relbus_entity")

	cmd := u.command("metrics", "--listen", "127.0.0.1:0")
	stdout, err := cmd.StdoutPipe()
	f.ok(err)
	f.ok(cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	f.ok(err)
	address := regexp.MustCompile(`http://(\S+)/metrics`).FindStringSubmatch(line)
	scrape := func(timeout string) string {
		request, _ := http.NewRequestWithContext(f.ctx, http.MethodGet, address[0], nil)
		request.Header.Set("X-Prometheus-Scrape-Timeout-Seconds", timeout)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		f.ok(err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
	cliResult{t: t, stdout: scrape("0.2")}.prints("200 ", "\nrelbus_up 0\n").omits("relbus_entity")
	proxy.Accept()
	f.untilListed(`relbus_entity_active_messages{entity="q",kind="queue",topic=""} 0`, func() string { return scrape("60") })

	u.exits(1, "metrics", "--listen", address[1]).says("choose another port with --listen")
	u.exits(2, "metrics", "--listen", "9464").says("write HOST:PORT")
	u.exits(2, "serve", "--dev", "--listen", "127.0.0.1:0", "--metrics-listen", "").says("--metrics-listen", "write HOST:PORT")
	f.ok(cmd.Process.Signal(syscall.SIGTERM))
	f.ok(cmd.Wait())
}
