package gosdk_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	azadmin "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/coder/websocket"

	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/sdktest/served"
)

func TestServeHasEveryTransportOnOnePort(t *testing.T) {
	conform(t, func(f *fixture) {
		g := served.Start(f.t, "--dev", "--url", f.url, "--listen", "127.0.0.1:0")
		https := &http.Client{Transport: &http.Transport{TLSClientConfig: g.Trust(f.t), DisableKeepAlives: true}}
		admin := must(azadmin.NewClientFromConnectionString(g.ConnectionString, &azadmin.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: https}}))
		get(admin.CreateQueue(f.ctx, "q", nil))(f)

		secure := strings.TrimSuffix(g.ConnectionString, ";UseDevelopmentEmulator=true")
		dialWebSocket := func(ctx context.Context, args azservicebus.NewWebSocketConnArgs) (net.Conn, error) {
			ws, _, err := websocket.Dial(ctx, args.Host, &websocket.DialOptions{HTTPClient: https, Subprotocols: []string{"amqp"}}) //nolint:bodyclose // Dial does.
			if err != nil {
				return nil, err
			}
			return websocket.NetConn(f.ctx, ws, websocket.MessageBinary), nil
		}
		for _, client := range []*azservicebus.Client{
			must(azservicebus.NewClientFromConnectionString(g.ConnectionString, nil)),
			must(azservicebus.NewClientFromConnectionString(secure, &azservicebus.ClientOptions{TLSConfig: g.Trust(f.t)})),
			must(azservicebus.NewClientFromConnectionString(secure, &azservicebus.ClientOptions{NewWebSocketConn: dialWebSocket})),
		} {
			f.Client = client
			large := strings.Repeat("relbus", 150_000)
			f.send("q", texts("small", large)...)
			f.queueHolds("q", "small", large)
			f.ok(client.Close(f.ctx))
		}
	})
}

// TestServeDrainsWhileAnotherGatewayGoesOn is a rolling restart.
func TestServeDrainsWhileAnotherGatewayGoesOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t), bus.Limits{})
	keys := filepath.Join(t.TempDir(), "keys.yaml")
	f.ok(os.WriteFile(keys, must(auth.File{Keys: []auth.Key{operator}}.Marshal()), 0o600))
	start := func(address string) served.Gateway {
		return served.Start(t, "--url", f.url, "--keys", keys, "--listen", address, "--drain-timeout", "1m")
	}
	first, second := start("127.0.0.1:0"), start("127.0.0.1:0")
	f.queue(mapping.Settings{})
	f.Client = f.connect(operator.ConnectionString(second.Listen[0], true))
	f.send("q", texts("in hand", "waiting")...)

	receiver := must(f.connect(operator.ConnectionString(first.Listen[0], true)).NewReceiverForQueue("q", nil))
	inHand := f.receive(receiver, 1)[0]
	stopped := make(chan struct{})
	go func() { first.Stop(); close(stopped) }()
	probe := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	f.until("the first gateway fails its probe", func() bool {
		response, err := probe.Get("http://" + first.Listen[0] + "/-/ready")
		if err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
		return err != nil
	})
	select {
	case <-stopped:
		t.Fatal("the gateway did not wait for the message in hand")
	case <-time.After(silence):
	}
	f.ok(receiver.CompleteMessage(f.ctx, inHand, nil))
	<-stopped

	other := f.receiver("q")
	f.equal(f.receive(other, 1)[0].DeliveryCount, uint32(1))
	f.ok(f.Close(f.ctx))
}
