package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// TestFaultOnAPrivateNode shares one node among its subtests, since a node is slow to start.
func TestFaultOnAPrivateNode(t *testing.T) {
	t.Parallel()
	node, dir, tlsPort := startStrictNode(t)
	t.Run("BrokerInterface", func(t *testing.T) { checkAStrictNode(t, node, dir, tlsPort) })
	t.Run("TLS", func(t *testing.T) { faultTLS(t, dir, tlsPort) })
	t.Run("NoConfigureRights", func(t *testing.T) { faultNoConfigureRights(faultOn(t, node, "quorum")) })
	t.Run("OneWayUsers", func(t *testing.T) { faultOneWayUsers(faultOn(t, node, "quorum")) })
	t.Run("MemoryAlarm", func(t *testing.T) { faultMemoryAlarm(faultOn(t, node, "quorum"), node) })
	t.Run("StreamCommandLost", func(t *testing.T) { faultStreamCommandLost(faultOn(t, node, "quorum"), node) })
	t.Run("OnlyHeartbeats", func(t *testing.T) { faultOnlyHeartbeats(t, node) })
	t.Run("BrokerKilled", func(t *testing.T) {
		sendQuorum, checkQuorum := faultBeforeKill(faultOn(t, node, "quorum"))
		sendClassic, checkClassic := faultBeforeKill(faultOn(t, node, "classic"))
		sendQuorum()
		sendClassic()
		node.Kill()
		node.Start()
		checkQuorum()
		checkClassic()
	})
}

func faultOn(t *testing.T, node *testbroker.Node, queueType string) *fixture {
	return newFixture(t, testbroker.VHostOn(t, node.URL())+"&queue_type="+queueType)
}

func faultTLS(t *testing.T, dir string, port int) {
	pem, err := os.ReadFile(dir + "/ca.pem")
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	certificate, err := tls.LoadX509KeyPair(dir+"/guest.pem", dir+"/guest.key")
	must(t, err)
	certificates := []tls.Certificate{certificate}

	address := "127.0.0.1:" + strconv.Itoa(port)
	bare := "amqps://guest:guest@" + address + "/"
	trust, identity := "cacertfile="+dir+"/ca.pem", "certfile="+dir+"/guest.pem&keyfile="+dir+"/guest.key"
	full := bare + "?" + trust + "&" + identity
	type options = servicebus.ClientOptions
	for name, c := range map[string]struct {
		url     string
		options options
		refusal string
	}{
		"connection string":    {url: full},
		"login by certificate": {url: strings.Replace(full, "guest:guest@", "", 1) + "&auth_mechanism=external"},
		"TLSConfig":            {url: bare, options: options{TLSConfig: &tls.Config{RootCAs: roots, Certificates: certificates}}},
		"both":                 {url: bare + "?" + trust, options: options{TLSConfig: &tls.Config{Certificates: certificates}}},
		"CustomEndpoint": {
			url: strings.Replace(full, address, "127.0.0.1:"+strconv.Itoa(testbroker.FreePort(t)), 1), options: options{CustomEndpoint: address},
		},
		"unknown CA":            {url: bare + "?" + identity, refusal: "cacertfile"},
		"unknown CA, TLSConfig": {url: bare, options: options{TLSConfig: &tls.Config{Certificates: certificates}}, refusal: "cacertfile"},
		"no client certificate": {url: bare + "?" + trust, refusal: "client certificate"},
		"CustomEndpoint under another name": {
			url: strings.Replace(full, "127.0.0.1", "localhost", 1), options: options{CustomEndpoint: address}, refusal: "subject alternative name",
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, err := servicebus.NewClientFromConnectionString(c.url, &c.options)
			must(t, err)
			defer client.Close(t.Context())
			f := &fixture{Client: client, t: t, ctx: t.Context()}
			if c.refusal != "" {
				f.failsWith(f.sender("secure").SendMessage(f.within(faultPromptly), about(name), nil), servicebus.CodeConnectionLost, c.refusal)
				return
			}
			f.ensure(servicebus.Queue{Name: "secure"})
			f.send("secure", about(name))
			f.equal(f.take(f.receiver("secure"), 1), []string{name})
		})
	}

	u := newCLIUser(t, bare+"?"+identity)
	u.exits(5, "send", "secure", "refused").says("cacertfile")
	u.ok("send", "secure", "trusted", "--ca-file", dir+"/ca.pem")
	u.ok("peek", "secure", "--ca-file", dir+"/ca.pem").prints("trusted")
}

