package journal

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/transport"
)

const (
	// dueWeight is the weight of a tail that is worth a checkpoint: about 64 small records.
	dueWeight = 128 << 10
	// lookWeight is how much a client appends before it looks whether a checkpoint is due.
	lookWeight = dueWeight / 4
	// maxCheckpointSize is half of what RabbitMQ 4 takes in a message.
	maxCheckpointSize = 8 << 20
	// pagesAtOnce keeps the stream's chunks small, since the broker reads a whole chunk to deliver any part of it.
	pagesAtOnce = 4
	// manyPages are more than a new client should have to read past.
	manyPages = 8
	// writerPatience is how long a client that is seen to write pages may be silent before another takes over.
	writerPatience = time.Second
	// A failed checkpoint is tried again after retryDelay, or after refusalDelay if it will fail again.
	retryDelay, refusalDelay = 5 * time.Second, time.Hour
)

var (
	errOvertaken = errors.New("another checkpoint has come first")
	errTooLarge  = fmt.Errorf("the state has over %d bytes", maxCheckpointSize)
)

// compactor writes checkpoints, in the background, when the tail has grown long.
type compactor struct {
	tr       *transport.Transport
	replica  *replica
	follower *follower
	// isWriter says that this client appends. Those that only read leave checkpoints to the writers, unless they fail to.
	isWriter atomic.Bool
	// unread is the weight that this client has appended since it last read.
	unread atomic.Int64
	// slack is from 1 to 1.5, so that of several writers one is due first.
	slack float64

	// mu guards the fields below.
	mu                sync.Mutex
	isRunning, repeat bool
	notBefore         time.Time
}

func newCompactor(r *replica, f *follower) *compactor {
	c := &compactor{tr: r.tr, replica: r, follower: f, slack: 1 + rand.Float64()/2}
	// With a random start, clients that each append only a little look as often as one that does it all.
	c.unread.Store(rand.Int64N(lookWeight))
	return c
}

// isDue lets the tail grow to twice the checkpoint's size, so that checkpoints take a bounded share of the stream.
func (c *compactor) isDue(t *tail) bool {
	limit := c.slack * float64(max(dueWeight, 2*t.checkpointSize))
	if !c.isWriter.Load() {
		limit *= 2
	}
	return float64(t.weight) >= limit && time.Since(t.pageSeen) > writerPatience
}

// consider is called after each read.
func (c *compactor) consider(t *tail) {
	if c.unread.Store(0); c.isDue(t) {
		c.start()
	}
}

func (c *compactor) appended(bodies [][]byte) {
	c.isWriter.Store(true)
	for _, body := range bodies {
		c.unread.Add(int64(weigh(body)))
	}
	if c.unread.Load() >= lookWeight && !c.follower.isRunning() {
		c.unread.Store(0)
		c.start()
	}
}

func (c *compactor) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.repeat = true; !c.isRunning && !time.Now().Before(c.notBefore) {
		c.isRunning = c.tr.Tasks.GoUntilDrained(c.run)
	}
}

func (c *compactor) run() {
	for err := error(nil); c.next(err); {
		ctx, cancel := context.WithTimeout(c.tr.Tasks.UntilStopped(), firstReadTimeout)
		if err = c.compact(ctx); errors.Is(err, errOvertaken) {
			err = nil
		}
		cancel()
	}
}

// next reports whether to go round again, given how the last round has ended.
func (c *compactor) next(err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.tr.Log.Debug("cannot write a checkpoint", "stream", c.replica.config.Stream, "error", err)
		c.notBefore = time.Now().Add(retryDelay)
		if buserr.IsDenied(err) || errors.Is(err, errTooLarge) {
			c.notBefore = time.Now().Add(refusalDelay)
		}
	}
	c.isRunning, c.repeat = c.repeat && err == nil, false
	return c.isRunning
}

func (c *compactor) compact(ctx context.Context) error {
	if !c.follower.isRunning() {
		if err := c.replica.catchUp(ctx, c.replica.mark()); err != nil {
			return err
		}
	}
	pages, err := c.write(ctx, c.isDue)
	if err == nil && pages > manyPages {
		// A new client reads all that follows the record of a checkpoint, and so the pages of that one too.
		_, err = c.write(ctx, func(*tail) bool { return true })
	}
	return err
}

// write writes a checkpoint if one is due, and says how many pages that took.
func (c *compactor) write(ctx context.Context, isDue func(*tail) bool) (pages int, err error) {
	next, recent, conn, err := c.cut(ctx, isDue)
	if next == nil || err != nil {
		return 0, err
	}
	c.follower.start() // It reads back the pages, and keeps up with those who append meanwhile.
	table := c.replica.config.Table
	kept, entries, err := table.merge(ctx, conn, next.Runs, recent)
	if err != nil {
		return 0, err
	}
	next.Runs = kept
	for entries := range slices.Chunk(entries, maxRunEntries) {
		written, err := c.writeRun(ctx, entries)
		if err != nil {
			return 0, err
		}
		next.Runs, pages = append(next.Runs, written), pages+len(written.Pages)
	}
	body, err := next.encode()
	if err == nil {
		err = c.replica.stream.deliver(ctx, [][]byte{body})
	}
	if err == nil {
		_, err = c.follower.publishAndSee(ctx, [][]byte{newSeal()}, c.replica.stream.deliver)
	}
	return pages, err
}

// cut returns the present state, or nil if no checkpoint is due: the table's runs, its
// entries that are in none of them, and the connection to a node that is known to have their pages.
func (c *compactor) cut(ctx context.Context, isDue func(*tail) bool) (next *checkpoint, recent []entry, conn broker.Conn, err error) {
	r := c.replica
	if err := r.mu.Lock(ctx); err != nil {
		return nil, nil, nil, err
	}
	defer r.mu.Unlock()
	if r.last == nil || !isDue(&r.tail) {
		return nil, nil, nil, nil
	}
	next = &checkpoint{Through: *r.last}
	if r.config.Save != nil {
		if next.State, err = r.config.Save(); len(next.State) > maxCheckpointSize {
			err = errTooLarge
		}
	}
	next.Runs, recent = r.config.Table.contents()
	return next, recent, r.conn, err
}

// writeRun reads its pages back, since a confirm does not say at what offset a record lies.
func (c *compactor) writeRun(ctx context.Context, entries []entry) (run, error) {
	table := c.replica.config.Table
	written := run{Count: len(entries), Last: entries[len(entries)-1].key, Until: table.latestExpiry(entries)}
	for batch := range slices.Chunk(slices.Collect(slices.Chunk(entries, pageEntries)), pagesAtOnce) {
		bodies := make([][]byte, len(batch))
		for i, page := range batch {
			bodies[i] = encodePage(page)
		}
		places, err := c.follower.publishAndSee(ctx, bodies, c.replica.stream.deliver)
		if err != nil {
			return run{}, err
		}
		for i, page := range batch {
			if places[i].Offset == 0 {
				return run{}, errOvertaken
			}
			written.Pages = append(written.Pages, pageRef{places[i], page[0].key})
			table.cache.pages.Add(places[i], slices.Clone(page))
		}
	}
	return written, nil
}
