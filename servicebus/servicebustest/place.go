package servicebustest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/vhost"
	"github.com/relbus/relbus/servicebus/servicebustest/internal/launch"
)

// The values of [Options.Broker] other than a URL.
const (
	// Offline is a bus in memory.
	Offline = "offline"
	// Container is RabbitMQ in a container. It needs the sub-package container to be imported.
	Container = "container"
)

const (
	brokerVariable = "SERVICEBUSTEST_BROKER"
	imageVariable  = "SERVICEBUSTEST_IMAGE"
	defaultImage   = "rabbitmq:4.2.5-management"
)

// findPlace returns the connection string of an empty bus, and a function that removes that.
func findPlace(t testing.TB, options Options) (url string, remove func() error, err error) {
	t.Helper()
	broker := cmp.Or(options.Broker, os.Getenv(brokerVariable), Offline)
	if broker != Offline && inBubble() {
		if options.Broker != "" {
			return "", nil, errors.New("RabbitMQ cannot follow the clock of a synctest bubble: clear Options.Broker, or leave the bubble")
		}
		t.Logf("servicebustest: offline in spite of %s, as RabbitMQ cannot follow the clock of a synctest bubble", brokerVariable)
		broker = Offline
	}

	switch {
	case broker == Offline:
		name := "test-" + rand.Text()
		return "memory://" + name, func() error { memory.Drop(name); return nil }, nil
	case broker == Container:
		if launch.Container == nil {
			return "", nil, errors.New("a container was asked for, but its code is not linked in: " +
				`add import _ "github.com/relbus/relbus/servicebus/servicebustest/container" to a test file`)
		}
		image := cmp.Or(options.Image, os.Getenv(imageVariable), defaultImage)
		if broker, err = launch.Container(image); err != nil {
			return "", nil, fmt.Errorf("a container of %s was asked for, and cannot start: %w", image, err)
		}
	case !strings.HasPrefix(broker, "amqp"):
		// The value is left out, as it may hold a password.
		return "", nil, fmt.Errorf("Options.Broker or %s must be %q, %q, or an amqp:// or amqps:// URL", brokerVariable, Offline, Container)
	}
	return vhost.Create(broker, t.Name())
}

// inBubble tells a synctest bubble by its clock, which has no monotonic reading for Round to strip.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading.
}
