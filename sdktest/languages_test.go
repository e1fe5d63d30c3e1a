package sdktest_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/sdktest/served"
	"github.com/relbus/relbus/servicebus"
)

// suiteDeadline ends a suite that hangs.
const suiteDeadline = 6 * time.Minute

// languages names the suites to run. "make test-sdks" installs them, and sets it.
var languages = strings.Fields(os.Getenv("RELBUS_SDKS"))

func TestMain(m *testing.M) {
	if len(languages) == 0 {
		fmt.Fprintln(os.Stderr, "sdktest: RELBUS_SDKS names no language: run make test-sdks")
		os.Exit(1)
	}
	os.Exit(testbroker.Main(m))
}

func TestLanguages(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		runSuites(t, "memory://languages", languages)
	})
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		reversed := slices.Clone(languages)
		slices.Reverse(reversed)
		runSuites(t, testbroker.VHost(t), reversed)
	})
}

// runSuites has the library and Go's SDK write their samples first, and read all last.
func runSuites(t *testing.T, url string, order []string) {
	g := served.Start(t, "--dev", "--url", url, "--listen", "127.0.0.1:0", "--topology", "samples.yaml", "--log-level", "warn")
	library := must(servicebus.NewClientFromConnectionString(url, nil))
	defer library.Close(t.Context())
	sdk := must(azservicebus.NewClientFromConnectionString(g.ConnectionString, nil))
	defer sdk.Close(t.Context())

	writers := []string{"library", "go"}
	writeSamples(t, library, sdk)
	for _, language := range order {
		t.Run(language, func(t *testing.T) {
			writers = append(writers, language)
			ctx, cancel := context.WithTimeout(t.Context(), suiteDeadline)
			defer cancel()
			cmd := suiteCommand(ctx, t, language, g.CAFile)
			cmd.Dir, cmd.WaitDelay = language, time.Second
			cmd.Env = append(os.Environ(), "GATEWAY="+g.ConnectionString, "GATEWAY_CA="+g.CAFile, "GATEWAY_WRITERS="+strings.Join(writers, ","),
				"NODE_EXTRA_CA_CERTS="+g.CAFile, "REQUESTS_CA_BUNDLE="+g.CAFile, "SSL_CERT_FILE="+g.CAFile, "no_proxy=localhost", "NO_PROXY=localhost")
			output, err := cmd.CombinedOutput()
			t.Logf("%s", output)
			if err != nil {
				t.Fatal(err)
			}
		})
	}
	if !t.Failed() {
		readSamples(t, library, sdk, writers)
	}
}

func suiteCommand(ctx context.Context, t *testing.T, language, caFile string) *exec.Cmd {
	switch language {
	case "javascript":
		return exec.CommandContext(ctx, "node", "--test-reporter=spec", "gateway.test.js")
	case "python":
		return exec.CommandContext(ctx, ".venv/bin/python", "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider")
	case "java":
		store := filepath.Join(t.TempDir(), "relbus.p12")
		keytool := exec.CommandContext(ctx, "keytool", "-importcert", "-noprompt", "-alias", "relbus", "-file", caFile, "-keystore", store, "-storepass", "relbus")
		if output, err := keytool.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return exec.CommandContext(ctx, "java", "-XX:TieredStopAtLevel=1", "-Djavax.net.ssl.trustStore="+store, "-Djavax.net.ssl.trustStorePassword=relbus",
			"-cp", "target/test-classes"+string(os.PathListSeparator)+"target/dependency/*", "org.junit.platform.console.ConsoleLauncher", "execute",
			"--select-class=relbus.GatewayTest", "--fail-if-no-tests", "--disable-banner", "--disable-ansi-colors",
			"--config=junit.jupiter.execution.parallel.enabled=true", "--config=junit.jupiter.execution.parallel.mode.default=concurrent",
			"--config=junit.jupiter.execution.parallel.config.strategy=fixed", "--config=junit.jupiter.execution.parallel.config.fixed.parallelism=4")
	}
	t.Fatalf("there is no suite for %q", language)
	return nil
}

var sampleKinds = []string{"data", "value", "sequence"}

