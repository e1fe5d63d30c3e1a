package endpoint

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// parseServiceBus reads the Key=Value;Key=Value form. A password with a
// semicolon in it looks like further keys, so errors give positions, not keys.
func parseServiceBus(s string) (Endpoint, error) {
	fields := map[string]string{}
	for i, part := range strings.Split(s, ";") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, _ := strings.Cut(part, "=")
		switch key = strings.ToLower(strings.TrimSpace(key)); key {
		case "endpoint", "sharedaccesskeyname", "sharedaccesskey", "entitypath", "usedevelopmentemulator":
			if _, repeated := fields[key]; repeated {
				return Endpoint{}, fmt.Errorf("part %d repeats an earlier key", i+1)
			}
			fields[key] = strings.TrimSpace(value)
		case "sharedaccesssignature":
			return Endpoint{}, errors.New("RabbitMQ cannot check a SharedAccessSignature; " +
				"give its user as SharedAccessKeyName and the password as SharedAccessKey")
		default:
			return Endpoint{}, fmt.Errorf("part %d is none of Endpoint, SharedAccessKeyName, SharedAccessKey, EntityPath "+
				"and UseDevelopmentEmulator; a password with a semicolon needs the amqp:// form", i+1)
		}
	}

	scheme, rest, ok := strings.Cut(fields["endpoint"], "://")
	if !ok || !strings.EqualFold(scheme, "sb") {
		return Endpoint{}, errors.New("it needs Endpoint=sb://host/vhost")
	}
	loc, err := parseLocation(rest)
	if err != nil {
		return Endpoint{}, err
	}
	if loc.userinfo != "" {
		return Endpoint{}, errors.New("the user and password belong in SharedAccessKeyName and SharedAccessKey, not in Endpoint")
	}
	if loc.vhost != "/" {
		loc.vhost = strings.TrimSuffix(loc.vhost, "/")
	}
	secure := loc.impliesTLS()
	if value, ok := fields["usedevelopmentemulator"]; ok {
		emulator, err := strconv.ParseBool(value)
		if err != nil {
			return Endpoint{}, errors.New("UseDevelopmentEmulator must be true or false")
		}
		secure = !emulator
	}
	e, err := loc.endpoint(secure)
	if err != nil {
		return Endpoint{}, err
	}
	e.User, e.Password, e.EntityPath = fields["sharedaccesskeyname"], fields["sharedaccesskey"], fields["entitypath"]
	if !e.ExternalAuth && (e.User == "" || e.Password == "") {
		return Endpoint{}, errors.New("it needs the RabbitMQ user as SharedAccessKeyName and the password as SharedAccessKey")
	}
	return e, nil
}

// impliesTLS keeps the promise of sb://, which is always encrypted, except
// where the address is plainly not meant for TLS.
func (loc location) impliesTLS() bool {
	return slices.ContainsFunc(tlsParameters, loc.parameters.Has) ||
		slices.ContainsFunc(loc.hosts, func(h hostPort) bool {
			return h.port == tlsPort || h.port != plainPort && !h.isLoopback()
		})
}
