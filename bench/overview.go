package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/metrics"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/status"
	"github.com/relbus/relbus/servicebus"
)

const (
	overviewRounds        = 5
	subscriptionsPerTopic = 49
)

// measureOverview has two rows, the overview and a scrape, since making the entities takes longer than either.
func measureOverview(ctx context.Context, a *arena, r *report) error {
	topology := make(servicebus.Topology, a.entities-1) // The arena has a queue.
	for i := range topology {
		topic := "events" + strconv.Itoa(i/(subscriptionsPerTopic+1))
		if topology[i] = (servicebus.Topic{Name: topic}); i%(subscriptionsPerTopic+1) > 0 {
			topology[i] = servicebus.Subscription{Topic: topic, Name: strconv.Itoa(i)}
		}
	}
	if err := a.client.Ensure(ctx, topology, nil); err != nil {
		return err
	}
	conn := ops.Conn{Client: func() (*servicebus.Client, error) { return a.client, nil }, Timeout: caseTimeout}
	broker, err := conn.Endpoint()
	if err != nil {
		return err
	}
	monitor := status.NewMonitor(conn)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer metrics.Start(metrics.Config{Overview: monitor.Overview, Process: prometheus.NewRegistry(), Log: slog.Default()}, listener).Close()

	// A new queue has no statistics for some seconds, and is cheaper to list.
	for isReady := false; !isReady; time.Sleep(time.Second) {
		if isReady, err = hasEveryFigure(ctx, monitor, a.entities); err != nil {
			return err
		}
	}
	var listing, overview, scrape series
	for range min(a.rounds, overviewRounds) {
		for _, step := range []struct {
			times *series
			work  func() error
		}{
			{&listing, func() error { return listQueues(ctx, broker) }},
			{&overview, func() error { _, err := hasEveryFigure(ctx, monitor, a.entities); return err }},
			{&scrape, func() error { return scrapeEntities(ctx, listener.Addr(), a.entities) }},
		} {
			took, err := secondsOf(step.work)
			if err != nil {
				return err
			}
			*step.times = append(*step.times, took)
		}
	}
	const theirs = "the management API's listing of their queues"
	r.add(row{fmt.Sprintf("overview of %d entities", a.entities), a.queueType, "%.2f s", overview, theirs, listing, atMost(2)})
	r.add(row{fmt.Sprintf("scrape of %d entities", a.entities), a.queueType, "%.2f s", scrape, theirs, listing, atMost(2)})
	return nil
}

func hasEveryFigure(ctx context.Context, monitor *status.Monitor, entities int) (bool, error) {
	overview, err := monitor.Overview(ctx)
	if err == nil && len(overview.Entities) != entities {
		err = fmt.Errorf("the overview has %d entities, want %d", len(overview.Entities), entities)
	}
	for _, e := range overview.Entities {
		if len(e.Unknown) > 0 {
			return false, err
		}
	}
	return true, err
}

// listQueues reads the API's answer, and does not even parse it.
func listQueues(ctx context.Context, broker endpoint.Endpoint) error {
	return download(ctx, broker.Management[0]+"/api/queues/"+url.PathEscape(broker.VHost), url.UserPassword(broker.User, broker.Password), io.Discard)
}

func scrapeEntities(ctx context.Context, server net.Addr, entities int) error {
	var text strings.Builder
	err := download(ctx, "http://"+server.String()+metrics.Path, nil, &text)
	if got := strings.Count(text.String(), "\nrelbus_entity_dead_messages{"); err == nil && got != entities {
		err = fmt.Errorf("the scrape has the counts of %d entities, want %d", got, entities)
	}
	return err
}

func download(ctx context.Context, address string, user *url.Userinfo, into io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return err
	}
	request.URL.User, request.Close = user, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", address, response.Status)
	}
	_, err = io.Copy(into, response.Body)
	return err
}