// sample is the message that each suite writes too.
func sample(writer, kind string) *servicebus.AMQPAnnotatedMessage {
	list := []any{int32(-1), "two"}
	return &servicebus.AMQPAnnotatedMessage{
		Body: map[string]servicebus.AMQPAnnotatedMessageBody{
			"data": {Data: [][]byte{{0, 255, 1}}}, "value": {Value: map[string]any{"list": list}}, "sequence": {Sequence: [][]any{list}},
		}[kind],
		Header: &servicebus.AMQPAnnotatedMessageHeader{Priority: 7},
		Properties: &servicebus.AMQPAnnotatedMessageProperties{
			MessageID: writer + " " + kind, CorrelationID: "c", Subject: new("s"), To: new("t"), ReplyTo: new("r"),
			ContentType: new("x/y"), ContentEncoding: new("z"), ReplyToGroupID: new("g"),
		},
		ApplicationProperties: map[string]any{
			"text": "né", "yes": true, "int": int32(-7), "long": int64(-1 << 40), "double": 0.5,
			"time": time.Date(2030, 1, 2, 3, 4, 5, 678e6, time.UTC), "uuid": amqp.UUID(uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff")),
		},
		MessageAnnotations: map[any]any{"x-note": "annotated"},
		Footer:             map[any]any{"x-sum": "footed"},
	}
}

func writeSamples(t *testing.T, library *servicebus.Client, sdk *azservicebus.Client) {
	for _, kind := range sampleKinds {
		if err := must(library.NewSender("samples", nil)).SendAMQPAnnotatedMessage(t.Context(), sample("library", kind), nil); err != nil {
			t.Fatal(err)
		}
	}
	for _, kind := range sampleKinds {
		m := sample("go", kind)
		if err := must(sdk.NewSender("samples", nil)).SendAMQPAnnotatedMessage(t.Context(), &azservicebus.AMQPAnnotatedMessage{
			Body: azservicebus.AMQPAnnotatedMessageBody(m.Body), Header: (*azservicebus.AMQPAnnotatedMessageHeader)(m.Header),
			Properties:            (*azservicebus.AMQPAnnotatedMessageProperties)(m.Properties),
			ApplicationProperties: m.ApplicationProperties, MessageAnnotations: m.MessageAnnotations, Footer: m.Footer,
		}, nil); err != nil {
			t.Fatal(err)
		}
	}
}

func readSamples(t *testing.T, library *servicebus.Client, sdk *azservicebus.Client, writers []string) {
	ctx, cancel := context.WithTimeout(t.Context(), suiteDeadline)
	defer cancel()
	ours := must(library.NewReceiverForSubscription("samples", "library", &servicebus.ReceiverOptions{ReceiveMode: servicebus.ReceiveModeReceiveAndDelete}))
	theirs := must(sdk.NewReceiverForSubscription("samples", "go", &azservicebus.ReceiverOptions{ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete}))
	for _, writer := range writers {
		for _, kind := range sampleKinds {
			want := sample(writer, kind)
			if writer == "java" { // That SDK sends no annotation of a user's.
				want.MessageAnnotations = nil
			}
			m := must(theirs.ReceiveMessages(ctx, 1, nil))[0].RawAMQPMessage
			for reader, got := range map[string]*servicebus.AMQPAnnotatedMessage{
				"library": must(ours.ReceiveMessages(ctx, 1, nil))[0].RawAMQPMessage,
				"go": {
					Body: servicebus.AMQPAnnotatedMessageBody(m.Body), Header: (*servicebus.AMQPAnnotatedMessageHeader)(m.Header),
					Properties:            (*servicebus.AMQPAnnotatedMessageProperties)(m.Properties),
					ApplicationProperties: m.ApplicationProperties, MessageAnnotations: m.MessageAnnotations, Footer: m.Footer,
				},
			} {
				if diff := cmp.Diff(asSent(want), asSent(got), cmpopts.EquateEmpty()); diff != "" {
					t.Errorf("from %s to %s (-want +got):\n%s", writer, reader, diff)
				}
			}
		}
	}
}

// asSent leaves out what the bus and the SDKs add to a message.
func asSent(m *servicebus.AMQPAnnotatedMessage) []any {
	p := *m.Properties
	p.CreationTime, p.AbsoluteExpiryTime, p.GroupSequence = nil, nil, nil
	return []any{m.Body, m.Header.Priority, p, m.ApplicationProperties, m.MessageAnnotations["x-note"], m.Footer}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
