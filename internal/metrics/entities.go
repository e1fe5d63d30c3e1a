// Package metrics shows an overview of the entities to Prometheus, and serves that beside a process's own metrics.
//
// A figure that the broker has not given has no sample, so that nobody takes it for zero. The names
// and labels are promised, as the command's JSON is: docs/metrics.md lists them.
package metrics

import (
	"io"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

var (
	up = prometheus.NewDesc("relbus_up", "1 if the broker's entities could be listed, else 0.", nil, nil)

	info        = entityMetric("info", "1 for each entity, with its settings as labels.", "status", "forward_to")
	broken      = entityMetric("broken", "1 if it lacks an exchange or a binding, has a queue that is down, or has unreadable settings.")
	halfPresent = entityMetric("half_present", "1 if it has lost a queue, as when a policy expires it, and is not broken.")
	active      = entityMetric("active_messages", "Messages that wait for a receiver, or for a retry.")
	locked      = entityMetric("locked_messages", "Messages that receivers hold, prefetched ones included.")
	dead        = entityMetric("dead_messages", "Dead letters. For a topic, the captured messages that no subscription took.")
	scheduled   = entityMetric("scheduled_messages", "Messages that are not yet due.")
	deferred    = entityMetric("deferred_messages", "Deferred messages.")
	consumers   = entityMetric("consumers", "The broker's consumers of its messages.")
	oldest      = entityMetric("oldest_message_age_seconds", "The age of the oldest active or locked message, where the broker can tell.")
)

// entityMetric has the label topic since names may hold slashes, so that two subscriptions can have one path.
func entityMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("relbus_entity_"+name, help, slices.Concat([]string{"entity", "kind", "topic"}, labels), nil)
}

// entities is a collector of one overview, or of the failure to get it.
type entities struct {
	overview view.Overview
	err      error
}

// Describe implements [prometheus.Collector].
func (entities) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{up, info, broken, halfPresent, active, locked, dead, scheduled, deferred, consumers, oldest} {
		descriptions <- d
	}
}

// Collect implements [prometheus.Collector].
func (c entities) Collect(samples chan<- prometheus.Metric) {
	samples <- gauge(up, oneIf(c.err == nil))
	for _, e := range c.overview.Entities {
		labels := []string{e.Path, string(e.Kind), e.Ref.Topic}
		if e.Kind == mapping.KindTopic {
			labels[2] = e.Path
		}
		count := func(d *prometheus.Desc, figure view.Figure) {
			if figure.Known {
				samples <- gauge(d, float64(figure.N), labels...)
			}
		}
		samples <- gauge(info, 1, append(labels, e.Status, e.ForwardTo)...)
		samples <- gauge(broken, oneIf(e.Health == view.Broken), labels...)
		samples <- gauge(halfPresent, oneIf(e.Health == view.HalfPresent), labels...)
		count(dead, e.Dead)
		if e.Kind != mapping.KindSubscription { // Its schedules wait at its topic.
			count(scheduled, e.Scheduled)
		}
		if e.Kind != mapping.KindTopic {
			count(active, e.Active)
			count(locked, e.Locked)
			count(deferred, e.Deferred)
			count(consumers, e.Consumers)
		}
		if !e.Oldest.IsZero() { // The sender's clock may be ahead.
			samples <- gauge(oldest, max(c.overview.Time.Sub(e.Oldest).Seconds(), 0), labels...)
		}
	}
}

func gauge(d *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	sample, err := prometheus.NewConstMetric(d, prometheus.GaugeValue, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(d, err)
	}
	return sample
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// gathererOf is one registry, where [prometheus.Gatherers] would check and sort every sample a second time.
func gathererOf(collectors ...prometheus.Collector) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors...)
	return registry
}

// Write prints an overview in Prometheus's text format. If listErr is set, it prints only that the broker is not up.
func Write(w io.Writer, overview view.Overview, listErr error) error {
	families, err := gathererOf(entities{overview, listErr}).Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(w, families[i])
	}
	return err
}
