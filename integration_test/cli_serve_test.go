package integration_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/port"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/internal/view"
)

// servingCommand is a "relbus serve --json" that is ready.
type servingCommand struct {
	view.Gateway
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
	stderr strings.Builder
}

func (u cliUser) serve(args ...string) *servingCommand {
	u.t.Helper()
	s := &servingCommand{t: u.t, cmd: u.command(append([]string{"serve", "--json", "--listen", "127.0.0.1:0"}, args...)...)}
	s.cmd.Stderr = &s.stderr
	stdout, err := s.cmd.StdoutPipe()
	if err != nil || s.cmd.Start() != nil {
		u.t.Fatal("relbus did not start")
	}
	u.t.Cleanup(func() { _ = s.cmd.Wait() }) // The test's end kills it.
	s.stdout = bufio.NewReader(stdout)
	if line, _ := s.stdout.ReadBytes('\n'); json.Unmarshal(line, &s.Gateway) != nil {
		u.t.Fatalf("relbus printed %q, ended with %v, and said: %s", line, s.cmd.Wait(), &s.stderr)
	}
	return s
}

// terminate wants a clean exit, nothing more on stdout, and logs in JSON. It returns those.
func (s *servingCommand) terminate() cliResult {
	s.t.Helper()
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	rest, _ := io.ReadAll(s.stdout)
	if err := s.cmd.Wait(); err != nil || len(rest) > 0 {
		s.t.Fatalf("relbus printed %q, ended with %v, and said: %s", rest, err, &s.stderr)
	}
	for line := range strings.Lines(s.stderr.String()) {
		if !json.Valid([]byte(line)) {
			s.t.Fatalf("this log is not JSON: %s", line)
		}
	}
	return cliResult{t: s.t, stderr: s.stderr.String()}
}

// ask gives the status and body of a GET, signed with the key in connectionString unless that is "". With a caFile it uses TLS.
func (s *servingCommand) ask(path, connectionString, caFile string) string {
	s.t.Helper()
	scheme, trust := "http://", x509.NewCertPool()
	if authority, _ := os.ReadFile(caFile); trust.AppendCertsFromPEM(authority) {
		scheme = "https://"
	}
	request, _ := http.NewRequestWithContext(s.t.Context(), http.MethodGet, scheme+s.Listen[0]+path, nil)
	if parts := strings.Split(strings.TrimSpace(connectionString), ";"); len(parts) > 2 {
		name, secret := strings.TrimPrefix(parts[1], "SharedAccessKeyName="), strings.TrimPrefix(parts[2], "SharedAccessKey=")
		request.Header.Set("Authorization", auth.Sign(name, secret, "sb://host", time.Now().Add(time.Hour)))
	}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: trust}, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (s *servingCommand) answers(path, connectionString, caFile, want string) {
	s.t.Helper()
	if got := s.ask(path, connectionString, caFile); !strings.Contains(got, want) {
		s.t.Fatalf("GET %s: got %s, want %q", path, got, want)
	}
}

func TestCLIServeForDevelopment(t *testing.T) {
	u, f := cliOnBroker(t)
	emulator, err := filepath.Abs("../topology/testdata/emulator.json")
	f.ok(err)
	s := u.serve("--dev", "--topology", emulator)
	f.equal(s.Broker, "memory://dev") // Although $RELBUS_URL names a broker.
	f.equal(strings.HasPrefix(s.ConnectionString, "Endpoint=sb://"+strings.Replace(s.Listen[0], "127.0.0.1", "localhost", 1)+";"), true)
	s.answers("/$Resources/Queues", s.ConnectionString, s.CAFile, "<QueueDescription")
	s.answers("/$Resources/Topics", s.ConnectionString, "", "<TopicDescription")
	s.answers("/$Resources/Queues", "", "", "401 ")
	s.terminate().says(`"msg":"ready"`, `"msg":"admin request"`, `"msg":"stopped"`).omits("SharedAccessKey=", "sig=")
	_, err = os.Stat(s.CAFile)
	f.equal(os.IsNotExist(err), true)

	s = u.serve("--dev", "--topology", emulator, "--url", f.url)
	s.terminate()
	u.ok("plan", emulator).prints("No changes")
}

func TestCLIServeLeavesAnEntityDisabled(t *testing.T) {
	u, f := cliOnBroker(t)
	u.ok("apply", u.file("disabled.yaml", "version: 1\nqueues: [{name: q, status: Disabled}]"))
	s := u.serve("--dev", "--url", f.url, "--topology", u.file("bus.yaml", "version: 1\nqueues: [{name: q, maxDeliveryCount: 3}]"))
	s.answers("/q", s.ConnectionString, "", "<MaxDeliveryCount>3<")
	s.answers("/q", s.ConnectionString, "", "<Status>Disabled<")
}

