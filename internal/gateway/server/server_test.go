package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/codec"
)

func TestMain(m *testing.M) {
	amqptest.Seed()
	m.Run()
}

const (
	timeToAuthenticate = 20 * time.Second
	maxMessage         = 1 << 20
)

// counter accepts what it is sent, and hands out messages of 2,000 bytes without end. At "slow" each takes a second.
type counter struct {
	conn           *Conn
	sent, answered atomic.Int64
}

func (h *counter) Login(_, password string) error {
	if password != "right" {
		return errors.New("wrong")
	}
	h.conn.TrustUntil(time.Now().Add(time.Hour))
	return nil
}

func (h *counter) Serve(l *Link) error {
	pause := func() {
		if l.Address() == "slow" {
			time.Sleep(time.Second)
		}
	}
	switch {
	case l.Address() == "absent":
		return codec.Errorf(codec.NotFound, "%s", strings.Repeat("é", 1000))
	case !l.Request.IsReceiver:
		in := l.AcceptIncoming(maxMessage, nil)
		for deliveries := in.Receive(); len(deliveries) > 0; deliveries = in.Receive() {
			pause()
			h.answered.Add(int64(len(deliveries)))
			in.Settle(&codec.Accepted{}, deliveries...)
		}
		return nil
	}
	out := l.Outgoing()
	out.Accept(nil, nil)
	var settling sync.WaitGroup
	defer settling.Wait()
	settling.Go(func() {
		for outcomes := out.Outcomes(); len(outcomes) > 0; outcomes = out.Outcomes() {
			pause()
			h.answered.Add(int64(len(outcomes)))
			out.Answer(&codec.Accepted{}, outcomes...)
		}
	})
	for demand, ok := out.AwaitDemand(); ok; demand, ok = out.AwaitDemand() {
		if demand.Drain {
			out.Drained()
		} else {
			h.sent.Add(int64(out.Send([]Message{{Payload: make([]byte, 2000)}}, false)))
		}
	}
	return nil
}

// start serves one end of a pipe, which buffers nothing. The function waits for Serve.
func start() (*counter, net.Conn, func() error) {
	ours, theirs := net.Pipe()
	h, done := &counter{}, make(chan error, 1)
	h.conn = NewConn(ours, Config{Handler: h, TimeToAuthenticate: timeToAuthenticate, Forgotten: &codec.Released{}})
	go func() { done <- h.conn.Serve(context.Background()) }()
	return h, theirs, sync.OnceValue(func() error { return <-done })
}

// leftOver says what a connection that has ended still counts.
func leftOver(c *Conn) string {
	if c.held != 0 || c.partial != 0 || c.unanswered != 0 || c.links != 0 || len(c.presettled.open) != 0 {
		return fmt.Sprintf("%d bytes held, %d in parts, %d unanswered, %d links, %d presettled", c.held, c.partial, c.unanswered, c.links, len(c.presettled.open))
	}
	return ""
}

// run gives a test a peer in a bubble, where a wait for a frame that never comes ends with a timeout of the server's.
func run(t *testing.T, test func(t *testing.T, h *counter, p *amqptest.Peer)) {
	synctest.Test(t, func(t *testing.T) {
		h, socket, wait := start()
		t.Cleanup(func() {
			if _ = wait(); leftOver(h.conn) != "" {
				t.Error(leftOver(h.conn))
			}
		})
		test(t, h, amqptest.NewPeer(t, socket))
	})
}

func trusted(p *amqptest.Peer) *amqptest.Peer {
	p.Login("name", "right")
	return p.Open()
}

func wantFault(t *testing.T, got *codec.Error, want codec.Symbol) {
	t.Helper()
	if got == nil || got.Condition != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}

func TestAWrongPasswordOrProtocolEndsTheConnection(t *testing.T) {
	for name, refused := range map[string]func(*amqptest.Peer) bool{
		"password":   func(p *amqptest.Peer) bool { return p.Login("name", "wrong") == 1 },
		"AMQP 0-9-1": func(p *amqptest.Peer) bool { return p.Header("AMQP\x00\x00\x09\x01") == codec.HeaderAMQP },
	} {
		run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
			began, isRefused := time.Now(), refused(p)
			if rest, err := io.ReadAll(p); !isRefused || len(rest) > 0 || err != nil || time.Since(began) > closeTimeout {
				t.Errorf("%s: refused is %v, then %q and %v after %v", name, isRefused, rest, err, time.Since(began))
			}
		})
	}
}

