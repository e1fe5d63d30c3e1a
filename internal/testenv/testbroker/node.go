package testbroker

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const nodeTimeout = 3 * time.Minute

// Node is a private RabbitMQ node. It keeps its ports and data across restarts.
// Its methods fail the test if they cannot do their job.
type Node struct {
	t        testing.TB
	cluster  *cluster
	dir      string
	port     int
	distPort int

	mu      sync.Mutex
	process *process // nil while it is down
}

func (c *cluster) addNode(options Options) (n *Node, err error) {
	n = &Node{cluster: c}
	if n.port, err = freePort(); err != nil {
		return nil, err
	}
	if n.distPort, err = freePort(); err != nil {
		return nil, err
	}
	n.dir = filepath.Join(c.dir, strconv.Itoa(n.port))
	c.nodes = append(c.nodes, n)

	config := []string{
		"listeners.tcp.1 = " + loopback(n.port),
		"management.tcp.ip = 127.0.0.1",
		"management.tcp.port = " + strconv.Itoa(n.port+managementOffset),
		"distribution.listener.interface = 127.0.0.1",
	}
	if len(c.nodes) > 1 {
		config = append(config, "cluster_formation.peer_discovery_backend = classic_config")
		for i, peer := range c.nodes {
			config = append(config, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s", i+1, peer.Name()))
		}
	}
	if err := os.Mkdir(n.dir, 0o700); err != nil {
		return nil, err
	}
	for name, content := range map[string]string{
		"rabbitmq.conf": strings.Join(append(config, options.Config), "\n") + "\n",
		"plugins":       "[" + strings.Join(append([]string{"rabbitmq_management"}, options.Plugins...), ",") + "].\n",
	} {
		if err := os.WriteFile(filepath.Join(n.dir, name), []byte(content), 0o600); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// Name is the node's name in its cluster.
func (n *Node) Name() string { return fmt.Sprintf("relbus%d@localhost", n.port) }

// URL is the connection string of the node's default virtual host. It has a
// query, so more parameters can be appended after "&".
func (n *Node) URL() string { return ClusterURL(n) }

// Kill ends the node with SIGKILL, and returns when it is gone.
func (n *Node) Kill() {
	if p := n.swap(nil); p != nil {
		p.kill()
	}
}

// Stop shuts the node down in good order, and returns when it is gone.
func (n *Node) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	if p := n.swap(nil); p != nil {
		p.terminate(ctx)
	}
}

// Start brings the node back after Kill or Stop, and returns when it takes
// connections. The nodes of a cluster that is wholly down must start together.
func (n *Node) Start() {
	n.t.Helper()
	if err := n.start(context.Background()); err != nil {
		n.t.Fatal(err)
	}
}

// Ctl runs rabbitmqctl on the node and returns its output.
func (n *Node) Ctl(args ...string) string {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(n.cluster.install.scripts, "rabbitmqctl"), args...)
	cmd.Dir, cmd.Env = n.dir, n.env()
	output, err := cmd.CombinedOutput()
	if err != nil {
		n.t.Fatalf("rabbitmqctl %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

func (n *Node) swap(p *process) (old *process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old, n.process = n.process, p
	return old
}

func (n *Node) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	n.Kill()
	p, err := startProcess(n.dir, n.env(), filepath.Join(n.cluster.install.scripts, "rabbitmq-server"))
	if err != nil {
		return err
	}
	n.swap(p)
	// It says this once every listener is up, those of Options.Config too.
	if err := p.await(ctx, func() bool { return strings.Contains(p.output.String(), " completed with ") }); err != nil {
		return fmt.Errorf("start node %s: %w", n.Name(), err)
	}
	return nil
}

func (n *Node) env() []string {
	return append(n.cluster.env(),
		"RABBITMQ_NODENAME="+n.Name(),
		"RABBITMQ_DIST_PORT="+strconv.Itoa(n.distPort),
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(n.dir, "none"),
		"RABBITMQ_CONFIG_FILE="+filepath.Join(n.dir, "rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+filepath.Join(n.dir, "none.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(n.dir, "plugins"),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(n.dir, "data"),
		"RABBITMQ_LOG_BASE="+filepath.Join(n.dir, "log"),
		"RABBITMQ_CTL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
		// Idle schedulers would otherwise spin, on cores that the tests need.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none"+
			// An expired message that cannot move on during a restart would otherwise wait three minutes.
			" -rabbit dead_letter_worker_publisher_confirm_timeout 5000",
	)
}
