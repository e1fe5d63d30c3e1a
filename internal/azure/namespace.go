// Package azure reads a live Service Bus namespace, or a gateway that stands in for one: its entities for an
// export, and its messages for a move. It is the only package that compiles Azure's SDK.
//
// No error and no name from here has a key or a signature in it.
package azure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/ops"
)

const (
	// pageSize is the most that Azure lists at a time.
	pageSize = 100
	// callsAtOnce is for admin calls, which Azure throttles sooner than others.
	callsAtOnce = 8
)

// Options configure a [Namespace].
type Options struct {
	// TLS is nil to trust the system's certificates.
	TLS *tls.Config
	// Timeout limits the wait for each answer.
	Timeout time.Duration
}

// Namespace is the way to one. It is safe for concurrent use.
type Namespace struct {
	address address
	options Options
	http    *http.Transport
	admin   *admin.Client
	client  *azservicebus.Client
}

// IsConnectionString reports whether text is meant as that of a namespace, sound or not.
func IsConnectionString(text string) bool {
	text = strings.ToLower(text)
	return strings.Contains(text, "endpoint=sb:") || strings.Contains(text, "sharedaccesskey=") || strings.Contains(text, "sharedaccesssignature=")
}

// Open checks a connection string, and does no I/O. The caller must close the namespace.
func Open(connectionString string, o Options) (*Namespace, error) {
	connectionString = strings.TrimSpace(connectionString)
	a, err := parseAddress(connectionString)
	if err != nil {
		return nil, ops.Invalidf("the namespace's connection string %w", err)
	}
	// The transport gets a copy, since it adds HTTP/2 to the protocols that are offered.
	n := &Namespace{address: a, options: o, http: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: o.TLS.Clone(), MaxIdleConnsPerHost: callsAtOnce,
	}}
	n.admin, err = admin.NewClientFromConnectionString(connectionString, &admin.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: &http.Client{Transport: n.http}, Retry: policy.RetryOptions{RetryDelay: 200 * time.Millisecond},
	}})
	if err == nil {
		n.client, err = azservicebus.NewClientFromConnectionString(connectionString, &azservicebus.ClientOptions{TLSConfig: o.TLS, ApplicationID: "relbus"})
	}
	if err != nil {
		return nil, ops.Invalidf("the namespace's connection string is wrong: %w", err)
	}
	return n, nil
}

// String gives the namespace's address.
func (n *Namespace) String() string { return "sb://" + n.address.host }

// Close ends the connections, even after ctx has ended.
func (n *Namespace) Close(ctx context.Context) {
	n.http.CloseIdleConnections()
	n.finally(ctx, n.client.Close)
}

// finally closes something. The service ends that with the connection otherwise, so a failure does not matter.
func (n *Namespace) finally(ctx context.Context, closeIt func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), n.options.Timeout)
	defer cancel()
	_ = closeIt(ctx)
}

// ask makes one exchange with the namespace.
func ask[T any](ctx context.Context, n *Namespace, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, n.options.Timeout)
	defer cancel()
	result, err := call(ctx)
	return result, n.explain(err)
}

// list gathers the items of all pages.
func list[Page, Item any](ctx context.Context, n *Namespace, pager *runtime.Pager[Page], itemsOf func(Page) []Item) (items []Item, _ error) {
	for pager.More() {
		page, err := ask(ctx, n, pager.NextPage)
		if err != nil {
			return nil, err
		}
		items = append(items, itemsOf(page)...)
	}
	return items, nil
}

// explain names the namespace and the way out, and gives the error the code by which the command exits.
func (n *Namespace) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok { // Its text is the whole exchange.
		if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
			return buserr.Errorf(buserr.CodeUnauthorizedAccess, "%v refuses the connection string (%d): give it a key of the whole namespace, with the right Manage", n, response.StatusCode)
		}
		return statusError{n.String(), response.StatusCode}
	}
	_, isUntrusted := errors.AsType[x509.UnknownAuthorityError](err)
	_, isNetwork := errors.AsType[net.Error](err)
	switch {
	case isUntrusted:
		return buserr.Errorf(buserr.CodeConnectionLost, "%v has a certificate from an unknown authority: name that authority's PEM file with --from-ca-file", n)
	case hasCode(err, azservicebus.CodeUnauthorizedAccess):
		return buserr.Errorf(buserr.CodeUnauthorizedAccess, "%v refuses the connection string: %w", n, err)
	case isNetwork, hasCode(err, azservicebus.CodeConnectionLost):
		return buserr.Errorf(buserr.CodeConnectionLost, "%v is out of reach: %w", n, err)
	}
	return fmt.Errorf("%v: %w", n, err)
}

// statusError is an admin call's failure.
type statusError struct {
	namespace string
	status    int
}

func (e statusError) Error() string {
	return fmt.Sprintf("%s has answered an admin call with %d %s", e.namespace, e.status, http.StatusText(e.status))
}

func hasCode(err error, code azservicebus.Code) bool {
	coded, ok := errors.AsType[*azservicebus.Error](err)
	return ok && coded.Code == code
}

// address is what a connection string says.
type address struct {
	host, keyName, key, signature string
	// isPlaintext is for AMQP only. The admin client always uses TLS.
	isPlaintext bool
}

// parseAddress gives errors that follow "the connection string", and quote nothing of it.
func parseAddress(connectionString string) (address, error) {
	fields := map[string]string{}
	for part := range strings.SplitSeq(connectionString, ";") {
		name, value, _ := strings.Cut(part, "=")
		fields[strings.ToLower(name)] = value
	}
	a := address{keyName: fields["sharedaccesskeyname"], key: fields["sharedaccesskey"], signature: fields["sharedaccesssignature"]}
	endpoint, err := url.Parse(fields["endpoint"])
	if err != nil || endpoint.Scheme != "sb" || endpoint.Host == "" || endpoint.User != nil {
		return a, errors.New("needs Endpoint=sb://HOST/, as the portal shows it under Shared access policies")
	}
	a.host = endpoint.Host
	if text, ok := fields["usedevelopmentemulator"]; ok {
		if a.isPlaintext, err = strconv.ParseBool(text); err != nil {
			return a, errors.New("has a UseDevelopmentEmulator that is neither true nor false")
		}
	}
	switch {
	case a.signature == "" && (a.keyName == "" || a.key == ""):
		return a, errors.New("needs SharedAccessKeyName and SharedAccessKey, or SharedAccessSignature: quote it, or the shell ends it at a semicolon")
	case fields["entitypath"] != "":
		return a, errors.New("has an EntityPath: use a key of the whole namespace, with the right Manage")
	}
	return a, nil
}