func TestAPeerMustBeTrustedInTime(t *testing.T) {
	for trust, want := range map[time.Duration]time.Duration{0: timeToAuthenticate, time.Minute: time.Minute + timeToAuthenticate} {
		run(t, func(t *testing.T, h *counter, p *amqptest.Peer) {
			began := time.Now()
			if p.Open(); trust > 0 {
				h.conn.TrustUntil(began.Add(trust))
			}
			if wantFault(t, amqptest.Expect[*codec.Close](p).Error, codec.UnauthorizedAccess); time.Since(began) != want {
				t.Errorf("closed after %v, want %v", time.Since(began), want)
			}
		})
	}
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		began := time.Now()
		if _, _ = io.ReadAll(p); time.Since(began) != timeToAuthenticate+closeTimeout {
			t.Errorf("a peer that never spoke was cut after %v", time.Since(began))
		}
	})
}

func TestHeartbeatsGoBothWays(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		p.Login("name", "right")
		p.Begin(codec.Open{IdleTimeout: 10_000}, 1)
		began := time.Now()
		for range 3 {
			p.Next(func(f codec.Frame) bool { return f.Body == nil })
		}
		if time.Since(began) != 15*time.Second {
			t.Errorf("three heartbeats took %v", time.Since(began))
		}
		p.SendFrame(codec.Frame{})
		if wantFault(t, amqptest.Expect[*codec.Close](p).Error, codec.ConnectionForced); time.Since(began) != 15*time.Second+IdleTimeout {
			t.Errorf("closed after %v", time.Since(began))
		}
	})
}

func TestLinksAreLimited(t *testing.T) {
	for limit, open := range map[int]func(*amqptest.Peer) *amqptest.Peer{MaxUntrustedLinks: (*amqptest.Peer).Open, MaxLinks: trusted} {
		run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
			first := open(p).Receiver("q")
			for range limit - 1 {
				if p.Receiver("q").Answer.Source == nil {
					t.Fatal("refused within the limit")
				}
			}
			wantFault(t, p.Receiver("q").Detach(), codec.ResourceLimitExceeded)
			if first.Detach() != nil || p.Receiver("q").Answer.Source == nil {
				t.Error("refused although a link has made room")
			}
		})
	}
}

func TestARefusalFitsThePeersFrames(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		l := p.Begin(codec.Open{MaxFrameSize: minFrameSize}, 1).Sender("absent")
		fault := l.Detached()
		if wantFault(t, fault, codec.NotFound); l.Answer.Target != nil || len(codec.AppendFrame(nil, codec.Frame{Body: &codec.Detach{Error: fault}})) > minFrameSize {
			t.Errorf("got %+v and %v", l.Answer, fault)
		}
	})
}

func TestFramesOutOfTurnEndTheConnection(t *testing.T) {
	for name, c := range map[string]struct {
		data []byte
		want codec.Symbol
	}{
		"too large":          {codec.AppendFrame(nil, codec.Frame{Body: &codec.Transfer{}, Payload: make([]byte, MaxFrameSize)}), codec.FramingError},
		"too many values":    {codec.AppendFrame(nil, codec.Frame{Body: &codec.Attach{Offered: make([]any, codec.MaxFrameValues)}}), codec.DecodeError},
		"a second open":      {codec.AppendFrame(nil, codec.Frame{Body: &codec.Open{}}), codec.IllegalState},
		"a second begin":     {codec.AppendFrame(nil, codec.Frame{Body: &codec.Begin{}}), codec.IllegalState},
		"an unknown channel": {codec.AppendFrame(nil, codec.Frame{Channel: 1, Body: &codec.End{}}), codec.IllegalState},
		"an unknown handle":  {codec.AppendFrame(nil, codec.Frame{Body: &codec.Detach{Handle: 9}}), codec.IllegalState},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
				if _, err := p.Open().Write(c.data); err != nil {
					t.Fatal(err)
				}
				wantFault(t, amqptest.Expect[*codec.Close](p).Error, c.want)
			})
		})
	}
}

