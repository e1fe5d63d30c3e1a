package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/servicebus"
)

const (
	urlVariable    = "RELBUS_URL"
	defaultTimeout = 30 * time.Second
	maxCAFile      = 4 << 20
)

func (a *app) connectionFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "url", "", "the broker, as amqp[s]://user:password@host/vhost (default $"+urlVariable+")")
	flags.StringVar(&a.responseFile, "relativity-response", "", "take the broker from a RelativityResponse.txt `FILE`")
	flags.StringVar(&a.caFile, "ca-file", "", "trust the certificates in this PEM `FILE`")
	flags.DurationVar(&a.timeout, "timeout", defaultTimeout, "how long to wait for each answer of the broker")
	root.MarkFlagsMutuallyExclusive("url", "relativity-response")
}

// hasConnection reports whether the user has named a broker.
func (a *app) hasConnection() bool {
	return a.url != "" || a.responseFile != "" || a.getenv(urlVariable) != ""
}

func (a *app) connectionString() (string, error) {
	switch {
	case a.url != "":
		return a.url, nil
	case a.responseFile != "":
		return readResponseFile(a.responseFile)
	case a.hasConnection():
		return a.getenv(urlVariable), nil
	}
	return "", usagef("no broker is named: pass --url amqp://user:password@host/vhost or --relativity-response FILE, or set %s", urlVariable)
}

// connect returns the run's one client, which dials at first use. Run closes it.
func (a *app) connect() (*servicebus.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	connectionString, err := a.connectionString()
	if err != nil {
		return nil, err
	}
	e, err := endpoint.Parse(connectionString)
	if err != nil {
		return nil, usagef("%w", err)
	}
	options := &servicebus.ClientOptions{ApplicationID: "relbus-cli"}
	if a.caFile != "" {
		if e.TLS == nil {
			return nil, usagef("--ca-file needs a connection with TLS: use amqps://, or TLSENABLED=1 in a response file")
		}
		if options.TLSConfig, err = trust(a.caFile); err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
	}
	a.client, err = servicebus.NewClientFromConnectionString(connectionString, options)
	return a.client, err
}

// bus is connect for what the public packages do not offer.
func (a *app) bus() (*core.Bus, error) {
	client, err := a.connect()
	if err != nil {
		return nil, err
	}
	return core.BusOf(client), nil
}

func trust(caFile string) (*tls.Config, error) {
	pem, err := textfile.Read(caFile, maxCAFile)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(pem)) {
		return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: pool}, nil
}

// step limits one exchange with the broker to --timeout.
func (a *app) step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, a.timeout)
}

// lastStep is step for tidying up, which goes on after an interrupt.
func (a *app) lastStep(ctx context.Context) (context.Context, context.CancelFunc) {
	return a.step(context.WithoutCancel(ctx))
}

func (a *app) disconnect(ctx context.Context) error {
	if a.client == nil {
		return nil
	}
	ctx, cancel := a.lastStep(ctx)
	defer cancel()
	return a.client.Close(ctx)
}