func TestCLIServeWithKeysAndACertificate(t *testing.T) {
	u, f := cliOnBroker(t)
	certificate, authority, err := port.NewCertificate()
	f.ok(err)
	private, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	f.ok(err)
	fromWindows := func(kind string, der []byte) string {
		return "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n")
	}
	caFile := filepath.Join(u.dir, u.file("ca.pem", string(authority)))
	args := []string{
		"--keys", "keys.yaml", "--tls-cert", u.file("cert.pem", fromWindows("CERTIFICATE", certificate.Certificate[0])),
		"--tls-key", u.file("key.pem", fromWindows("PRIVATE KEY", private)),
	}

	first := u.ok("key", "create", "ops", "--rights", "manage", "--keys", "keys.yaml", "--endpoint", "bus.example.com").
		prints("Endpoint=sb://bus.example.com;SharedAccessKeyName=ops;SharedAccessKey=").omits("Emulator").stdout
	var billing view.Key
	u.ok("key", "create", "billing", "--rights", "Send,listen", "--entity", "a,b", "--entity", "007", "--keys", "keys.yaml", "--json").decode(&billing)
	f.equal([][]string{billing.Rights, billing.Entities}, [][]string{{"Send", "Listen"}, {"a,b", "007"}})
	u.ok("key", "show", "billing", "--keys", "keys.yaml").prints(billing.ConnectionString, "localhost:5672", "UseDevelopmentEmulator=true")
	second := u.ok("key", "rotate", "ops", "--keys", "keys.yaml").stdout
	third := u.ok("key", "rotate", "ops", "--keys", "keys.yaml").stdout
	info, err := os.Stat(filepath.Join(u.dir, "keys.yaml"))
	f.ok(err)
	f.equal(info.Mode().Perm(), os.FileMode(0o600))

	s := u.serve(args...)
	f.equal(s.ConnectionString+s.CAFile, "")
	s.answers("/$namespaceinfo", first, caFile, "401 ")
	s.answers("/$namespaceinfo", second, caFile, "200 ")
	s.answers("/$namespaceinfo", third, caFile, "200 ")
	s.answers("/$namespaceinfo", billing.ConnectionString, caFile, "lacks the right Manage")
	s.terminate().omits("guest:guest")
}

func TestCLIServeIsReadyWhileTheBrokerAnswers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	proxy := testbroker.NewProxy(t, f.url)
	s := newCLIUser(t, "").serve("--dev", "--url", proxy.URL())
	s.answers("/-/ready", "", "", "200 ready")
	proxy.Refuse()
	proxy.Cut()
	f.until("it is not ready", func() bool { return strings.HasPrefix(s.ask("/-/ready", "", ""), "503 ") })
	s.answers("/-/healthy", "", "", "200 healthy")
	proxy.Accept()
	f.until("it is ready", func() bool { return strings.HasPrefix(s.ask("/-/ready", "", ""), "200 ") })
	s.terminate().says(`"msg":"not ready"`, `"msg":"ready again"`)

	proxy.Refuse()
	newCLIUser(t, "").exits(5, "serve", "--dev", "--listen", "127.0.0.1:0", "--url", proxy.URL())
}

func TestCLIServeRefusesToStart(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, "")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	u.ok("key", "create", "ops", "--rights", "manage", "--keys", "keys.yaml")
	u.file("empty.yaml", "")
	u.file("slip.yaml", "version: 1\nkeys:\n  - name: a\n    primaryKey hunter2: x\n")
	for _, c := range []struct {
		code       int
		args, says string
	}{
		{2, "serve --url memory://x", "relbus key create"},
		{2, "serve --url memory://x --keys keys.yaml --listen :0", "needs TLS"},
		{2, "serve --url memory://x --keys keys.yaml --listen 127.0.0.1:0 --listen 0.0.0.0:0", "--allow-plaintext"},
		{2, "serve --keys keys.yaml --listen 127.0.0.1:0", "no broker is named"},
		{2, "serve --dev --url=", "--url is empty"},
		{2, "serve --dev --listen 5672", "HOST:PORT"},
		{2, "serve --dev --tls-cert keys.yaml", "tls-key"},
		{2, "serve --dev --max-connections 0", "--max-connections"},
		{2, "serve --dev --log-level loud", "log-level"},
		{1, "serve --dev --listen " + taken.Addr().String(), "choose another port"},
		{1, "serve --dev --listen 127.0.0.1:0 --keys empty.yaml", "there are no keys"},
		{1, "serve --dev --listen 127.0.0.1:0 --keys slip.yaml", "line 4: this field is unknown"},
		{1, "serve --dev --listen 127.0.0.1:0 --keys absent.yaml", "no such file"},
		{1, "serve --dev --listen 127.0.0.1:0 --tls-cert keys.yaml --tls-key keys.yaml", "in PEM"},
		{1, "serve --dev --listen 127.0.0.1:0 --topology absent.yaml", "no such file"},

		{2, "key create OPS --rights send --keys keys.yaml", "already"},
		{2, "key create a --rights admin --keys keys.yaml", "Send, Listen or Manage"},
		{2, "key create a;b --rights send --keys keys.yaml", "a key's name"},
		{2, "key create a --rights send --entity= --keys keys.yaml", "is no name"},
		{2, "key create a --rights send --keys keys.yaml --endpoint sb://host/", "--endpoint"},
		{1, "key create a --rights send --keys slip.yaml", "line 4"},
		{4, "key rotate a --keys keys.yaml", "no key"},
		{4, "key show a --keys keys.yaml", "no key"},
	} {
		u.exits(c.code, strings.Fields(c.args)...).says(c.says).omits("hunter2")
	}
	u.file("keys.yaml.lock", "")
	u.exits(1, "key", "rotate", "ops", "--keys", "keys.yaml").says("another run")
}
