package testbroker

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/vhost"
)

// Proxy stands between clients and a broker's AMQP port, and fails on demand.
type Proxy struct {
	url, addr, target string
	goroutines        sync.WaitGroup

	mu       sync.Mutex
	changed  sync.Cond
	links    map[*link]struct{}
	dials    int
	refusing bool
	delay    time.Duration
	// held is indexed by direction.
	held [2]bool
}

type direction int

const (
	toBroker direction = iota
	toClient
)

// link is one client's connection and the one to the broker that goes with it.
type link struct {
	ctx context.Context
	cut context.CancelFunc
	// stranded is guarded by the proxy's mutex.
	stranded bool
}

type chunk struct {
	data []byte
	due  time.Time
}

// NewProxy listens on loopback until the test ends, and forwards to the first
// host of an amqp:// or amqps:// URL.
func NewProxy(t testing.TB, brokerURL string) *Proxy {
	t.Helper()
	e := Endpoint(t, brokerURL)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	parts := vhost.Split(brokerURL, e)
	parts.Hosts = listener.Addr().String()
	p := &Proxy{url: parts.String(), addr: parts.Hosts, target: e.Hosts[0], links: map[*link]struct{}{}}
	p.changed.L = &p.mu
	p.goroutines.Go(func() { p.serve(listener) })
	t.Cleanup(func() {
		p.Refuse()
		_ = listener.Close()
		p.Cut()
		p.goroutines.Wait()
	})
	return p
}

// URL is the connection string that leads through the proxy. The management
// API is still reached directly.
func (p *Proxy) URL() string { return p.url }

// Addr is the proxy's host:port.
func (p *Proxy) Addr() string { return p.addr }

// Cut closes every open connection, dropping what was on its way.
func (p *Proxy) Cut() {
	p.update(func() {
		for l := range p.links {
			l.cut()
		}
	})
}

// Freeze stops all traffic until Thaw, on new connections too. Neither side
// learns if the other closes, and a side that goes on writing blocks.
func (p *Proxy) Freeze() { p.update(func() { p.held = [2]bool{true, true} }) }

// Strand leaves the open connections half-open: they carry nothing more, not
// even a close, until Cut. New ones work.
func (p *Proxy) Strand() {
	p.update(func() {
		for l := range p.links {
			l.stranded = true
		}
	})
}

// HoldReplies stops only the broker's traffic until Thaw, so that requests take
// effect and go unanswered.
func (p *Proxy) HoldReplies() { p.update(func() { p.held[toClient] = true }) }

// Thaw lets traffic flow again, beginning with what was held.
func (p *Proxy) Thaw() { p.update(func() { p.held = [2]bool{} }) }

// Delay adds latency to each direction. Zero removes it.
func (p *Proxy) Delay(d time.Duration) { p.update(func() { p.delay = d }) }

// Refuse closes new connections at once, until Accept. Open ones live on.
func (p *Proxy) Refuse() { p.update(func() { p.refusing = true }) }

// Accept undoes Refuse.
func (p *Proxy) Accept() { p.update(func() { p.refusing = false }) }

// Dials counts the connections that clients have made, refused ones included.
func (p *Proxy) Dials() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dials
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) serve(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l := &link{}
		l.ctx, l.cut = context.WithCancel(context.Background())
		p.update(func() {
			p.dials++
			p.links[l] = struct{}{}
			if p.refusing {
				l.cut()
			}
		})
		p.goroutines.Go(func() { p.connect(l, client) })
	}
}

func (p *Proxy) connect(l *link, client net.Conn) {
	defer p.update(func() {
		l.cut()
		delete(p.links, l)
	})
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	p.forward(l, client, server, toBroker)
	p.forward(l, server, client, toClient)
	<-l.ctx.Done()
}

// forward reads ahead of its writing, so that a delay does not also cap throughput.
func (p *Proxy) forward(l *link, from, to net.Conn, way direction) {
	chunks := make(chan chunk, 64)
	p.goroutines.Go(func() {
		defer close(chunks)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			p.mu.Lock()
			due := time.Now().Add(p.delay)
			p.mu.Unlock()
			select {
			case chunks <- chunk{append([]byte(nil), buffer[:n]...), due}:
			case <-l.ctx.Done():
				return
			}
		}
	})
	p.goroutines.Go(func() {
		defer l.cut()
		for c := range chunks {
			if !p.pass(l, way, c.due) {
				return
			}
			if _, err := to.Write(c.data); err != nil {
				break
			}
		}
		p.pass(l, way, time.Time{}) // The end of the stream is held like its data.
	})
}

// pass waits until traffic may flow, and reports whether the link still stands.
func (p *Proxy) pass(l *link, way direction, due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-l.ctx.Done():
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for (p.held[way] || l.stranded) && l.ctx.Err() == nil {
		p.changed.Wait()
	}
	return l.ctx.Err() == nil
}