// faultUser returns a client whose user may configure nothing and has no management API.
func faultUser(f *fixture, name, write, read string) *fixture {
	e := testbroker.Endpoint(f.t, f.url)
	api := management.New(e)
	f.ok(api.Do(f.ctx, http.MethodPut, map[string]string{"password": "pw", "tags": ""}, nil, "users", name))
	f.ok(api.Do(f.ctx, http.MethodPut, map[string]string{"configure": "^$", "write": write, "read": read}, nil, "permissions", e.VHost, name))
	proxy := testbroker.NewProxy(f.t, f.url) // As in elsewhere.
	return newFixture(f.t, faultURL(f.t, proxy.URL(), func(u *url.URL) { u.User = url.UserPassword(name, "pw") }))
}

func faultNoConfigureRights(f *fixture) {
	topology := servicebus.Topology{
		servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 2}},
		servicebus.FilteredSubscription{Topic: "events", Name: "urgent", Value: "high"},
	}
	f.ensure(topology...)
	user := faultUser(f, "plain", ".*", ".*")
	user.send("events", about("low"), about("high"))
	user.holds(user.receiver("events/urgent"), "high")

	sender, receiver := user.sender("jobs"), user.receiver("jobs")
	user.send("jobs", texts("abandoned")...)
	for range 2 {
		f.ok(receiver.AbandonMessage(f.ctx, user.receiveOne(receiver), nil))
	}
	user.send("jobs", texts("refused")...)
	f.ok(receiver.DeadLetterMessage(f.ctx, user.receiveOne(receiver), nil))
	user.holds(user.deadReceiver("jobs"), "abandoned", "refused")

	_, err := sender.ScheduleMessages(f.ctx, texts("too early"), time.Now().Add(time.Second), nil)
	f.failsWith(err, servicebus.CodeUnauthorizedAccess, "helpers")
	f.ok(f.Ensure(f.ctx, topology[:1], &servicebus.EnsureOptions{Helpers: true}))
	_, err = sender.ScheduleMessages(f.ctx, texts("scheduled"), time.Now().Add(silence), nil)
	f.ok(err)
	m := user.receiveOne(receiver)
	f.ok(receiver.DeferMessage(f.ctx, m, nil))
	deferred, err := receiver.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
	f.ok(err)
	f.equal(bodiesOf(deferred), []string{"scheduled"})
	f.ok(receiver.CompleteMessage(f.ctx, deferred[0], nil))
}

func faultOneWayUsers(f *fixture) {
	f.ensure(servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 5}})
	producer := faultUser(f, "producer", "^jobs$", "^$")
	consumer := faultUser(f, "consumer", "^$", `^(jobs|relbus\.settings)$`)

	producer.send("jobs", texts("a", "b")...)
	_, err := producer.receiver("jobs").ReceiveMessages(f.within(faultPromptly), 1, nil)
	f.failsWith(err, servicebus.CodeUnauthorizedAccess)
	f.failsWith(consumer.sender("jobs").SendMessage(f.within(faultPromptly), about("x"), nil), servicebus.CodeUnauthorizedAccess)

	receiver := consumer.receiver("jobs")
	f.equal(consumer.take(receiver, 1), []string{"a"})
	m := consumer.receiveOne(receiver)
	f.failsWith(receiver.DeadLetterMessage(f.ctx, m, nil), servicebus.CodeUnauthorizedAccess)
	f.ok(receiver.AbandonMessage(f.ctx, m, nil))
	consumer.holds(receiver, "b")
}

func faultMemoryAlarm(f *fixture, node *testbroker.Node) {
	f.ensure(servicebus.Queue{Name: "jobs"}, servicebus.Queue{Name: "more"})
	f.send("jobs", texts("a", "b", "c", "d")...)
	sender, receiver, closing := f.sender("more"), f.receiver("jobs"), f.elsewhere()
	first := f.receiveOne(receiver)

	node.Ctl("set_vm_memory_high_watermark", "absolute", "1MB")
	for _, sender := range []*servicebus.Sender{sender, closing.sender("more")} {
		f.until("a send ends with its context and says why", func() bool {
			err := sender.SendMessage(f.within(time.Second), about("x"), nil)
			return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "blocked") && strings.Contains(err.Error(), "memory")
		})
	}
	f.ok(closing.Close(f.within(faultPromptly)))
	patient := faultGo(f, func() error { return sender.SendMessage(f.ctx, about("patient"), nil) })

	f.fails(receiver.DeadLetterMessage(f.within(silence), first, nil), "blocked")
	f.ok(receiver.CompleteMessage(f.ctx, first, nil))
	f.ok(receiver.AbandonMessage(f.ctx, f.receiveOne(receiver), nil))
	f.equal(f.take(receiver, 1), []string{"b"})
	f.ok(receiver.Close(f.ctx))
	newcomer := f.elsewhere()
	newcomer.holds(newcomer.receiver("jobs"), "c", "d")
	probed := f.elsewhere()
	f.until("a client that has sent nothing sees the alarm", func() bool { return probed.Ping(f.ctx) != nil })
	f.failsWith(probed.Ping(f.ctx), servicebus.CodeConnectionLost, "blocked", "memory")

	node.Ctl("set_vm_memory_high_watermark", "0.6")
	f.ok(patient())
	f.until("the alarm is over", func() bool { return probed.Ping(f.ctx) == nil })
}

