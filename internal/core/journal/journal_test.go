package journal

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/core/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// change raises some keys to a value, which is also the time of its expiry, or clears the table.
type change struct {
	Keys  []uint64
	Value int64
	Clear bool
}

// client keeps the highest value of each key in its table, and the number of changes as the rest of its state.
type client struct {
	*Journal[change]
	t     *testing.T
	table *Table
	// changes counts those in the log, and applied those that this client has been given.
	changes, applied atomic.Int64
}

func inBubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { memory.Drop(t.Name()); transport.Forget(endpoint.Endpoint{Memory: t.Name()}) })
		test(t)
	})
}

func newClient(t *testing.T) *client {
	tr := transport.New(transport.Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	t.Cleanup(tr.Close)
	c := &client{t: t, table: NewTable(TableConfig{
		Cache: NewPageCache(100 << 10), Combine: func(a, b int64) int64 { return max(a, b) }, Expiry: func(value int64) int64 { return value },
	})}
	decode := func(body []byte) (r change) {
		c.ok(json.Unmarshal(body, &r))
		return r
	}
	c.Journal = New[change](tr, Config{
		Stream: "log", Holds: "changes", Table: c.table,
		Apply: func(offset int64, body []byte) {
			c.changes.Add(1)
			c.applied.Add(1)
			r := decode(body)
			if r.Clear {
				c.table.Clear(offset)
			}
			for _, key := range r.Keys {
				c.table.Put(offset, Key{Low: key}, r.Value)
			}
		},
		Save: func() (json.RawMessage, error) { return json.Marshal(c.changes.Load()) },
		Restore: func(state json.RawMessage) (err error) {
			var changes int64
			if state != nil {
				err = json.Unmarshal(state, &changes)
			}
			c.changes.Store(changes)
			return err
		},
		Expiry: func(body []byte) time.Time { return time.UnixMilli(decode(body).Value) },
	})
	return c
}

func (c *client) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Error(err)
	}
}

// fill appends one change for each key from 0 up to n, and lets the checkpoints be written.
func (c *client) fill(n uint64, life time.Duration) {
	for key := range n {
		c.ok(c.Append(c.t.Context(), change{Keys: []uint64{key}, Value: time.Now().Add(life).UnixMilli()}))
		synctest.Wait()
	}
}

// has syncs, and returns the values of the keys from 0 up to n.
func (c *client) has(n uint64) map[Key]int64 {
	c.t.Helper()
	c.ok(c.Sync(c.t.Context()))
	var keys []Key
	for key := range n {
		keys = append(keys, Key{Low: key})
	}
	found, err := c.table.Find(c.t.Context(), keys...)
	c.ok(err)
	return found
}

func (c *client) bodies(k kind) (bodies [][]byte) {
	conn, err := c.stream.tr.Conns.Control.Get(c.t.Context())
	c.ok(err)
	_, err = conn.ReadStream(c.t.Context(), "log", broker.Position{}, func(_ int64, body []byte) {
		if kindOf(body) == k {
			bodies = append(bodies, body)
		}
	})
	c.ok(err)
	return bodies
}

// longestTail is more small records than even a client that only reads lets pass without a checkpoint.
const longestTail = 3 * dueWeight / recordWeight

