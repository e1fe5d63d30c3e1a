package command

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/format/textfile"
)

const maxResponseFile = 1 << 20

var responseKeys = []string{"SERVICEBUSPROVIDER", "SERVERFQDN", "SERVICENAMESPACE", "SHAREDACCESSKEYNAME", "SHAREDACCESSKEY", "TLSENABLED"}

// readResponseFile makes a connection string of a Relativity installer's
// response file. That holds other passwords too, so no error quotes any of it.
func readResponseFile(path string) (string, error) {
	text, err := textfile.Read(path, maxResponseFile)
	if err != nil {
		return "", fmt.Errorf("--relativity-response: %w", err)
	}
	connectionString, err := parseResponse(text)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return connectionString, nil
}

func parseResponse(text string) (string, error) {
	values, err := responseValues(text)
	if err != nil {
		return "", err
	}
	if provider := values["SERVICEBUSPROVIDER"]; provider != "" && !strings.EqualFold(provider, "RabbitMQ") {
		return "", errors.New("SERVICEBUSPROVIDER is not RabbitMQ, the only broker that relbus speaks to")
	}
	if values["SHAREDACCESSKEY"] == "" {
		return "", errors.New("SHAREDACCESSKEY, the broker's password, is not set: is this a filled-in RelativityResponse.txt?")
	}
	var scheme string
	switch strings.ToLower(values["TLSENABLED"]) {
	case "", "0", "false":
		scheme = "amqp://"
	case "1", "true":
		scheme = "amqps://"
	default:
		return "", errors.New("TLSENABLED must be 0 or 1")
	}
	host := cmp.Or(values["SERVERFQDN"], "localhost")
	if _, err := endpoint.Parse(scheme + host); err != nil || strings.ContainsAny(host, "/?@") {
		return "", errors.New("SERVERFQDN must be the host name of a RabbitMQ server, with or without a port")
	}
	return scheme + escape(cmp.Or(values["SHAREDACCESSKEYNAME"], "Relativity")) + ":" + escape(values["SHAREDACCESSKEY"]) +
		"@" + host + "/" + escape(cmp.Or(values["SERVICENAMESPACE"], "Relativity")), nil
}

// responseValues reads the keys that concern the broker. A value runs to the end of its line, "#" and "=" included.
func responseValues(text string) (map[string]string, error) {
	values := map[string]string{}
	for i, line := range strings.Split(text, "\n") {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.ToUpper(strings.TrimSpace(key)), strings.TrimSpace(value)
		if value == "" || !slices.Contains(responseKeys, key) {
			continue
		}
		if earlier := values[key]; earlier != "" && earlier != value {
			return nil, fmt.Errorf("line %d gives %s a second value: remove one", i+1, key)
		}
		values[key] = value
	}
	return values, nil
}

// escape makes text fit any part of a URL.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
