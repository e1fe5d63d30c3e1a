// Package transport is a client's way to one virtual host: connections that are
// dialled again, confirmed publishing, declarations, and locks between processes.
//
// It guarantees that a call outlasts a lost connection, within its context and the
// [RetryOptions], and that a publish returns nil only after the broker's confirm.
//
// [Conn], [Conns] and [Locks] each have one mutex for their own fields, which is never held during I/O.
package transport

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
)

// Config configures a Transport. Only Endpoint is required.
type Config struct {
	Endpoint endpoint.Endpoint
	// Name tells operators whose connections these are.
	Name   string
	Logger *slog.Logger
	Retry  RetryOptions
}

// Transport is the parts of one client that the rest of the core stands on. Its fields never change.
type Transport struct {
	Endpoint  endpoint.Endpoint
	Log       *slog.Logger
	Inspector broker.Inspector
	Process   *Process
	Tasks     *syncx.Tasks
	Conns     *Conns
	Publisher *Publisher
	Objects   *Objects
	Locks     *Locks
}

// New returns a Transport, which connects at first use.
func New(config Config) *Transport {
	t := &Transport{
		Endpoint: config.Endpoint,
		Log:      cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		Process:  processes.join(config.Endpoint),
		Tasks:    syncx.NewTasks(),
	}
	var dialer broker.Dialer
	if t.IsOffline() {
		offline := memory.Open(config.Endpoint.Memory)
		dialer, t.Inspector = offline, offline
	} else {
		dialer, t.Inspector = rabbit.NewDialer(config.Endpoint), rabbit.NewInspector(config.Endpoint)
	}
	t.Conns = newConns(config, dialer, t.Process, t.Tasks, t.Log)
	t.Publisher = &Publisher{conn: t.Conns.publishing, tasks: t.Tasks, isOffline: t.IsOffline()}
	t.Objects = &Objects{conns: t.Conns}
	t.Locks = &Locks{control: t.Conns.Control, publisher: t.Publisher, tasks: t.Tasks, dead: syncx.NewCache[time.Time](), held: map[string]bool{}}
	return t
}

// IsOffline reports whether the broker is the one in memory, which no other process shares.
func (t *Transport) IsOffline() bool { return t.Endpoint.Memory != "" }

// Explain turns an error from below into what the user sees. The subject names the entity.
func (t *Transport) Explain(subject any, err error) error {
	if err == nil {
		return nil
	}
	return buserr.Explain(subject, err, t.Tasks.IsClosing())
}

// WithCaseHint adds to a CodeNotFound the name that differs by case alone, if the broker shows one at once.
func (t *Transport) WithCaseHint(ctx context.Context, queueOrExchange string, err error) error {
	if !buserr.HasCode(err, buserr.CodeNotFound) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	layout, _ := t.Inspector.Layout(ctx)
	var existing []string
	for _, exchange := range layout.Exchanges {
		existing = append(existing, exchange.Name)
	}
	for _, queue := range layout.Queues {
		existing = append(existing, queue.Name)
	}
	for _, name := range existing {
		if name != queueOrExchange && strings.EqualFold(name, queueOrExchange) {
			return buserr.WithHint(err, fmt.Sprintf("the broker has %q, and RabbitMQ's names are case-sensitive", name))
		}
	}
	return err
}

// Close stops the tasks and closes the connections, and returns when every goroutine has ended. Call it once.
func (t *Transport) Close() {
	t.Tasks.Stop()
	t.Conns.close()
	t.Tasks.Wait()
	processes.leave(t.Process)
}