// faultBeforeKill stores one of everything. It returns the sends for the last
// moment, and the check for after the broker's restart.
func faultBeforeKill(f *fixture) (send, check func()) {
	f.ensure(
		servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 1}},
		servicebus.Queue{Name: "later"},
		servicebus.Queue{Name: "idle"},
		servicebus.Queue{Name: "chats", Settings: servicebus.Settings{RequiresSession: true}},
		servicebus.Subscription{Topic: "events", Name: "all"},
		servicebus.FilteredSubscription{Topic: "events", Name: "urgent", Value: "high"},
	)
	f.send("jobs", texts("dead", "deferred", "locked")...)
	jobs := f.receiver("jobs")
	held := f.receive(jobs, 3)
	f.ok(jobs.DeadLetterMessage(f.ctx, held[0], nil))
	f.ok(jobs.DeferMessage(f.ctx, held[1], nil))

	f.send("chats", &servicebus.Message{SessionID: new("ann"), Body: []byte("hello")})
	session, err := f.AcceptSessionForQueue(f.ctx, "chats", "ann", nil)
	f.ok(err)
	f.receiveOne(session)
	f.ok(session.SetSessionState(f.ctx, []byte("state"), nil))

	var woken []*servicebus.ReceivedMessage
	idle, idleSender := f.receiver("idle"), f.sender("idle")
	waiting := faultGo(f, func() (err error) {
		woken, err = idle.ReceiveMessages(f.ctx, 1, nil)
		return err
	})
	var scheduled []string
	schedule := func(delay time.Duration) {
		scheduled = append(scheduled, delay.String())
		_, err := f.sender("later").ScheduleMessages(f.ctx, texts(delay.String()), time.Now().Add(delay), nil)
		f.ok(err)
	}
	schedule(14 * time.Second)
	confirmed := faultNumbers(500)
	send = func() {
		schedule(2 * time.Second) // It falls due while the broker is down.
		schedule(10 * time.Second)
		f.send("events", texts(confirmed...)...)
	}

	return send, func() {
		f.t.Log("checking", f.url[strings.LastIndex(f.url, "&")+1:])
		f.ok(idleSender.SendMessage(f.ctx, about("awake"), nil))
		f.ok(waiting())
		f.equal(bodiesOf(woken), []string{"awake"})
		f.failsWith(jobs.CompleteMessage(f.ctx, held[2], nil), servicebus.CodeLockLost)
		f.failsWith(session.RenewSessionLock(f.ctx, nil), servicebus.CodeLockLost)

		fresh := f.elsewhere()
		fresh.send("events", about("high"))
		fresh.holds(fresh.receiver("events/all"), append(confirmed, "high")...)
		fresh.holds(fresh.receiver("events/urgent"), "high")

		session, err := fresh.AcceptSessionForQueue(f.ctx, "chats", "ann", nil)
		f.ok(err)
		state, err := session.GetSessionState(f.ctx, nil)
		f.ok(err)
		f.equal(string(state), "state")
		f.equal(fresh.take(session, 1), []string{"hello"})

		receiver := fresh.receiver("jobs")
		deferred, err := receiver.ReceiveDeferredMessages(f.ctx, []int64{*held[1].SequenceNumber}, nil)
		f.ok(err)
		f.equal(bodiesOf(deferred), []string{"deferred"})
		// The broker confirms no ack, and can forget those of its last moments. Such messages are then in both places.
		locked := fresh.receiveOne(receiver)
		for ; string(locked.Body) != "locked"; locked = fresh.receiveOne(receiver) {
			f.ok(receiver.CompleteMessage(f.ctx, locked, nil))
		}
		// The stored MaxDeliveryCount dead-letters it at its first failure.
		f.ok(receiver.AbandonMessage(f.ctx, locked, nil))
		fresh.holds(fresh.deadReceiver("jobs"), "dead", "locked")

		for later := fresh.receiver("later"); len(scheduled) > 0; {
			f.t.Log("awaiting the messages scheduled for", scheduled)
			arrived := fresh.take(later, 1)[0]
			scheduled = slices.DeleteFunc(scheduled, func(body string) bool { return body == arrived })
		}
	}
}
