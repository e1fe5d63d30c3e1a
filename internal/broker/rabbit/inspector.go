package rabbit

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/routing"
)

const (
	queueColumns     = "name,type,exclusive,arguments"
	totalColumns     = queueColumns + ",state,messages,messages_ready,messages_unacknowledged"
	statisticColumns = totalColumns + ",consumers,message_bytes"
)

type inspector struct {
	api   *management.Client
	vhost string
}

// NewInspector returns an Inspector on the endpoint's management API. It does no I/O.
func NewInspector(e endpoint.Endpoint) broker.Inspector {
	return &inspector{api: management.New(e), vhost: e.VHost}
}

type exchangeRow struct {
	Name      string               `json:"name"`
	Type      routing.ExchangeType `json:"type"`
	Arguments management.Arguments `json:"arguments"`
}

type queueRow struct {
	Name      string               `json:"name"`
	Type      string               `json:"type"`
	Exclusive bool                 `json:"exclusive"`
	Arguments management.Arguments `json:"arguments"`
	Down      downState            `json:"state"`
	// A figure is nil if the metrics collector is off, or has not met the queue yet.
	Messages  *int   `json:"messages"`
	Ready     *int   `json:"messages_ready"`
	Unacked   *int   `json:"messages_unacknowledged"`
	Consumers *int   `json:"consumers"`
	Bytes     *int64 `json:"message_bytes"`
	// Oldest is in Unix seconds. For none, versions differ between null and "".
	Oldest any `json:"head_message_timestamp"`
}

// downStates are those in which a queue's figures are left over from earlier, or made up.
var downStates = []string{"down", "minority", "recovering", "crashed", "stopped", "timeout", "noproc"}

// downState is whether a row has one of downStates. RabbitMQ 3 gives a stopped
// quorum queue the key "state" twice, first as down and then as running.
type downState bool

// UnmarshalJSON implements [json.Unmarshaler].
func (d *downState) UnmarshalJSON(data []byte) error {
	if slices.Contains(downStates, strings.Trim(string(data), `"`)) {
		*d = true
	}
	return nil
}

func (row queueRow) info() broker.QueueInfo {
	info := broker.QueueInfo{Queue: row.queue(), Unknown: broker.AllFigures, Down: bool(row.Down)}
	if info.Down {
		return info
	}
	if row.Ready != nil && row.Unacked != nil && row.Messages != nil {
		info.Ready, info.Unacked, info.Outgoing = *row.Ready, *row.Unacked, max(*row.Messages-*row.Ready-*row.Unacked, 0)
		info.Unknown &^= broker.FigureReady | broker.FigureUnacked
	}
	if row.Consumers != nil {
		info.Consumers = *row.Consumers
		info.Unknown &^= broker.FigureConsumers
	}
	if row.Bytes != nil {
		info.Bytes = *row.Bytes
		info.Unknown &^= broker.FigureBytes
	}
	if number, ok := row.Oldest.(json.Number); ok {
		if seconds, err := number.Int64(); err == nil && seconds > 0 {
			info.Oldest = time.Unix(seconds, 0)
		}
	}
	return info
}

// queue gives the row with its type among its arguments.
func (row queueRow) queue() routing.Queue {
	arguments := routing.Table{"x-queue-type": cmp.Or(row.Type, "classic")}
	maps.Copy(arguments, row.Arguments)
	return routing.Queue{Name: row.Name, Arguments: arguments}
}

type bindingRow struct {
	Source          string               `json:"source"`
	Destination     string               `json:"destination"`
	DestinationType string               `json:"destination_type"`
	Key             string               `json:"routing_key"`
	Arguments       management.Arguments `json:"arguments"`
}

func (in *inspector) Layout(ctx context.Context) (routing.Layout, error) {
	// Bindings come first, so that an object made meanwhile leaves none dangling.
	bindings, err := in.bindings(ctx, "bindings", in.vhost)
	if err != nil {
		return routing.Layout{}, in.explain(err)
	}
	exchanges, err := management.List[exchangeRow](ctx, in.api, exchangesQuery(), "exchanges", in.vhost)
	if err != nil {
		return routing.Layout{}, in.explain(err)
	}
	queues, err := in.queues(ctx, url.Values{"columns": {queueColumns}, "disable_stats": {"true"}})
	if err != nil {
		return routing.Layout{}, err
	}
	return layoutOf(exchanges, queues, bindings), nil
}

