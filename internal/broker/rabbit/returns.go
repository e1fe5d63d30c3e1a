package rabbit

import (
	"hash/maphash"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

var fingerprintSeed = maphash.MakeSeed()

// fingerprint is a hash of what a return has in common with the publish that
// caused it. Two messages that collide are merely taken for twins.
type fingerprint uint64

func fingerprintOf(key, messageID string, headers amqp.Table, body []byte) fingerprint {
	sequence, _ := headers[broker.SequenceHeader].(string)
	return fingerprint(maphash.Comparable(fingerprintSeed, [...]string{key, messageID, sequence}) ^ maphash.Bytes(fingerprintSeed, body))
}

// flight is a publish whose outcome is not yet known. Only a mandatory one has more than a confirm.
type flight struct {
	confirm     *amqp.DeferredConfirmation
	fingerprint fingerprint
	returned    bool // guarded by returns.mu
}

// returns matches a channel's returned messages to its mandatory publishes. A
// return carries no sequence number, only the message. So no two messages that
// look alike are ever in flight together, and the match is exact.
type returns struct {
	channel *channel
	// The library offers each return to incoming and then to marked, and reads no
	// further frame meanwhile. So a flight is marked before its confirm is known.
	incoming, marked chan amqp.Return

	// launching is held from entering a flight until it has its confirm.
	launching sync.Mutex
	mu        sync.Mutex
	flights   map[fingerprint]*flight
}

func newReturns(ch *channel) *returns {
	r := &returns{channel: ch, flights: map[fingerprint]*flight{}}
	r.incoming = ch.NotifyReturn(make(chan amqp.Return))
	r.marked = ch.NotifyReturn(make(chan amqp.Return))
	return r
}

// collect marks returned flights until the channel closes.
func (r *returns) collect() {
	for {
		select {
		case <-r.marked:
		case m, ok := <-r.incoming:
			if !ok {
				return
			}
			r.mark(fingerprintOf(m.RoutingKey, m.MessageId, m.Headers, m.Body))
		}
	}
}

func (r *returns) mark(returned fingerprint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.flights[returned]; f != nil {
		f.returned = true
		return
	}
	// Only a broker that rewrites messages gets here. Suspecting them all risks
	// a duplicate; suspecting none, a loss.
	for _, f := range r.flights {
		f.returned = true
	}
}

// launch publishes a mandatory message as f, unless its twin is in flight. Then it
// returns the twin, which must be confirmed and land first.
func (r *returns) launch(f *flight, exchange, key string, p *amqp.Publishing) (twin *flight, err error) {
	f.fingerprint = fingerprintOf(key, p.MessageId, p.Headers, p.Body)
	r.launching.Lock()
	defer r.launching.Unlock()

	r.mu.Lock()
	if twin = r.flights[f.fingerprint]; twin == nil {
		r.flights[f.fingerprint] = f
	}
	r.mu.Unlock()
	if twin != nil {
		return twin, nil
	}
	if f.confirm, err = r.channel.PublishWithDeferredConfirm(exchange, key, true, false, *p); err != nil {
		r.land(f)
	}
	return nil, err
}

// land ends a flight, and says whether it was returned.
func (r *returns) land(f *flight) (returned bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flights[f.fingerprint] == f {
		delete(r.flights, f.fingerprint)
	}
	return f.returned
}

// landLater sees to flights whose publisher has stopped waiting.
func (r *returns) landLater(c *conn, flights []*flight) {
	c.spawn(func() {
		for _, f := range flights {
			<-f.confirm.Done()
			r.land(f)
		}
	})
}