func TestEveryClientHasWhatTheRecordsSay(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const keys, steps = 20_000, 4000
		random, want := rand.New(rand.NewPCG(1, 2)), map[Key]int64{}
		clients := []*client{newClient(t), newClient(t), newClient(t), newClient(t)}
		for step := int64(1); step <= steps; step++ {
			r := change{Value: time.Now().Add(time.Hour).UnixMilli() + random.Int64N(1000), Clear: random.IntN(1500) == 0}
			if r.Clear {
				clear(want)
			}
			for range random.IntN(30) {
				key := random.Uint64N(keys)
				r.Keys, want[Key{Low: key}] = append(r.Keys, key), max(want[Key{Low: key}], r.Value)
			}
			// The last client only reads, and the first only appends. Checkpoints are written meanwhile.
			if i := random.IntN(3); i == 0 {
				clients[i].ok(clients[i].Append(t.Context(), r))
			} else {
				clients[i].ok(clients[i].AppendAndSync(t.Context(), r))
			}
			if random.IntN(200) > 0 {
				continue
			}
			i := random.IntN(len(clients))
			if random.IntN(2) == 0 {
				clients[i].stream.tr.Close()
				clients[i] = newClient(t)
			}
			if got := clients[i].has(keys); !maps.Equal(got, want) || clients[i].changes.Load() != step {
				t.Fatalf("after %d changes, client %d has %d of them and %d keys, want %d keys", step, i, clients[i].changes.Load(), len(got), len(want))
			}
			probe := Key{Low: random.Uint64N(keys)}
			wantKey := probe
			for wantKey.Low > 0 && want[wantKey] == 0 {
				wantKey.Low--
			}
			if key, value, found, err := clients[i].table.Floor(t.Context(), probe); err != nil || value != want[wantKey] || found && key != wantKey {
				t.Fatalf("the floor of %v is %v with %d, %v; want %v with %d", probe, key, value, err, wantKey, want[wantKey])
			}
		}
		if n := len(clients[0].bodies(kindCheckpoint)); n < 5 {
			t.Errorf("there are only %d checkpoints", n)
		}
	})
}

func TestStartAndMemoryDoNotGrowWithTheLog(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const n = 20_000
		writer, late := newClient(t), newClient(t)
		writer.fill(1, time.Hour)
		late.has(1)
		writer.fill(n, time.Hour)
		for name, c := range map[string]*client{"a new client": newClient(t), "one that has been idle": late} {
			if got := len(c.has(n)); got != n || c.applied.Load() > longestTail {
				t.Errorf("%s has %d keys, from %d records", name, got, c.applied.Load())
			}
		}
		synctest.Wait()
		if runs, recent := writer.table.contents(); len(runs) > 6 || len(recent) > longestTail || len(writer.replica.tail.records) > longestTail {
			t.Errorf("the writer holds %d runs, %d entries and %d records", len(runs), len(recent), len(writer.replica.tail.records))
		}
	})
}

func TestClientsThatEachAppendOnceWriteCheckpoints(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const n = 2000
		for range n {
			c := newClient(t)
			c.ok(c.Append(t.Context(), change{Value: time.Now().UnixMilli()}))
			c.stream.tr.Tasks.Drain(t.Context())
			c.stream.tr.Close()
		}
		c := newClient(t)
		if c.has(0); c.changes.Load() != n || c.applied.Load() > n/2 {
			t.Errorf("a new client has %d changes, from %d records", c.changes.Load(), c.applied.Load())
		}
	})
}

// plainRecords stands for the first release, which writes no checkpoints.
func plainRecords(t *testing.T, n uint64, life time.Duration) {
	c := newClient(t)
	c.compactor.notBefore = time.Now().AddDate(1, 0, 0)
	c.fill(n, life)
}

// slowConn takes a second for each read of a stream.
type slowConn struct{ broker.Conn }

func (c slowConn) ReadStream(ctx context.Context, stream string, from broker.Position, each func(int64, []byte)) (int64, error) {
	time.Sleep(time.Second)
	return c.Conn.ReadStream(ctx, stream, from, each)
}

func TestALongFirstReadOutlastsItsCallersAndIsNotRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const n = 3000
		plainRecords(t, n, time.Hour)
		transport.Intercept(endpoint.Endpoint{Memory: t.Name()}, func(conn broker.Conn) broker.Conn { return slowConn{conn} })
		c, attempts := newClient(t), 0
		for err := context.DeadlineExceeded; errors.Is(err, context.DeadlineExceeded); attempts++ {
			if attempts == 20 {
				t.Fatal("the client never starts")
			}
			ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
			err = c.Sync(ctx)
			cancel()
		}
		time.Sleep(time.Minute)
		next := newClient(t)
		if got := len(next.has(n)); attempts < 2 || got != n || next.applied.Load() != 0 {
			t.Errorf("after %d attempts, the next client has %d keys, from %d records", attempts, got, next.applied.Load())
		}
	})
}

