package topology

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/topology/internal/tree"
)

// The sections on users and their rights are never looked into, as they hold password hashes.
var definitionsKeys = []string{
	"exchanges", "queues", "bindings", "vhosts", "policies", "users", "permissions", "topic_permissions",
	"parameters", "global_parameters", "rabbit_version", "rabbitmq_version", "product_name", "product_version",
	"rabbitmq_definition_format", "original_cluster_name", "original_vhost_name", "explanation", "metadata", "description", "limits",
}

// virtualHost is one virtual host of a definitions file.
type virtualHost struct {
	routing.Layout
	exchangeAt, queueAt map[string]*tree.Location
	bindingAt           []*tree.Location
}

func (r *reader) readDefinitions(root *tree.Node) {
	// RabbitMQ adds fields from release to release, so an unknown one is only a warning.
	f := r.objectWith(r.warnOfField, root, definitionsKeys)
	vhost, ok := r.chooseVHost(f)
	if !ok {
		return
	}
	section := func(key string) []*tree.Node {
		return slices.DeleteFunc(slices.Clone(r.list(f[key])), func(n *tree.Node) bool {
			return n.Get("vhost") != nil && n.Get("vhost").Text != vhost
		})
	}
	host := &virtualHost{exchangeAt: map[string]*tree.Location{}, queueAt: map[string]*tree.Location{}}
	for _, n := range section("exchanges") {
		r.definedExchange(host, n)
	}
	for _, n := range section("queues") {
		r.definedQueue(host, n)
	}
	for _, n := range section("bindings") {
		r.definedBinding(host, n)
	}
	for _, n := range section("policies") {
		r.warn("policy", n.At, "the policy %.60q is no part of a topology: set it on the new broker if you need it", r.text(n.Get("name")))
	}

	definitions := mapping.Recover(host.Layout)
	for _, d := range definitions {
		e := r.add(d.Ref, cmp.Or(host.queueAt[d.Queue()], host.exchangeAt[d.Exchange()], root.At))
		e.settings = d.Settings
		for _, found := range d.Rules {
			e.rules = append(e.rules, rule{Rule: found, at: e.at})
		}
	}
	r.compareWith(host, definitions)
}

func (r *reader) chooseVHost(f fields) (string, bool) {
	var names []string
	for _, n := range slices.Concat(r.list(f["exchanges"]), r.list(f["queues"])) {
		if vhost := n.Get("vhost"); vhost != nil {
			names = append(names, r.text(vhost))
		}
	}
	if r.options.VHost != "" { // An empty virtual host may be chosen, but does not force a choice.
		for _, n := range r.list(f["vhosts"]) {
			names = append(names, r.text(n.Get("name")))
		}
		if original := f["original_vhost_name"]; original != nil && len(names) == 0 {
			names = append(names, r.text(original))
		}
	}
	return r.choose("virtual host", r.options.VHost, names)
}

func (r *reader) definedExchange(host *virtualHost, n *tree.Node) {
	f := r.objectWith(r.warnOfField, n, []string{"name", "vhost", "type", "durable", "auto_delete", "internal", "arguments"})
	name, hasName := r.required(n, f, "name")
	kind, hasType := r.required(n, f, "type")
	if hasName && hasType && name != "" && !strings.HasPrefix(name, "amq.") && r.isFirst(host.exchangeAt, name, f) {
		host.Exchanges = append(host.Exchanges, routing.Exchange{Name: name, Type: routing.ExchangeType(kind), Arguments: r.table(f["arguments"])})
	}
}

func (r *reader) definedQueue(host *virtualHost, n *tree.Node) {
	f := r.objectWith(r.warnOfField, n, []string{"name", "vhost", "type", "durable", "auto_delete", "arguments"})
	name, ok := r.required(n, f, "name")
	if !ok || !r.isFirst(host.queueAt, name, f) {
		return
	}
	arguments := r.table(f["arguments"])
	if kind := r.text(f["type"]); kind != "" && arguments["x-queue-type"] == nil {
		arguments["x-queue-type"] = kind
	}
	host.Queues = append(host.Queues, routing.Queue{Name: name, Arguments: arguments})
}

func (r *reader) isFirst(places map[string]*tree.Location, name string, f fields) bool {
	if first := places[name]; first != nil {
		r.fail(f["name"].At, "%.80q is also declared on line %d: keep one", name, first.Line)
		return false
	}
	places[name] = f["name"].At
	if r.boolean(f["auto_delete"]) || f["durable"] != nil && !r.boolean(f["durable"]) {
		r.warn("transient", f["name"].At, "%.80q is transient or deletes itself, but all that relbus declares is durable", name)
	}
	return true
}

