package core

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/rabbit"
)

const (
	// choreTimeout bounds work that has no caller to bound it.
	choreTimeout = 30 * time.Second
	// closeTimeout bounds the handing back of messages at Close. What is left
	// then returns to its queue with the connection.
	closeTimeout = 3 * time.Second
	// closeGrace is how long Close works on although its context has ended,
	// as it often has when a program shuts down.
	closeGrace = 250 * time.Millisecond
	// parallelism is how many declarations are under way at once.
	parallelism = 8
)

// Config configures a Bus. Only Endpoint is required.
type Config struct {
	Endpoint endpoint.Endpoint
	// Name tells operators whose connections these are.
	Name   string
	Logger *slog.Logger
	Retry  RetryOptions
}

// Bus is one client's view of a virtual host. It connects at first use.
type Bus struct {
	config    Config
	dialer    broker.Dialer
	inspector broker.Inspector
	log       *slog.Logger
	local     *local
	// nonce sets this client's lock tokens apart from another's.
	nonce uint32

	// The broker stops reading from a connection that publishes during an
	// alarm. So all else, acks above all, goes through control.
	publishing, control *line
	hasConnected        atomic.Bool
	probesDenied        atomic.Bool

	catalog   *catalog
	cancelled *cancellations

	policies     *policies
	returnLimits *returnLimits
	renewals     *renewals
	newQueues    *newQueues
	storage      *storage
	deadLetters  deadLetters

	// open ends when Close is called, and life when Close has settled up.
	open, life       context.Context
	endOpen, endLife context.CancelFunc
	closed           chan struct{}
	tasks            sync.WaitGroup

	mu         sync.Mutex
	overflow   []*line
	sources    map[sourceKey]*source
	sourceByID map[uint32]*source
	lastSource uint32
	locks      map[string]bool

	dispatchers registry[*dispatcher]
	relays      registry[*relay]
	ladders     registry[*ladder]
	seen        registry[*seenIDs]
	// By queue: how many messages were last given back to it, and when an idle lease was renewed.
	runs    registry[int]
	touched registry[time.Time]
}

// New returns a Bus. It does no I/O.
func New(config Config) *Bus {
	b := &Bus{
		config:     config,
		log:        cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		local:      localTo(config.Endpoint),
		nonce:      rand.Uint32(), //nolint:gosec // No secret.
		closed:     make(chan struct{}),
		sources:    map[sourceKey]*source{},
		sourceByID: map[uint32]*source{},
		locks:      map[string]bool{},
	}
	if b.offline() {
		offline := memory.Open(config.Endpoint.Memory)
		b.dialer, b.inspector = offline, offline
	} else {
		b.dialer, b.inspector = rabbit.NewDialer(config.Endpoint), rabbit.NewInspector(config.Endpoint)
	}
	b.life, b.endLife = context.WithCancel(context.Background())
	b.open, b.endOpen = context.WithCancel(b.life)
	b.publishing, b.control = b.newLine("publish"), b.newLine("consume")
	b.catalog, b.cancelled = newCatalog(b), newCancellations(b)
	b.policies, b.storage, b.deadLetters = newPolicies(b), newStorage(b), deadLetters{b, newHints[int]()}
	b.returnLimits = &returnLimits{bus: b, turn: newTurn(), measured: newHints[measuredLimit]()}
	b.renewals = &renewals{bus: b, at: newHints[time.Time]()}
	b.newQueues = &newQueues{bus: b, unfinished: newHints[time.Time]()}
	return b
}

// Endpoint says where the bus is.
func (b *Bus) Endpoint() endpoint.Endpoint { return b.config.Endpoint }

// Inspector lists what the broker holds.
func (b *Bus) Inspector() broker.Inspector { return b.inspector }

// Logger is the user's logger, or a silent one.
func (b *Bus) Logger() *slog.Logger { return b.log }

// Closing is closed once Close has been called.
func (b *Bus) Closing() <-chan struct{} { return b.open.Done() }

// Check returns the error for a call that cannot begin.
func (b *Bus) Check(ctx context.Context) error {
	if b.open.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

func (b *Bus) offline() bool { return b.config.Endpoint.Memory != "" }

func (b *Bus) queueType() string { return b.config.Endpoint.QueueType }

// Close hands back the messages that the bus holds, and ends its connections and goroutines.
func (b *Bus) Close(ctx context.Context) error {
	b.mu.Lock()
	if b.open.Err() == nil {
		b.endOpen()
		go b.shutDown()
	}
	b.mu.Unlock()

	select {
	case <-b.closed:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-b.closed:
		return nil
	case <-time.After(closeGrace):
		b.endLife()
		return ctx.Err()
	}
}

func (b *Bus) shutDown() {
	defer close(b.closed)
	ctx, cancel := context.WithTimeout(b.life, closeTimeout)
	defer cancel()

	var ending sync.WaitGroup
	b.mu.Lock()
	for _, s := range b.sourceByID {
		ending.Go(func() { s.end(ctx, errClosed, s.session == nil) })
	}
	b.mu.Unlock()
	ending.Wait()

	b.mu.Lock()
	b.endLife()
	lines := append([]*line{b.publishing, b.control}, b.overflow...)
	b.mu.Unlock()
	for _, l := range lines {
		ending.Go(l.close)
	}
	ending.Wait()
	b.tasks.Wait()
}

// spawn runs task in a goroutine that Close waits for. It reports false if it is too late for that.
func (b *Bus) spawn(task func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		return false
	}
	b.tasks.Go(task)
	return true
}

// chore spawns a task that nobody waits for.
func (b *Bus) chore(task func(context.Context)) bool {
	return b.spawn(func() {
		ctx, cancel := context.WithTimeout(b.life, choreTimeout)
		defer cancel()
		task(ctx)
	})
}

// finish runs a task that must not stop half-way. If ctx ends first, the task goes on without its caller.
func (b *Bus) finish(ctx context.Context, task func(context.Context) error) error {
	return b.finishWithin(ctx, choreTimeout, task)
}

// finishWithin is finish with a limit of its own for the task.
func (b *Bus) finishWithin(ctx context.Context, timeout time.Duration, task func(context.Context) error) error {
	done := make(chan error, 1)
	if !b.spawn(func() {
		ctx, cancel := context.WithTimeout(b.life, timeout)
		defer cancel()
		done <- task(ctx)
	}) {
		return errClosed
	}
	select {
	case err := <-done:
		if err == context.DeadlineExceeded { //nolint:errorlint // The chore's own deadline is not the caller's.
			return fmt.Errorf("%w: the broker has not answered for %v", broker.ErrUnavailable, timeout)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pause sleeps, unless ctx ends or the bus closes.
func (b *Bus) pause(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.open.Done():
		return errClosed
	}
}