func TestAWriterThatDiedAmongItsPagesDoesNotPutOffTheCheckpoint(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		plainRecords(t, 2*longestTail, time.Hour)
		c := newClient(t)
		c.ok(c.stream.deliver(t.Context(), [][]byte{[]byte(pageV2)}))
		c.has(0)
		synctest.Wait()
		if n := len(c.bodies(kindCheckpoint)); n != 1 {
			t.Errorf("there are %d checkpoints", n)
		}
	})
}

func TestWhatHasExpiredIsNeitherReadNorKept(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		plainRecords(t, 3000, time.Minute)
		time.Sleep(time.Hour)
		plainRecords(t, 100, time.Minute)
		c := newClient(t)
		if got := len(c.has(100)); got != 100 || c.applied.Load() > 1000 {
			t.Errorf("a new client has %d keys, from %d records", got, c.applied.Load())
		}

		c.fill(5000, time.Minute)
		time.Sleep(time.Hour)
		c.fill(longestTail, time.Minute)
		runs, _ := c.table.contents()
		if len(runs) == 0 || slices.ContainsFunc(runs, func(r run) bool { return r.Count > longestTail }) {
			t.Errorf("the runs are %v", runs)
		}
	})
}

func TestACheckpointOfADeletedStreamIsIgnored(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		first := newClient(t)
		first.fill(longestTail, time.Hour)
		stale := first.bodies(kindCheckpoint)[0]
		first.ok(first.stream.tr.Objects.DeleteQueue(t.Context(), "log"))

		// The new stream has a record at the checkpoint's offset, but another.
		const n = 2 * dueWeight / recordWeight
		second := newClient(t)
		second.compactor.notBefore = time.Now().AddDate(1, 0, 0)
		second.fill(n, 2*time.Hour)
		want := second.has(longestTail)
		second.ok(second.stream.deliver(t.Context(), [][]byte{stale}))
		for _, c := range []*client{newClient(t), first, second} {
			if got := c.has(longestTail); len(got) != n || !maps.Equal(got, want) || c.changes.Load() != n {
				t.Errorf("got %d keys from %d changes, want %d", len(got), c.changes.Load(), n)
			}
		}
	})
}

// Brokers hold records like these. They must open for ever, so never edit them.
const (
	pageV2       = `{"v":2,"deleted":true,"journal":"page","entries":"AAAAAAAAAAEAAAAAAAAAAgAAAAAAAAAD"}`
	checkpointV2 = `{"v":2,"deleted":true,"journal":"checkpoint","checkpoint":{"through":{"offset":4,"digest":"5"},` +
		`"runs":[{"count":1,"last":"00000000000000010000000000000002","until":3,"pages":"AAAAAAAAAAYAAAAAAAAABwAAAAAAAAABAAAAAAAAAAI="}],"state":{"n":8}}}`
)

func TestVersionTwoRecords(t *testing.T) {
	entries := []entry{{Key{1, 2}, 3}}
	if got := encodePage(entries); string(got) != pageV2 || kindOf(got) != kindPage || !slices.Equal(decodePage(got), entries) {
		t.Errorf("wrote %s, and read %v", got, decodePage(got))
	}
	want := &checkpoint{place{4, 5}, []run{{1, Key{1, 2}, 3, directory{{place{6, 7}, Key{1, 2}}}}}, json.RawMessage(`{"n":8}`)}
	if got, err := want.encode(); err != nil || string(got) != checkpointV2 || kindOf(got) != kindCheckpoint {
		t.Errorf("wrote %s, %v\nwant  %s", got, err, checkpointV2)
	}
	if diff := cmp.Diff(want, decodeCheckpoint([]byte(checkpointV2)), cmp.AllowUnexported(pageRef{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if got := digest([]byte("123456789")); got != 0x995dc9bbdf1939fa { // The check value of CRC-64/XZ.
		t.Errorf("the digest is %x", got)
	}
}
