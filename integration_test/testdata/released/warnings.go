package main

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/relbus/relbus/servicebus"
)

var (
	warnings      lines
	warningLogger = slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
)

func init() { commands["warnings"] = warnings.list }

// lines keeps what is written to it.
type lines struct {
	mu  sync.Mutex
	all []string
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, string(line))
	return len(line), nil
}

// list returns the warnings that the client has logged.
func (l *lines) list(context.Context, *servicebus.Client, []string) ([]string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.all), nil
}
