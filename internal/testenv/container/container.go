// Package container runs RabbitMQ in a container, for tests. It stands apart so
// that only tests compile testcontainers.
package container

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

const (
	amqpPort       = "5672/tcp"
	managementPort = "15672/tcp"
	user           = "relbus"
	plugins        = "[rabbitmq_management,rabbitmq_consistent_hash_exchange]."
	startTimeout   = 3 * time.Minute
)

// Available reports whether a container engine is configured, or has a socket
// in one of the usual places. It connects to nothing.
func Available() bool {
	if os.Getenv("DOCKER_HOST") != "" {
		return true
	}
	signs := []string{"/var/run/docker.sock"}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		signs = append(signs, filepath.Join(dir, "docker.sock"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		signs = append(signs,
			filepath.Join(home, ".testcontainers.properties"),
			filepath.Join(home, ".docker", "run", "docker.sock"),
			filepath.Join(home, ".docker", "desktop", "docker.sock"),
			filepath.Join(home, "AppData", "Local", "Docker"),
		)
	}
	for _, path := range signs {
		if _, err := os.Stat(path); err == nil {
			return true
		}
	}
	return false
}

// Start runs a RabbitMQ image that has the management plugin, such as
// rabbitmq:4.2.5-management. It returns an administrator's connection string
// and a function that removes the container.
func Start(ctx context.Context, image string) (connectionString string, stop func(), err error) {
	// testcontainers panics when it finds no engine behind the configuration.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("run %s: %v", image, cause)
		}
	}()

	password := rand.Text() // The ports may be published beyond loopback.
	c, err := testcontainers.Run(ctx, image,
		testcontainers.WithExposedPorts(amqpPort, managementPort),
		testcontainers.WithEnv(map[string]string{"RABBITMQ_DEFAULT_USER": user, "RABBITMQ_DEFAULT_PASS": password}),
		testcontainers.WithFiles(testcontainers.ContainerFile{
			Reader:            strings.NewReader(plugins),
			ContainerFilePath: "/etc/rabbitmq/enabled_plugins",
			FileMode:          0o644,
		}),
		testcontainers.WithWaitStrategyAndDeadline(startTimeout,
			wait.ForLog("Server startup complete").WithStartupTimeout(startTimeout),
			wait.ForHTTP("/api/overview").WithPort(managementPort).WithBasicAuth(user, password),
		),
	)
	// Run may return a container along with an error. One that resists is left to the reaper.
	stop = func() { _ = testcontainers.TerminateContainer(c) }
	var amqpHost, managementURL string
	if err == nil {
		amqpHost, err = c.PortEndpoint(ctx, amqpPort, "")
	}
	if err == nil {
		managementURL, err = c.PortEndpoint(ctx, managementPort, "http")
	}
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("run %s: %w", image, err)
	}
	return fmt.Sprintf("amqp://%s:%s@%s/?management=%s", user, password, amqpHost, url.QueryEscape(managementURL)), stop, nil
}
