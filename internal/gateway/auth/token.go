package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	tokenScheme = "SharedAccessSignature "
	// MaxToken is the most bytes that a token may have.
	MaxToken = 4096
)

var (
	errNoToken = errors.New("there is no token: connect with a connection string that has SharedAccessKeyName and SharedAccessKey")
	errBearer  = errors.New("the token is no shared access signature, and bearer tokens such as Microsoft Entra's cannot be checked here: " +
		"connect with a connection string or a named key credential; 'relbus key create' makes a key")
)

// token is a shared access signature that has been read, but not yet checked.
type token struct {
	keyName   string
	path      string // Of the resource, with no slash at either end.
	expires   time.Time
	signed    string // The resource as it was escaped, a newline, and the expiry.
	signature []byte
}

// Sign makes a token for a resource, which is a URL, and for all that lies under its path.
func Sign(keyName, secret, resource string, expires time.Time) string {
	sr, se := url.QueryEscape(resource), strconv.FormatInt(expires.Unix(), 10)
	sig := base64.StdEncoding.EncodeToString(token{signed: sr + "\n" + se}.sign(secret))
	return tokenScheme + "sr=" + sr + "&sig=" + url.QueryEscape(sig) + "&se=" + se + "&skn=" + url.QueryEscape(keyName)
}

// sign uses the secret's text as the key, not its decoded bytes, as Azure does.
func (t token) sign(secret string) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(t.signed))
	return mac.Sum(nil)
}

func parseToken(text string) (token, error) {
	// A credential object that hands over a signature has it sent as a bearer token.
	query, isSignature := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(text), "Bearer "), tokenScheme)
	switch {
	case text == "":
		return token{}, errNoToken
	case !isSignature:
		return token{}, errBearer
	case len(text) > MaxToken:
		return token{}, malformed(fmt.Sprintf("it has over %d bytes", MaxToken))
	}
	// url.ParseQuery would lose the escaping of sr, which is what was signed.
	fields := map[string]string{}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if _, twice := fields[name]; twice {
			return token{}, malformed("it has a field twice")
		}
		fields[name] = value
	}
	for _, name := range []string{"sr", "sig", "se", "skn"} {
		if fields[name] == "" {
			return token{}, malformed("it has no " + name)
		}
	}
	resource, srErr := url.QueryUnescape(fields["sr"])
	keyName, sknErr := url.QueryUnescape(fields["skn"])
	sig, sigErr := url.PathUnescape(fields["sig"]) // A '+' that was left bare is base64's, not a space.
	if errors.Join(srErr, sknErr, sigErr) != nil {
		return token{}, malformed("a field is not URL-escaped")
	}
	signature, err := base64.StdEncoding.DecodeString(sig)
	if err != nil {
		return token{}, malformed("its sig is not base64")
	}
	seconds, err := strconv.ParseInt(fields["se"], 10, 64)
	if err != nil || seconds < 0 {
		return token{}, malformed("its se is not a time in Unix seconds")
	}
	return token{
		keyName: keyName, path: resourcePath(resource), expires: time.Unix(min(seconds, forever.Unix()), 0).UTC(),
		signed: fields["sr"] + "\n" + fields["se"], signature: signature,
	}, nil
}

func malformed(cause string) error {
	return errors.New("the token is malformed, as " + cause + ": its form is SharedAccessSignature sr=…&sig=…&se=…&skn=…")
}

// resourcePath drops the scheme, which may be absent, and the host, since a gateway goes by many names. Admin clients
// sign a request's whole URL, escaped and with its query; messaging clients put an entity's name after the host as it is.
func resourcePath(resource string) string {
	if u, err := url.Parse(resource); err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https") {
		return strings.Trim(u.Path, "/")
	}
	if _, rest, ok := strings.Cut(resource, "://"); ok {
		resource = rest
	}
	_, path, _ := strings.Cut(resource, "/")
	return strings.Trim(path, "/")
}
