package memory

import (
	"cmp"
	"regexp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// Permissions are a user's rights in the virtual host. Each is granted on the
// names that its expression matches anywhere, and on none if that is nil or
// empty. The default exchange goes by the name "amq.default".
type Permissions struct {
	Configure, Write, Read *regexp.Regexp
}

// SetPermissions restricts the connections that are dialled from now on; nil
// gives those every right. Open connections and the Inspector are not affected.
func (b *Broker) SetPermissions(p *Permissions) {
	b.mu.Lock()
	defer b.unlock()
	if b.permissions = nil; p != nil {
		b.permissions = new(*p)
	}
}

// The methods below return RabbitMQ's refusal, or nil. A nil *Permissions allows everything.

func (p *Permissions) configure(kind, name string) error {
	if p == nil {
		return nil
	}
	return checkRight("configure", p.Configure, kind, name)
}

func (p *Permissions) write(kind, name string) error {
	if p == nil {
		return nil
	}
	return checkRight("write", p.Write, kind, name)
}

func (p *Permissions) read(kind, name string) error {
	if p == nil {
		return nil
	}
	return checkRight("read", p.Read, kind, name)
}

func checkRight(right string, names *regexp.Regexp, kind, name string) error {
	name = cmp.Or(name, "amq.default")
	if names != nil && names.String() != "" && names.MatchString(name) {
		return nil
	}
	return refuse(broker.CodeAccessRefused, "%s access to %s '%s' refused", right, kind, name)
}

// stat checks a passive declare.
func (p *Permissions) stat(version broker.Version, kind, name string) error {
	switch {
	case !version.AtLeast(broker.Version{4, 2, 6}):
		return nil
	case version == broker.Version{4, 2, 6} || version == broker.Version{4, 3, 0}:
		return p.configure(kind, name)
	case p.read(kind, name) == nil || p.write(kind, name) == nil:
		return nil
	}
	return p.configure(kind, name)
}

// divert checks the making of an object whose argument, if it has it, names an
// exchange to pass messages on to: a dead-letter or an alternate exchange.
func (p *Permissions) divert(kind, name string, argument any) error {
	exchange, given := argument.(string)
	if !given {
		return nil
	}
	return cmp.Or(p.read(kind, name), p.write("exchange", exchange))
}

func (p *Permissions) bind(binding routing.Binding) error {
	kind := "queue"
	if binding.ToExchange {
		kind = "exchange"
	}
	return cmp.Or(p.write(kind, binding.Destination), p.read("exchange", binding.Source))
}
