package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	plainPort = "5672"
	tlsPort   = "5671"
	// maxShortString is AMQP's limit on the name of a virtual host.
	maxShortString = 255
)

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]*$`)

// location is a URL after its scheme. net/url cannot parse a list of hosts,
// and quotes its input in errors. In a malformed URL any part may be a piece of
// the password, so the errors here quote none.
type location struct {
	userinfo   string
	hosts      []hostPort
	vhost      string
	parameters url.Values
}

// hostPort has an empty port if none was given.
type hostPort struct{ host, port string }

func parseAMQP(rest string, secure bool) (Endpoint, error) {
	loc, err := parseLocation(rest)
	if err != nil {
		return Endpoint{}, err
	}
	e, err := loc.endpoint(secure)
	if err != nil {
		return Endpoint{}, err
	}
	if loc.userinfo == "" {
		if !e.ExternalAuth {
			e.User, e.Password = "guest", "guest"
		}
		return e, nil
	}
	user, password, _ := strings.Cut(loc.userinfo, ":")
	var userErr, passwordErr error
	e.User, userErr = url.PathUnescape(user)
	e.Password, passwordErr = url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return Endpoint{}, errors.New("the user or password has a stray %; write it as %25")
	}
	return e, nil
}

func parseMemory(rest string) (Endpoint, error) {
	name, query, _ := strings.Cut(rest, "?")
	e := Endpoint{Memory: strings.TrimSuffix(name, "/")}
	switch {
	case e.Memory == "":
		return Endpoint{}, errors.New("memory:// needs a name, as in memory://test")
	case strings.Contains(rest, "@") || strings.ContainsFunc(name, unicode.IsControl):
		return Endpoint{}, errors.New("the name after memory:// may hold neither @ nor control characters")
	}
	parameters, err := parseQuery(query)
	if err != nil {
		return Endpoint{}, err
	}
	for key := range parameters {
		if key != "queue_type" && key != "streams" {
			return Endpoint{}, fmt.Errorf("memory:// takes only the parameters queue_type and streams, not %q", key)
		}
	}
	if e.NoStreams, err = noStreams(parameters, nil); err != nil {
		return Endpoint{}, err
	}
	e.QueueType, err = queueType(parameters)
	return e, err
}

func parseLocation(rest string) (location, error) {
	var loc location
	authority, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, tail = rest[:i], rest[i:]
	}
	if strings.ContainsAny(tail, "@#") {
		return loc, errors.New("it has a # or a misplaced @; in a user, password, virtual host or parameter " +
			"write / as %2F, ? as %3F, # as %23 and @ as %40")
	}
	if i := strings.LastIndex(authority, "@"); i >= 0 {
		loc.userinfo, authority = authority[:i], authority[i+1:]
	}
	for item := range strings.SplitSeq(cmp.Or(authority, "localhost"), ",") {
		host, err := parseHost(strings.ToLower(item))
		if err != nil {
			return loc, err
		}
		loc.hosts = append(loc.hosts, host)
	}

	path, query, _ := strings.Cut(tail, "?")
	vhost, err := url.PathUnescape(strings.TrimPrefix(path, "/"))
	switch {
	case err != nil:
		return loc, errors.New("the virtual host has a stray %; write it as %25")
	case len(vhost) > maxShortString:
		return loc, fmt.Errorf("the virtual host is longer than %d bytes", maxShortString)
	}
	loc.vhost = cmp.Or(vhost, "/")
	loc.parameters, err = parseQuery(query)
	return loc, err
}

func parseHost(s string) (hostPort, error) {
	host, port := s, ""
	if i := strings.LastIndex(s, ":"); i > strings.LastIndex(s, "]") {
		number, err := strconv.ParseUint(s[i+1:], 10, 16)
		if err != nil || number == 0 {
			return hostPort{}, errors.New("a port is not a number from 1 to 65535; the form is user:password@host:port")
		}
		host, port = s[:i], strconv.FormatUint(number, 10)
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		if ip, err := netip.ParseAddr(strings.Replace(host[1:len(host)-1], "%25", "%", 1)); err == nil {
			return hostPort{ip.String(), port}, nil
		}
	}
	if !hostName.MatchString(host) {
		return hostPort{}, errors.New("a host is neither a name, an IPv4 address nor an IPv6 address in brackets")
	}
	if strings.HasSuffix(strings.TrimSuffix(host, "."), ".servicebus.windows.net") {
		return hostPort{}, errors.New("a *.servicebus.windows.net host is Azure Service Bus, and relbus speaks only to RabbitMQ; " +
			"give your broker instead, as in amqps://user:password@host/vhost")
	}
	return hostPort{host, port}, nil
}

func (h hostPort) isLoopback() bool {
	ip, err := netip.ParseAddr(h.host)
	return h.host == "localhost" || err == nil && ip.IsLoopback()
}

// endpoint fills in all but the credentials.
func (loc location) endpoint(secure bool) (Endpoint, error) {
	e := Endpoint{VHost: loc.vhost}
	defaultPort := plainPort
	if secure {
		defaultPort = tlsPort
	}
	for _, h := range loc.hosts {
		if address := net.JoinHostPort(h.host, cmp.Or(h.port, defaultPort)); !slices.Contains(e.Hosts, address) {
			e.Hosts = append(e.Hosts, address)
		}
	}
	return withParameters(e, loc.parameters, secure)
}
