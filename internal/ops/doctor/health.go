package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/rabbit"
)

const alarmAdvice = "No send is confirmed until it ends. Free memory or disk space on the node, or drain the longest queues; see `rabbitmq-diagnostics alarms`."

const statisticsAdvice = "Set management.disable_stats and management_agent.disable_metrics_collector to false in rabbitmq.conf. Sending and receiving work either way."

func checkManagement(ctx context.Context, x *examination) bool {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	version, err := rabbit.NewInspector(x.endpoint).Version(ctx)
	if err != nil {
		x.add(stepManagement, Warning, err.Error(), "Sending and receiving work without it. Status, plan, apply, export and verify do not, "+
			"and relbus cannot see policies, so it cannot refuse the work that one would undo.")
		return false
	}
	x.add(stepManagement, OK, "RabbitMQ "+version, "")
	return true
}

func checkAlarms(ctx context.Context, x *examination) (alarmed bool) {
	err := x.get(ctx, "", nil, "health", "checks", "alarms")
	if err == nil {
		x.add(stepAlarms, OK, "there is no memory or disk alarm", "")
		return false
	}
	if status, ok := errors.AsType[*management.StatusError](err); !ok || status.Status != http.StatusServiceUnavailable {
		x.cannotTell(stepAlarms, err)
		return false
	}
	var nodes []struct {
		Name   string `json:"name"`
		Memory bool   `json:"mem_alarm"`
		Disk   bool   `json:"disk_free_alarm"`
	}
	_ = x.get(ctx, "name,mem_alarm,disk_free_alarm", &nodes, "nodes") // It only adds detail, and needs the monitoring tag.
	detail := "an alarm blocks all publishers"
	for _, node := range nodes {
		if node.Memory {
			detail += "; " + node.Name + " is short of memory"
		}
		if node.Disk {
			detail += "; " + node.Name + " is short of disk space"
		}
	}
	x.add(stepAlarms, Failed, detail, alarmAdvice)
	return true
}

type channelRow struct {
	Name       string `json:"name"`
	User       string `json:"user"`
	Unacked    int    `json:"messages_unacknowledged"`
	Connection detail `json:"connection_details"`
	Stats      detail `json:"message_stats"`
}

func (c channelRow) isAcknowledging() bool {
	acks, _ := c.Stats["ack_details"].(map[string]any)
	switch rate := acks["rate"].(type) {
	case float64:
		return rate > 0
	case int64:
		return rate > 0
	}
	return false
}

// detail is a nested object, for which the API writes [] if it is empty.
type detail = management.Arguments

// checkConsumers finds the connections that hold messages on a channel, and acknowledge none there.
func checkConsumers(ctx context.Context, x *examination) {
	var overview struct {
		StatisticsOff bool `json:"disable_stats"`
	}
	if err := x.get(ctx, "disable_stats", &overview, "overview"); err != nil {
		x.cannotTell(stepConsumers, err)
		return
	}
	if x.statisticsOff = overview.StatisticsOff; x.statisticsOff {
		x.add(stepConsumers, Warning, "the broker's statistics are off, so it is unknown whether a connection sits on messages", statisticsAdvice)
		return
	}
	var channels []channelRow
	vhost := x.endpoint.VHost
	if err := x.get(ctx, "name,user,messages_unacknowledged,connection_details,message_stats", &channels, "vhosts", vhost, "channels"); err != nil {
		x.cannotTell(stepConsumers, err)
		return
	}
	channels = slices.DeleteFunc(channels, func(c channelRow) bool { return c.Unacked == 0 || c.isAcknowledging() })
	if len(channels) == 0 {
		x.add(stepConsumers, OK, "no connection sits on messages", "")
		return
	}

	var consumers []struct {
		Channel detail `json:"channel_details"`
		Queue   detail `json:"queue"`
	}
	var connections []struct {
		Name  string `json:"name"`
		Given string `json:"user_provided_name"`
	}
	// These two only add detail.
	_ = x.get(ctx, "channel_details,queue", &consumers, "consumers", vhost)
	_ = x.get(ctx, "name,user_provided_name", &connections, "vhosts", vhost, "connections")
	queuesOf, given := map[any][]string{}, map[string]string{}
	for _, c := range consumers {
		queuesOf[c.Channel["name"]] = append(queuesOf[c.Channel["name"]], fmt.Sprint(c.Queue["name"]))
	}
	for _, c := range connections {
		given[c.Name] = c.Given
	}

	byConnection := map[string][]channelRow{}
	for _, c := range channels {
		name := fmt.Sprint(c.Connection["name"])
		byConnection[name] = append(byConnection[name], c)
	}
	for _, name := range slices.Sorted(maps.Keys(byConnection)) {
		var queues []string
		held := 0
		for _, c := range byConnection[name] {
			held, queues = held+c.Unacked, append(queues, queuesOf[c.Name]...)
		}
		text := fmt.Sprintf("connection %q", name)
		if given[name] != "" {
			text += fmt.Sprintf(" (%q)", given[name])
		}
		text += fmt.Sprintf(" of user %q holds %d unacknowledged", byConnection[name][0].User, held)
		if len(queues) > 0 {
			text += " from " + some(queues)
		}
		x.add(stepConsumers, Warning, text+", and has settled none in the last seconds",
			"If that lasts longer than its work should, restart the program or close the connection: the messages then return to their queue.")
	}
}

// some quotes the first few of many names.
func some(names []string) string {
	const most = 3
	slices.Sort(names)
	names = slices.Compact(names)
	var quoted []string
	for _, name := range names[:min(most, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-most)
	}
	return strings.Join(quoted, ", ")
}
