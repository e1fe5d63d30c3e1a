// Package container runs RabbitMQ in a container, for tests. It stands apart so
// that only tests compile testcontainers.
package container

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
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

// FindEngine says why there is no container engine, or returns nil if one answers. Call it before Start.
func FindEngine(ctx context.Context) error {
	if err := useDockerContext(ctx); err != nil {
		return err
	}
	provider, err := testcontainers.NewDockerProvider()
	if err == nil {
		err = provider.Health(ctx) // It closes the provider.
	}
	if err != nil {
		return fmt.Errorf("no container engine was found: start Docker, or point DOCKER_HOST at one: %w", err)
	}
	return nil
}

// useDockerContext points testcontainers, which knows nothing of contexts, at the engine of the
// docker command's current one, as Colima and Rancher Desktop set it. Variables that are set stay.
func useDockerContext(ctx context.Context) error {
	const hostVariable, socketVariable = "DOCKER_HOST", "TESTCONTAINERS_DOCKER_SOCKET_OVERRIDE"
	if os.Getenv(hostVariable) != "" {
		return nil
	}
	// The command reads only files. If it fails, there is no context to go by.
	output, _ := exec.CommandContext(ctx, "docker", "context", "inspect", "--format", "{{.Name}} {{.Endpoints.docker.Host}}").Output()
	name, host, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	if name == "default" || !strings.HasPrefix(host, "unix://") {
		return nil
	}
	// A socket in the home directory leads into a virtual machine, where the reaper must mount it by its usual path.
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(host, "unix://"+home+"/") && os.Getenv(socketVariable) == "" {
		if err := os.Setenv(socketVariable, "/var/run/docker.sock"); err != nil {
			return err
		}
	}
	return os.Setenv(hostVariable, host)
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
		testcontainers.WithWaitStrategyAndDeadline(startTimeout, wait.ForLog("Server startup complete").WithStartupTimeout(startTimeout)),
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
	if err == nil {
		err = awaitManagement(ctx, c, managementURL, password)
	}
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("run %s: %w", image, err)
	}
	return fmt.Sprintf("amqp://%s:%s@%s/?management=%s", user, password, amqpHost, url.QueryEscape(managementURL)), stop, nil
}

// awaitManagement is no part of Run, which would answer a failure with the whole log of a broker that is sound.
func awaitManagement(ctx context.Context, c wait.StrategyTarget, address, password string) error {
	err := wait.ForHTTP("/api/overview").WithPort(managementPort).WithBasicAuth(user, password).WithStartupTimeout(startTimeout).WaitUntilReady(ctx, c)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the broker has started, but does not answer at %s: set TESTCONTAINERS_HOST_OVERRIDE to a host "+
			"on which the engine's published ports can be reached; in a dev container that is often host.docker.internal", address)
	}
	return err
}