func TestAMessageOverTheLimitCostsOnlyItsLink(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		l, other := trusted(p).Sender("q"), p.Sender("q")
		for range maxMessage/50_000 + 1 {
			l.Transfer(codec.Transfer{More: true}, make([]byte, 50_000))
		}
		wantFault(t, l.Detached(), codec.MessageSizeExceeded)
		other.Transfer(codec.Transfer{More: true}, []byte("never mind"))
		other.Transfer(codec.Transfer{Aborted: true}, nil)
		if state := other.Send(codec.Message{}, nil); fmt.Sprintf("%T", state) != "*codec.Accepted" {
			t.Errorf("got %T", state)
		}
	})
}

func TestAPeerThatIgnoresCreditLosesItsLink(t *testing.T) {
	for credit, open := range map[uint32]func(*amqptest.Peer) *amqptest.Peer{UntrustedCredit: (*amqptest.Peer).Open, Credit: trusted} {
		run(t, func(t *testing.T, h *counter, p *amqptest.Peer) {
			l, given := open(p).Sender("slow"), *amqptest.Expect[*codec.Flow](p).LinkCredit
			for range credit + 1 {
				l.Transfer(codec.Transfer{}, nil)
			}
			if wantFault(t, l.Detached(), codec.TransferLimitExceeded); given != credit || h.answered.Load() != int64(credit) {
				t.Errorf("%d were allowed and %d taken, want %d", given, h.answered.Load(), credit)
			}
		})
	}
}

func TestReadingStopsWhileTooMuchIsUnsettled(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		links := []*amqptest.Link{trusted(p).Sender("slow"), p.Sender("slow"), p.Sender("slow")}
		began, sent := time.Now(), 0
		for ; time.Since(began) == 0; sent++ {
			links[sent%3].Transfer(codec.Transfer{}, make([]byte, 60_000))
		}
		if over := sent - maxHeld/60_000; over < 0 || over > 3 {
			t.Errorf("%d messages were read before the first was settled", sent)
		}
	})
}

func TestAPeerThatDoesNotReadIsSentLittleAndCutInTheEnd(t *testing.T) {
	run(t, func(t *testing.T, h *counter, p *amqptest.Peer) {
		trusted(p).Receiver("q").Flow(math.MaxUint32, false)
		for began := time.Now(); ; time.Sleep(time.Minute) {
			if _, err := p.Write(codec.AppendFrame(nil, codec.Frame{})); err != nil {
				break
			} else if time.Since(began) > IdleTimeout {
				t.Fatal("it is still connected")
			}
		}
		if sent := h.sent.Load() * 2000; sent > 2*outboxRoom+4000 {
			t.Errorf("%d bytes were taken for it", sent)
		}
	})
}

func TestTransfersKeepToThePeersWindowAndFrameSize(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		links := []*amqptest.Link{p.Begin(codec.Open{MaxFrameSize: minFrameSize}, 0).Receiver("q"), p.Receiver("q")}
		for _, l := range links {
			p.Send(&codec.Flow{Handle: &l.Handle, LinkCredit: new(uint32(1))})
		}
		var ids []uint32
		for size := 0; size < 4000; {
			p.Send(&codec.Flow{NextIncomingID: new(uint32(len(ids))), IncomingWindow: 1})
			synctest.Wait()
			p.Send(&codec.Flow{NextIncomingID: new(uint32(len(ids) + 1)), Echo: true})
			frame := p.Next(func(f codec.Frame) bool { return f.Body != nil })
			if len(codec.AppendFrame(nil, frame)) > minFrameSize || amqptest.Expect[*codec.Flow](p).NextOutgoingID != uint32(len(ids)+1) {
				t.Fatalf("after %d frames, one is too large or too early", len(ids))
			}
			ids, size = append(ids, *frame.Body.(*codec.Transfer).DeliveryID), size+len(frame.Payload)
		}
		if !slices.IsSorted(ids) || ids[len(ids)-1] != 1 {
			t.Errorf("the deliveries are interleaved: %v", ids)
		}
	})
}

func TestADrainUsesUpTheCredit(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		l := trusted(p).Receiver("q")
		l.Flow(1, false)
		l.Receive()
		for credit, want := range []uint32{1, 2, 4} {
			if l.Flow(uint32(credit), true); l.Drained() != want {
				t.Fatalf("with credit %d, the count is not %d", credit, want)
			}
		}
	})
}