func (r *reader) definedBinding(host *virtualHost, n *tree.Node) {
	f := r.objectWith(r.warnOfField, n, []string{"source", "vhost", "destination", "destination_type", "routing_key", "arguments", "properties_key"})
	source, hasSource := r.required(n, f, "source")
	destination, hasDestination := r.required(n, f, "destination")
	_, hasType := r.required(n, f, "destination_type")
	if !hasSource || !hasDestination || !hasType || source == "" {
		return
	}
	host.bindingAt = append(host.bindingAt, n.At)
	host.Bindings = append(host.Bindings, routing.Binding{
		Source:      source,
		Destination: destination,
		ToExchange:  r.choice(f["destination_type"], "destination type", "queue", "exchange") == "exchange",
		Key:         r.text(f["routing_key"]),
		Arguments:   r.table(f["arguments"]),
	})
}

func (r *reader) table(n *tree.Node) routing.Table {
	table := routing.Table{}
	if n != nil && n.Kind == tree.List && len(n.Items) == 0 {
		return table // Old brokers write no arguments as [].
	}
	for _, field := range r.members(n) {
		table[field.Key] = r.argument(field.Value)
	}
	return table
}

func (r *reader) argument(n *tree.Node) any {
	switch n.Kind {
	case tree.Bool:
		return n.IsTrue()
	case tree.Number:
		if whole, err := strconv.ParseInt(n.Text, 10, 64); err == nil {
			return whole
		}
		number, err := strconv.ParseFloat(n.Text, 64)
		if err != nil {
			r.wrong(n, "a number that fits 64 bits")
		}
		return number
	case tree.String:
		return n.Text
	case tree.List:
		list := make([]any, len(n.Items))
		for i, item := range n.Items {
			list[i] = r.argument(item)
		}
		return list
	case tree.Object:
		return r.table(n)
	default:
		return nil
	}
}

// compareWith warns of each way in which the entities' layout is not the file's.
func (r *reader) compareWith(host *virtualHost, definitions []mapping.Definition) {
	exchanges, queues, links := map[string]bool{}, map[string]routing.Table{}, map[link]bool{}
	for _, d := range definitions {
		own, shared := d.Layout()
		for _, exchange := range slices.Concat(own.Exchanges, shared.Exchanges) {
			exchanges[exchange.Name] = true
		}
		for _, queue := range own.Queues {
			queues[queue.Name] = queue.Arguments
		}
		for _, binding := range slices.Concat(own.Bindings, shared.Bindings) {
			links[linkOf(binding)] = true
		}
	}

	for _, exchange := range host.Exchanges {
		if !exchanges[exchange.Name] && !isHelper(exchange.Name) {
			r.warn("stray-exchange", host.exchangeAt[exchange.Name], "the exchange %.80q belongs to no topic or queue, and is left out", exchange.Name)
		}
	}
	for _, queue := range host.Queues {
		r.compareQueue(queue, queues[queue.Name], host.queueAt[queue.Name])
	}
	for i, b := range host.Bindings {
		if exchanges[b.Source] && !links[linkOf(b)] && !isHelper(b.Destination) {
			r.warn("stray-binding", host.bindingAt[i], "the binding from %.80q to %.80q belongs to no entity, and is left out", b.Source, b.Destination)
		}
	}
	for i, change := range mapping.Drift(host.Layout, definitions) {
		if d := definitions[i]; d.Kind == mapping.KindSubscription && len(d.Rules) == 0 {
			r.warn("unbound", r.entities[i].at, "%v is not bound to its topic, so it gets no message", d.Ref)
		}
		if missing := change.Add; len(missing.Exchanges)+len(missing.Queues)+len(missing.Bindings) > 0 {
			r.warn("partial", r.entities[i].at, "%v is only partly in the file: relbus would add exchanges: %d, queues: %d, bindings: %d",
				change.Ref, len(missing.Exchanges), len(missing.Queues), len(missing.Bindings))
		}
	}
}

func (r *reader) compareQueue(queue routing.Queue, ours routing.Table, at *tree.Location) {
	switch helper, ok := naming.ParseHelper(queue.Name); {
	case ok && helper.Role == naming.RoleSettings:
		r.warn("stored-settings", at, "the broker has stored settings and rules, which a definitions file does not hold: export from the live broker to get them")
	case ok:
	case ours == nil:
		r.warn("stray-queue", at, "the queue %.80q belongs to no subscription or queue entity, and is left out", queue.Name)
	default:
		foreign := slices.DeleteFunc(slices.Sorted(maps.Keys(queue.Arguments)), func(key string) bool { return ours[key] == queue.Arguments[key] })
		if len(foreign) > 0 {
			r.warn("queue-arguments", at, "the queue %.80q has arguments that are left out: %.60q", queue.Name, foreign)
		}
	}
}

// link is a binding's two ends.
type link struct {
	source, destination string
	toExchange          bool
}

func linkOf(b routing.Binding) link { return link{b.Source, b.Destination, b.ToExchange} }

func isHelper(name string) bool {
	_, ok := naming.ParseHelper(name)
	return ok
}
