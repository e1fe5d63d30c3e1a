package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/servicebus"
)

// defaultRetries is azcore's default for Retry.MaxRetries.
const defaultRetries = 3

// Client manages the entities of one virtual host. It is safe for concurrent
// use. Each call makes its own connections, so there is nothing to close.
type Client struct {
	borrower   //nolint:unused // core.LoanOf reads it.
	config     transport.Config
	namespace  string
	tryTimeout time.Duration
}

type borrower = core.Borrower //nolint:unused // Client embeds it.

// RetryOptions is [servicebus.RetryOptions]. This client's are in [ClientOptions].
type RetryOptions = servicebus.RetryOptions

// ClientOptions configures a [Client].
//
// Retry's MaxRetries, RetryDelay and MaxRetryDelay apply when the connection is
// lost, as in [RetryOptions]. A try that outlasts Retry.TryTimeout is begun
// again. Telemetry.ApplicationID starts the names of the connections. The
// options that shape Azure's HTTP pipeline are refused.
type ClientOptions struct {
	azcore.ClientOptions
}

// NewClientFromConnectionString returns a client, and does no I/O. It takes the
// forms of [servicebus.NewClientFromConnectionString], and ignores an EntityPath.
func NewClientFromConnectionString(connectionString string, options *ClientOptions) (*Client, error) {
	e, err := endpoint.Parse(connectionString)
	if err != nil {
		return nil, buserr.BadArgument(err)
	}
	return newClient(e, cmp.Or(e.Memory, e.VHost), orZero(options))
}

// NewClient returns a client of the broker that stands in for a namespace, as
// [servicebus.NewClient] does. The credential is never used.
func NewClient(fullyQualifiedNamespace string, _ azcore.TokenCredential, options *ClientOptions) (*Client, error) {
	e, err := endpoint.ForNamespace(fullyQualifiedNamespace)
	if err != nil {
		return nil, buserr.BadArgument(err)
	}
	name, _, _ := strings.Cut(fullyQualifiedNamespace, ".")
	return newClient(e, name, orZero(options))
}

func newClient(e endpoint.Endpoint, namespace string, o ClientOptions) (*Client, error) {
	if err := o.check(); err != nil {
		return nil, buserr.BadArgument(err)
	}
	retry := transport.RetryOptions{MaxRetries: o.Retry.MaxRetries, RetryDelay: o.Retry.RetryDelay, MaxRetryDelay: o.Retry.MaxRetryDelay}
	if retry.MaxRetryDelay < 0 { // No cap, with room for the jitter.
		retry.MaxRetryDelay = math.MaxInt64 / 2
	}
	return &Client{
		config:     transport.Config{Endpoint: e, Name: o.Telemetry.ApplicationID, Retry: retry},
		namespace:  namespace,
		tryTimeout: o.Retry.TryTimeout,
	}, nil
}

func (o ClientOptions) check() error {
	var refused []string
	for _, option := range []struct {
		name  string
		isSet bool
	}{
		{"APIVersion", o.APIVersion != ""},
		{"Cloud", !reflect.ValueOf(o.Cloud).IsZero()},
		{"Logging", !reflect.ValueOf(o.Logging).IsZero()},
		{"Retry.StatusCodes", len(o.Retry.StatusCodes) > 0},
		{"Retry.ShouldRetry", o.Retry.ShouldRetry != nil},
		{"TracingProvider", !reflect.ValueOf(o.TracingProvider).IsZero()},
		{"Transport", o.Transport != nil},
		{"PerCallPolicies", len(o.PerCallPolicies) > 0},
		{"PerRetryPolicies", len(o.PerRetryPolicies) > 0},
	} {
		if option.isSet {
			refused = append(refused, option.name)
		}
	}
	if len(refused) > 0 {
		return fmt.Errorf("this client has no Azure HTTP pipeline to configure: leave %s unset", strings.Join(refused, ", "))
	}
	return nil
}

// withBus runs an operation on a bus that lasts just so long, and again if it outlasts the try timeout.
func withBus[T any](ctx context.Context, c *Client, operation func(context.Context, *core.Bus) (T, error)) (T, error) {
	if bus := core.LoanOf(c).Bus; bus != nil {
		return operation(ctx, bus)
	}
	try := func(ctx context.Context) (T, error) {
		if c.tryTimeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, c.tryTimeout)
			defer cancel()
		}
		bus := core.New(c.config)
		defer bus.Close(ctx) //nolint:errcheck // It holds no message, and ends by itself if ctx cuts the wait short.
		return operation(ctx, bus)
	}
	for retries := cmp.Or(c.config.Retry.MaxRetries, defaultRetries); ; retries-- {
		result, err := try(ctx)
		if c.tryTimeout <= 0 || retries <= 0 || ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return result, err
		}
	}
}

// NamespaceProperties describes the virtual host.
type NamespaceProperties struct {
	// CreatedTime and ModifiedTime are zero: RabbitMQ does not record them.
	CreatedTime  time.Time
	ModifiedTime time.Time
	// SKU is "RabbitMQ", offline too.
	SKU string
	// MessagingUnits is nil.
	MessagingUnits *int64
	// Name is that of the namespace given to [NewClient], or else of the virtual host or offline bus.
	Name string
}

// GetNamespacePropertiesOptions has no options yet.
type GetNamespacePropertiesOptions struct{}

// GetNamespacePropertiesResponse is the result of [Client.GetNamespaceProperties].
type GetNamespacePropertiesResponse struct {
	NamespaceProperties
}

// GetNamespaceProperties logs in to the virtual host, so it serves as a health check.
func (c *Client) GetNamespaceProperties(ctx context.Context, _ *GetNamespacePropertiesOptions) (GetNamespacePropertiesResponse, error) {
	return call(ctx, c, request{}, func(ctx context.Context, bus *core.Bus) (GetNamespacePropertiesResponse, error) {
		return GetNamespacePropertiesResponse{NamespaceProperties{SKU: "RabbitMQ", Name: c.namespace}}, bus.Ping(ctx)
	})
}

// orZero reads nil as the zero value.
func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// orNil is the inverse of orZero.
func orNil[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