func TestEveryDeliveryOfARangeIsAnswered(t *testing.T) {
	run(t, func(t *testing.T, _ *counter, p *amqptest.Peer) {
		l := trusted(p).Receiver("q")
		l.Flow(3, false)
		for range 3 {
			l.Receive()
		}
		p.Settle(1, &codec.Accepted{})
		p.Send(&codec.Disposition{IsReceiver: true, Last: new(uint32(math.MaxUint32)), State: &codec.Accepted{}})
		var got []string
		for _, id := range []uint32{0, 1, 2, math.MaxUint32} {
			got = append(got, fmt.Sprintf("%T", p.Outcome(false, id)))
		}
		if got := strings.ReplaceAll(strings.Join(got, " "), "*codec.", ""); got != "Accepted Released Accepted Released" {
			t.Errorf("got %s", got)
		}
	})
}

func TestAGoodbyeIsAnsweredAfterThePresettledWork(t *testing.T) {
	for _, goodbye := range []codec.Composite{&codec.Detach{Closed: true}, &codec.End{}, &codec.Close{}} {
		run(t, func(t *testing.T, h *counter, p *amqptest.Peer) {
			l := trusted(p).Receiver("slow")
			l.Flow(1, false)
			l.Receive()
			p.Send(&codec.Disposition{IsReceiver: true, Settled: true, State: &codec.Accepted{}})
			p.Send(goodbye)
			if p.Next(func(f codec.Frame) bool { return reflect.TypeOf(f.Body) == reflect.TypeOf(goodbye) }); h.answered.Load() != 1 {
				t.Errorf("a %T was answered first", goodbye)
			}
		})
	}
}

func TestShutdownAnswersWhatItHasTakenAndTakesNoMore(t *testing.T) {
	run(t, func(t *testing.T, h *counter, p *amqptest.Peer) {
		l := trusted(p).Sender("slow")
		first := l.Transfer(codec.Transfer{}, nil)
		synctest.Wait()
		h.conn.Shutdown(codec.Errorf(codec.ConnectionForced, "bye"))
		l.Transfer(codec.Transfer{}, nil)
		wantFault(t, amqptest.Expect[*codec.Close](p).Error, codec.ConnectionForced)
		if p.Outcome(true, first); h.answered.Load() != 1 {
			t.Errorf("%d messages were taken", h.answered.Load())
		}
	})
}

func TestAnyFramesLeaveNothingBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, playFrames) })
}

func playFrames(t *rapid.T) {
	h, socket, wait := start()
	go func() { _, _ = io.Copy(io.Discard, socket) }()
	stream := bytes.NewBufferString(codec.HeaderAMQP)
	send := func(body codec.Composite) {
		stream.Write(codec.AppendFrame(nil, codec.Frame{Body: body, Payload: []byte("x")}))
	}
	send(&codec.Open{})
	send(&codec.Begin{IncomingWindow: 10})
	var isAttached [3]bool
	flag, small := func() bool { return rapid.Bool().Draw(t, "flag") }, func() *uint32 { return new(rapid.Uint32Range(0, 5).Draw(t, "number")) }
	for range rapid.IntRange(20, 200).Draw(t, "frames") {
		switch handle, kind := *small()%3, rapid.IntRange(0, 20).Draw(t, "kind"); {
		case !isAttached[handle]:
			address := rapid.SampledFrom([]string{"q", "slow", "absent"}).Draw(t, "address")
			send(&codec.Attach{Handle: handle, IsReceiver: handle > 0, Source: &codec.Source{Address: address}, Target: &codec.Target{Address: address}})
			isAttached[handle] = true
		case kind < 8 && handle == 0:
			send(&codec.Transfer{DeliveryID: small(), More: flag(), Settled: flag(), Aborted: kind == 0})
		case kind < 12:
			send(&codec.Flow{IncomingWindow: *small() * 100, Handle: &handle, DeliveryCount: small(), LinkCredit: small(), Drain: flag(), Echo: flag()})
		case kind < 18:
			send(&codec.Disposition{IsReceiver: true, First: *small(), Last: small(), Settled: flag(), State: &codec.Accepted{}})
		case kind < 20:
			send(&codec.Detach{Handle: handle, Closed: flag()})
			isAttached[handle] = false
		default:
			send(&codec.End{})
			send(&codec.Begin{})
			clear(isAttached[:])
		}
		if flag() {
			_, _ = stream.WriteTo(socket) // If this fails, Serve says why.
			synctest.Wait()
		}
	}
	send(&codec.Close{})
	_, _ = stream.WriteTo(socket)
	if err := wait(); err != nil || leftOver(h.conn) != "" {
		t.Fatalf("%v; %s", err, leftOver(h.conn))
	}
}
