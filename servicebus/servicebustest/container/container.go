// Package container lets servicebustest run RabbitMQ in a container. It stands
// apart so that other tests do not compile testcontainers. Import it for its effect:
//
//	import _ "github.com/relbus/relbus/servicebus/servicebustest/container"
//
// The first test that asks for an image starts it, and the package's other
// tests share it. Testcontainers' reaper removes it when the tests have ended.
package container

import (
	"context"
	"sync"
	"time"

	engine "github.com/relbus/relbus/internal/testenv/container"
	"github.com/relbus/relbus/servicebus/servicebustest/internal/launch"
)

// startTimeout leaves time to pull the image.
const startTimeout = 8 * time.Minute

// started is a container, or why there is none, so that only one test waits to find out.
type started struct {
	url  string
	stop func()
	err  error
}

var (
	mu      sync.Mutex
	byImage = map[string]started{}
)

func init() { launch.Container = brokerOf }

func brokerOf(image string) (string, error) {
	mu.Lock()
	defer mu.Unlock()
	s, ok := byImage[image]
	if !ok {
		ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
		defer cancel()
		if s.err = engine.FindEngine(ctx); s.err == nil {
			s.url, s.stop, s.err = engine.Start(ctx, image)
		}
		byImage[image] = s
	}
	return s.url, s.err
}

// Stop removes the containers at once. Call it at the end of TestMain if the
// reaper is disabled, or before a check for leaked goroutines.
func Stop() {
	mu.Lock()
	defer mu.Unlock()
	for _, s := range byImage {
		if s.err == nil {
			s.stop()
		}
	}
	clear(byImage)
}
