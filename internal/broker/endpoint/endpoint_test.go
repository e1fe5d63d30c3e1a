package endpoint_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/internal/broker/endpoint"
)

const sbLogin = ";SharedAccessKeyName=u;SharedAccessKey=secret"

func parse(t *testing.T, s string) endpoint.Endpoint {
	t.Helper()
	e, err := endpoint.Parse(s)
	if err != nil {
		t.Fatalf("%s: %v", s, err)
	}
	return e
}

func TestParseFields(t *testing.T) {
	for s, want := range map[string]endpoint.Endpoint{
		"memory://a?queue_type=classic": {Memory: "a", QueueType: "classic"},
		"amqp://": {
			Hosts: []string{"localhost:5672"}, User: "guest", Password: "guest", VHost: "/", Heartbeat: endpoint.DefaultHeartbeat,
			Management: []string{"http://localhost:15672"}, ManagementGuessed: true,
		},
		"AMQP://u%40x:p@:%2F@H1:1,[::1],h3:60000/a%2Fb?heartbeat=30&queue_type=quorum": {
			Hosts: []string{"h1:1", "[::1]:5672", "h3:60000"}, User: "u@x", Password: "p@:/", VHost: "a/b", Heartbeat: 30 * time.Second,
			Management: []string{"http://h1:10001", "http://[::1]:15672"}, ManagementGuessed: true, QueueType: "quorum",
		},
		"amqp://u:p@h/%2F?management=https://m/rabbit/api/": {
			Hosts: []string{"h:5672"}, User: "u", Password: "p", VHost: "/", Heartbeat: endpoint.DefaultHeartbeat,
			Management: []string{"https://m/rabbit"},
		},
		"sharedaccesskey=a=b/c;ENDPOINT=sb://h:5672/v/?management=off;SharedAccessKeyName=u;EntityPath=orders;": {
			Hosts: []string{"h:5672"}, User: "u", Password: "a=b/c", VHost: "v", Heartbeat: endpoint.DefaultHeartbeat, EntityPath: "orders",
		},
	} {
		if diff := cmp.Diff(want, parse(t, " "+s+"\n")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", s, diff)
		}
	}
}

func TestWhenTLSIsUsed(t *testing.T) {
	for s, want := range map[string]string{
		"amqps://u:secret@h":                                               "amqps://u@h:5671/",
		"Endpoint=sb://h/" + sbLogin:                                       "amqps://u@h:5671/",
		"Endpoint=sb://h:1234/v" + sbLogin:                                 "amqps://u@h:1234/v",
		"Endpoint=sb://h:5672/" + sbLogin:                                  "amqp://u@h:5672/",
		"Endpoint=sb://127.0.0.1:1234/" + sbLogin:                          "amqp://u@127.0.0.1:1234/",
		"Endpoint=sb://localhost:5671/" + sbLogin:                          "amqps://u@localhost:5671/",
		"Endpoint=sb://localhost/?server_name_indication=h" + sbLogin:      "amqps://u@localhost:5671/",
		"Endpoint=sb://h" + sbLogin + ";UseDevelopmentEmulator=true":       "amqp://u@h:5672/",
		"Endpoint=sb://h:5672" + sbLogin + ";UseDevelopmentEmulator=false": "amqps://u@h:5672/",
	} {
		e := parse(t, s)
		if e.String() != want || e.TLS != nil && (e.TLS.InsecureSkipVerify || !strings.HasPrefix(e.Management[0], "https:")) {
			t.Errorf("%s: got %v with management at %v, want %s", s, e, e.Management, want)
		}
	}
}

func TestWhenStreamsAreOff(t *testing.T) {
	for s, want := range map[string]bool{
		"amqp://h":                                         false,
		"amqp://h?streams=off":                             true,
		"memory://a":                                       false,
		"memory://a?streams=off":                           true,
		"amqps://b-1.mq.us-east-2.amazonaws.com":           true,
		"amqps://B-1.MQ.eu-west-1.on.aws.:5671/v":          true,
		"amqps://b-1.mq.cn-north-1.amazonaws.com.cn":       true,
		"amqps://b-1.mq.us-east-2.on.aws?streams=on":       false,
		"amqps://ec2-1.us-east-2.compute.amazonaws.com":    false,
		"amqps://b-1.mq.us-east-2.on.aws.example.net":      false,
		"Endpoint=sb://b-1.mq.us-east-2.on.aws/" + sbLogin: true,

		"amqps://localhost?server_name_indication=b-1.mq.us-east-2.on.aws": true,
	} {
		if got := parse(t, s).NoStreams; got != want {
			t.Errorf("%s: NoStreams is %v, want %v", s, got, want)
		}
	}
}

