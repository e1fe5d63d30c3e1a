package rabbit

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
)

type consumerRow struct {
	Queue struct {
		Name string `json:"name"`
	} `json:"queue"`
	// Channel is an object, or an empty list until the broker's statistics have met the channel.
	Channel  any    `json:"channel_details"`
	Prefetch int    `json:"prefetch_count"`
	Activity string `json:"activity_status"`
}

type connectionRow struct {
	Name       string `json:"name"`
	Properties any    `json:"client_properties"`
}

// textIn reads a field of a JSON object. The management API writes an empty object as a list.
func textIn(object any, name string) string {
	fields, _ := object.(map[string]any)
	text, _ := fields[name].(string)
	return text
}

func (in *inspector) Consumers(ctx context.Context, queues []string) ([]broker.ConsumerInfo, error) {
	var rows []consumerRow
	if err := in.api.Get(ctx, url.Values{"columns": {"queue.name,channel_details,prefetch_count,activity_status"}}, &rows, "consumers", in.vhost); err != nil {
		return nil, in.explain(err)
	}
	if rows = slices.DeleteFunc(rows, func(row consumerRow) bool { return !slices.Contains(queues, row.Queue.Name) }); len(rows) == 0 {
		return nil, nil
	}
	// A user without the monitoring tag is shown only its own connections, so others' stay without a name.
	var connections []connectionRow
	if err := in.api.Get(ctx, url.Values{"columns": {"name,client_properties.connection_name"}}, &connections, "vhosts", in.vhost, "connections"); err != nil {
		return nil, in.explain(err)
	}
	given := map[string]string{}
	for _, c := range connections {
		given[c.Name] = textIn(c.Properties, "connection_name")
	}
	infos := make([]broker.ConsumerInfo, len(rows))
	for i, row := range rows {
		connection := textIn(row.Channel, "connection_name")
		address, _, _ := strings.Cut(connection, " -> ")
		infos[i] = broker.ConsumerInfo{
			Queue: row.Queue.Name, Connection: given[connection], User: textIn(row.Channel, "user"), Address: address,
			Prefetch: row.Prefetch, Standby: row.Activity == "waiting",
		}
	}
	return infos, nil
}
