package servicebus

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/relbus/relbus/internal/core/syncx"
)

// pauseSwitch says whether a processor may receive. The zero value says that it may.
//
//nolint:containedctx // The context of the time between two pauses is what it manages.
type pauseSwitch struct {
	resumed syncx.Broadcast

	mu       sync.Mutex
	isPaused bool
	// unpaused is nil until a worker asks for it.
	unpaused context.Context
	cancel   context.CancelFunc
}

func (s *pauseSwitch) pause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isPaused = true; s.unpaused != nil {
		s.cancel()
	}
}

func (s *pauseSwitch) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isPaused = false
	s.resumed.Notify()
}

// await waits out a pause, and returns a context that ends with the run or at the next pause. If
// the run ends or the client closes first, it returns the run's, with which receiving fails and says why.
func (s *pauseSwitch) await(run context.Context, closing <-chan struct{}) context.Context {
	for {
		resumed := s.resumed.Next()
		if ctx := s.current(run); ctx != nil {
			return ctx
		}
		select {
		case <-resumed:
		case <-run.Done():
			return run
		case <-closing:
			return run
		}
	}
}

// current returns nil during a pause.
func (s *pauseSwitch) current(run context.Context) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isPaused {
		return nil
	}
	if s.unpaused == nil || s.unpaused.Err() != nil {
		s.unpaused, s.cancel = context.WithCancel(run)
	}
	return s.unpaused
}

const (
	// rateSlack is how much lost time a rate limit makes up for. Timers fire late, so with none a high rate would not be reached.
	rateSlack = 10 * time.Millisecond
	// maxSessionRateWait keeps a message that waits for the rate limit well within the broker's consumer_timeout.
	maxSessionRateWait = 5 * time.Minute
)

// rateLimit spaces the starts of handlers. The zero value has no limit.
type rateLimit struct{ limiter *rate.Limiter }

func newRateLimit(perSecond float64) rateLimit {
	if perSecond == 0 {
		return rateLimit{}
	}
	burst := min(max(perSecond*rateSlack.Seconds(), 1), math.MaxInt32)
	return rateLimit{rate.NewLimiter(rate.Limit(perSecond), int(burst))}
}

// untilNext is how long it is until a handler may start. It reserves nothing.
func (l rateLimit) untilNext() time.Duration {
	if l.limiter == nil {
		return 0
	}
	seconds := (1 - l.limiter.Tokens()) / float64(l.limiter.Limit())
	return time.Duration(min(max(seconds, 0), math.MaxInt32) * float64(time.Second))
}

// reserve takes the next start, and returns how long it is until then and how to give it back.
func (l rateLimit) reserve() (wait time.Duration, cancel func()) {
	if l.limiter == nil {
		return 0, func() {}
	}
	reserved := l.limiter.Reserve()
	return reserved.Delay(), reserved.Cancel
}

const (
	retryRoomMessages = 1000
	retryRoomBytes    = 64 << 20
)

// retryRoom counts the dead letters that wait for a retry. They wait in memory, since nothing may leave a
// dead-letter queue unasked, so without a limit a handler that always fails would draw in the whole queue.
type retryRoom struct{ bytes *semaphore.Weighted }

func newRetryRoom() retryRoom { return retryRoom{semaphore.NewWeighted(retryRoomBytes)} }

// admit counts a message for the time of its delay. It reports false if there is no room.
func (r retryRoom) admit(size int, delay time.Duration) bool {
	weight := int64(max(size, retryRoomBytes/retryRoomMessages))
	if !r.bytes.TryAcquire(weight) {
		return false
	}
	time.AfterFunc(delay, func() { r.bytes.Release(weight) })
	return true
}
