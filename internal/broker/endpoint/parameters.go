package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// managementOffset leads from RabbitMQ's AMQP ports to its management ports.
const managementOffset = 10000

var (
	tlsParameters   = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}
	knownParameters = append([]string{"heartbeat", "queue_type", "streams", "management", "auth_mechanism"}, tlsParameters...)
)

// amazonMQ matches the address of an Amazon MQ broker. Amazon does not support
// streams there and warns that creating one loses data, so relbus must not
// find out by declaring one.
var amazonMQ = regexp.MustCompile(`\.mq\.[a-z0-9-]+\.(amazonaws\.com(\.cn)?|on\.aws|on\.amazonwebservices\.com\.cn)\.?(:\d+)?$`)

func parseQuery(query string) (url.Values, error) {
	parameters, err := url.ParseQuery(query)
	if err != nil {
		return nil, errors.New("the parameters are not of the form ?name=value&name=value, with % written as %25")
	}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		switch values := parameters[key]; {
		case !slices.Contains(knownParameters, key):
			return nil, fmt.Errorf("unknown parameter %q; the known ones are %s", key, strings.Join(knownParameters, ", "))
		case len(values) > 1 && key != "management":
			return nil, fmt.Errorf("parameter %s is given twice", key)
		case slices.Contains(values, ""):
			return nil, fmt.Errorf("parameter %s has no value", key)
		}
	}
	return parameters, nil
}

func withParameters(e Endpoint, parameters url.Values, secure bool) (Endpoint, error) {
	var err error
	if e.QueueType, err = queueType(parameters); err != nil {
		return Endpoint{}, err
	}
	if e.NoStreams, err = noStreams(parameters, e.Hosts); err != nil {
		return Endpoint{}, err
	}
	if e.Heartbeat, err = heartbeat(parameters); err != nil {
		return Endpoint{}, err
	}
	if e.TLS, err = tlsConfig(parameters, secure); err != nil {
		return Endpoint{}, err
	}
	if e.ExternalAuth, err = externalAuth(parameters); err != nil {
		return Endpoint{}, err
	}
	if !parameters.Has("management") {
		e.Management, e.ManagementGuessed = guessManagement(e.Hosts, secure), true
	} else if e.Management, err = management(parameters["management"]); err != nil {
		return Endpoint{}, err
	}
	return e, nil
}

func queueType(parameters url.Values) (string, error) {
	switch value := parameters.Get("queue_type"); value {
	case "", "quorum", "classic":
		return value, nil
	}
	return "", errors.New("queue_type must be quorum or classic")
}

func noStreams(parameters url.Values, hosts []string) (bool, error) {
	switch value := parameters.Get("streams"); value {
	case "on", "off":
		return value == "off", nil
	case "":
		// Through a tunnel or an alias, only the certificate's name gives Amazon MQ away.
		certified := strings.ToLower(parameters.Get("server_name_indication"))
		return slices.ContainsFunc(hosts, amazonMQ.MatchString) || amazonMQ.MatchString(certified), nil
	}
	return false, errors.New("streams must be on or off")
}

func heartbeat(parameters url.Values) (time.Duration, error) {
	if !parameters.Has("heartbeat") {
		return DefaultHeartbeat, nil
	}
	seconds, err := strconv.ParseUint(parameters.Get("heartbeat"), 10, 16)
	if err != nil || seconds == 0 {
		return 0, errors.New("heartbeat must be a number of seconds from 1 to 65535")
	}
	return time.Duration(seconds) * time.Second, nil
}

func externalAuth(parameters url.Values) (bool, error) {
	switch strings.ToLower(parameters.Get("auth_mechanism")) {
	case "", "plain":
		return false, nil
	case "external":
		if !parameters.Has("certfile") {
			return false, errors.New("auth_mechanism=external needs amqps:// with certfile and keyfile")
		}
		return true, nil
	}
	return false, errors.New("auth_mechanism must be plain or external")
}

func tlsConfig(parameters url.Values, secure bool) (*tls.Config, error) {
	if !secure {
		if i := slices.IndexFunc(tlsParameters, parameters.Has); i >= 0 {
			return nil, fmt.Errorf("parameter %s needs TLS; use amqps://", tlsParameters[i])
		}
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: parameters.Get("server_name_indication")}
	if file := parameters.Get("cacertfile"); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("cacertfile: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("cacertfile %q holds no PEM certificate", file)
		}
	}
	if parameters.Has("certfile") != parameters.Has("keyfile") {
		return nil, errors.New("certfile and keyfile must be given together")
	}
	if parameters.Has("certfile") {
		certificate, err := tls.LoadX509KeyPair(parameters.Get("certfile"), parameters.Get("keyfile"))
		if err != nil {
			return nil, fmt.Errorf("certfile and keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func management(values []string) ([]string, error) {
	if len(values) == 1 && values[0] == "off" {
		return nil, nil
	}
	bases := make([]string, len(values))
	for i, value := range values {
		u, err := url.Parse(value)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsAny(value, "@?#") {
			return nil, errors.New("management must be off, or a URL without credentials such as https://host:15671")
		}
		bases[i] = u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api")
	}
	return bases, nil
}

func guessManagement(hosts []string, secure bool) []string {
	base := url.URL{Scheme: "http"}
	if secure {
		base.Scheme = "https"
	}
	var bases []string
	for _, address := range hosts {
		host, port, _ := net.SplitHostPort(address)
		if number, _ := strconv.Atoi(port); number+managementOffset <= math.MaxUint16 {
			base.Host = net.JoinHostPort(host, strconv.Itoa(number+managementOffset))
			bases = append(bases, base.String())
		}
	}
	return bases
}