func TestErrorsNameTheCauseAndNotThePassword(t *testing.T) {
	for s, want := range map[string]string{
		"":                                 "must start with",
		"u:secret@h":                       "must start with",
		"amqp://u:secret":                  "port",
		"amqp://u:secret@h:0":              "port",
		"amqp://u:1/secret@h":              "%2F",
		"amqp://u:1?secret@h":              "%3F",
		"amqp://u:1#secret@h":              "%23",
		"amqp://u:secret%@h":               "%25",
		"amqp://u:secret@a b":              "host",
		"amqp://u:secret@a,":               "host",
		"amqp://h?password=secret":         "unknown parameter",
		"amqps://h?verify=verify_none":     "unknown parameter",
		"amqp://h?heartbeat=0":             "heartbeat",
		"amqp://h?heartbeat=1&heartbeat=2": "twice",
		"amqp://h?queue_type=stream":       "quorum or classic",
		"amqp://h?cacertfile=ca.pem":       "amqps://",
		"amqps://h?cacertfile=absent.pem":  "absent.pem",
		"amqps://h?cacertfile=endpoint.go": "no PEM",
		"amqps://h?certfile=c.pem":         "together",
		"amqp://h?auth_mechanism=external": "certfile",
		"amqp://h?streams=no":              "on or off",
		"memory://a?streams=no":            "on or off",
		"memory://":                        "needs a name",
		"memory://u:secret@h":              "@",
		"memory://a?heartbeat=1":           "only",

		"amqp://h?management=http://u:secret%40m":            "without credentials",
		"amqp://h/" + strings.Repeat("v", 256):               "255",
		"amqp://" + strings.Repeat("secret", 2000):           "longer than",
		"Endpoint=sb://h/":                                   "SharedAccessKeyName",
		"Endpoint=https://h/" + sbLogin:                      "sb://",
		"Endpoint=sb://h/" + sbLogin + ";secret=x":           "semicolon",
		"Endpoint=sb://h/;SharedAccessSignature=secret":      "SharedAccessSignature",
		"Endpoint=sb://ns.ServiceBus.windows.net/" + sbLogin: "Azure Service Bus",
	} {
		_, err := endpoint.Parse(s)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60s: got %v, want an error with %q and no password", s, err, want)
		}
	}
}

func TestPrintingHidesThePassword(t *testing.T) {
	e := parse(t, "amqp://u:secret@h/v")
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		fmt.Fprintf(&out, verb+verb+verb, e, &e, struct{ E endpoint.Endpoint }{e})
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "endpoint", e, "list", []endpoint.Endpoint{e})
	if text := out.String(); strings.Contains(text, "secret") || !strings.Contains(text, `"endpoint":"amqp://u@h:5672/v"`) {
		t.Errorf("printed %s", text)
	}
}

func TestIdentity(t *testing.T) {
	identity := func(s string) string { return parse(t, s).Identity() }
	base := identity("amqp://a,b/v")
	if same := identity("Endpoint=sb://B:5672,a:5672/v?heartbeat=1" + sbLogin); same != base {
		t.Errorf("got %s, want %s", same, base)
	}
	for _, other := range []string{"amqp://a/v", "amqp://a,b/V", "amqp://a,b:1/v", "memory://" + base} {
		if identity(other) == base {
			t.Errorf("%s has the identity %s", other, base)
		}
	}
}

func TestForNamespace(t *testing.T) {
	const namespace, full = "my-ns.servicebus.windows.net", "RELBUS_URL_MY_NS_SERVICEBUS_WINDOWS_NET"
	variables := []string{"RELBUS_URL", "RELBUS_URL_MY_NS", full}
	for _, variable := range variables {
		t.Setenv(variable, "")
	}
	if _, err := endpoint.ForNamespace(namespace); err == nil || !strings.Contains(err.Error(), full) {
		t.Errorf("got %v, want the variable's name", err)
	}
	for _, variable := range variables {
		t.Setenv(variable, "memory://"+variable)
		if e, err := endpoint.ForNamespace(namespace); e.Memory != variable {
			t.Errorf("got %v, %v; want the value of %s", e, err, variable)
		}
	}
	if _, err := endpoint.ForNamespace("amqp://u:secret@h"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a connection string as the namespace: %v", err)
	}
}
