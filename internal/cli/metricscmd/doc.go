// Package metricscmd has the command that gives metrics to Prometheus, and the port on which it and the gateway serve them.
package metricscmd
