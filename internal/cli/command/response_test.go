package command

import (
	"errors"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/broker/endpoint"
)

func TestResponseFile(t *testing.T) {
	const password = `p#a=s\s @/:%+?`
	connectionString, err := parseResponse("### SERVERFQDN=old\n ServerFqdn = Bus.example \nSERVICENAMESPACE=\nTLSENABLED=1\nSHAREDACCESSKEY=" + password)
	e, parseErr := endpoint.Parse(connectionString)
	if err := errors.Join(err, parseErr); err != nil || e.String() != "amqps://Relativity@bus.example:5671/Relativity" || e.Password != password {
		t.Errorf("got %v, password %q and error %v", e, e.Password, err)
	}
	for text, want := range map[string]string{
		"SQLPASSWORD=s3cret":                           "SHAREDACCESSKEY",
		"SHAREDACCESSKEY=s3cret\nSHAREDACCESSKEY=x":    "line 2",
		"SHAREDACCESSKEY=x\nTLSENABLED=s3cret":         "TLSENABLED",
		"SHAREDACCESSKEY=x\nSERVERFQDN=a?s3cret=1":     "SERVERFQDN",
		"SHAREDACCESSKEY=x\nSERVICEBUSPROVIDER=s3cret": "not RabbitMQ",
	} {
		if _, err := parseResponse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got error %v, want %q and no value", text, err, want)
		}
	}
}