func (in *inspector) Snapshot(ctx context.Context) (broker.Snapshot, error) {
	var (
		exchanges []exchangeRow
		rows      []queueRow
		bindings  []routing.Binding
	)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return in.api.Get(ctx, url.Values{"columns": {statisticColumns + ",head_message_timestamp"}}, &rows, "queues", in.vhost)
	})
	group.Go(func() error { return in.api.Get(ctx, exchangesQuery(), &exchanges, "exchanges", in.vhost) })
	group.Go(func() (err error) {
		bindings, err = in.bindings(ctx, "bindings", in.vhost)
		return err
	})
	if err := group.Wait(); err != nil {
		return broker.Snapshot{}, in.explain(err)
	}
	queues := infosOf(rows)
	return broker.Snapshot{Layout: layoutOf(exchanges, queues, bindings), Queues: queues}, nil
}

func exchangesQuery() url.Values {
	return url.Values{"columns": {"name,type,arguments"}, "disable_stats": {"true"}}
}

func layoutOf(exchanges []exchangeRow, queues []broker.QueueInfo, bindings []routing.Binding) (layout routing.Layout) {
	for _, row := range exchanges {
		if !builtIn(row.Name) {
			layout.Exchanges = append(layout.Exchanges, routing.Exchange{Name: row.Name, Type: row.Type, Arguments: row.Arguments})
		}
	}
	slices.SortFunc(layout.Exchanges, func(a, b routing.Exchange) int { return cmp.Compare(a.Name, b.Name) })
	listed := make(map[string]bool, len(queues))
	for _, queue := range queues {
		layout.Queues = append(layout.Queues, queue.Queue)
		listed[queue.Name] = true
	}
	for _, binding := range bindings {
		if binding.ToExchange || listed[binding.Destination] {
			layout.Bindings = append(layout.Bindings, binding)
		}
	}
	return layout
}

func (in *inspector) Queues(ctx context.Context, prefix string) ([]broker.QueueInfo, error) {
	query := url.Values{"columns": {statisticColumns}}
	if prefix != "" {
		query.Set("name", "^"+regexp.QuoteMeta(prefix))
		query.Set("use_regex", "true")
	}
	queues, err := in.queues(ctx, query)
	// The broker's filter ignores case.
	return slices.DeleteFunc(queues, func(q broker.QueueInfo) bool { return !strings.HasPrefix(q.Name, prefix) }), err
}

func (in *inspector) queues(ctx context.Context, query url.Values) ([]broker.QueueInfo, error) {
	rows, err := management.List[queueRow](ctx, in.api, query, "queues", in.vhost)
	if err != nil {
		return nil, in.explain(err)
	}
	return infosOf(rows), nil
}

// infosOf sorts the queues by name, and leaves out the exclusive ones.
func infosOf(rows []queueRow) (queues []broker.QueueInfo) {
	for _, row := range rows {
		if !row.Exclusive {
			queues = append(queues, row.info())
		}
	}
	slices.SortFunc(queues, func(a, b broker.QueueInfo) int { return cmp.Compare(a.Name, b.Name) })
	return queues
}

func (in *inspector) Bindings(ctx context.Context, queue string) ([]routing.Binding, error) {
	bindings, err := in.bindings(ctx, "queues", in.vhost, queue, "bindings")
	if management.IsNotFound(err) {
		return nil, nil
	}
	return bindings, err
}

func (in *inspector) bindings(ctx context.Context, path ...string) ([]routing.Binding, error) {
	var rows []bindingRow
	query := url.Values{"columns": {"source,destination,destination_type,routing_key,arguments"}}
	if err := in.api.Get(ctx, query, &rows, path...); err != nil {
		return nil, err
	}
	var bindings []routing.Binding
	for _, row := range rows {
		if !builtIn(row.Source) && !builtIn(row.Destination) {
			bindings = append(bindings, routing.Binding{
				Source:      row.Source,
				Destination: row.Destination,
				ToExchange:  row.DestinationType == "exchange",
				Key:         row.Key,
				Arguments:   row.Arguments,
			})
		}
	}
	slices.SortStableFunc(bindings, func(a, b routing.Binding) int {
		if order := cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Key, b.Key)); order != 0 {
			return order
		}
		return cmp.Compare(fmt.Sprint(a.ToExchange, a.Arguments), fmt.Sprint(b.ToExchange, b.Arguments))
	})
	return bindings, nil
}

func (in *inspector) Version(ctx context.Context) (string, error) {
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	err := in.api.Get(ctx, url.Values{"columns": {"rabbitmq_version"}, "disable_stats": {"true"}}, &overview, "overview")
	return overview.Version, err
}

// explain names the one thing whose absence makes a listing a 404.
func (in *inspector) explain(err error) error {
	if management.IsNotFound(err) {
		return refusef(broker.CodeAccessRefused, "the management API has no virtual host %q", in.vhost)
	}
	return err
}

func builtIn(name string) bool { return name == "" || strings.HasPrefix(name, "amq.") }
