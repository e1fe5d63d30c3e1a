package command

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/servicebus"
)

const (
	urlVariable    = "RELBUS_URL"
	defaultTimeout = 30 * time.Second
	maxCAFile      = 4 << 20
	// pipedAnswerWait keeps a script with an open, silent stdin from hanging.
	pipedAnswerWait = 2 * time.Second
)

// Env is the environment of one run: its streams, its variables and its broker.
// Results go to Stdout; notes, questions, progress and errors go to Stderr.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr *terminal.Output
	Getenv         func(string) string
	// JSON is the command's --json flag.
	JSON bool
	// ClientOptions are those of the client, if they are set before its first use.
	ClientOptions servicebus.ClientOptions

	url, responseFile, caFile string
	timeout                   time.Duration
	client                    *servicebus.Client
}

// NewEnv makes the environment of a run. The caller must close it.
func NewEnv(stdin io.Reader, stdout, stderr io.Writer, getenv func(string) string) *Env {
	return &Env{
		Stdin: stdin, Stdout: terminal.NewOutput(stdout, getenv), Stderr: terminal.NewOutput(stderr, getenv), Getenv: getenv,
		ClientOptions: servicebus.ClientOptions{ApplicationID: "relbus-cli"},
	}
}

// AddConnectionFlags gives the root command the flags that name the broker and limit each wait.
func (env *Env) AddConnectionFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&env.url, "url", "", "the broker, as amqp[s]://user:password@host/vhost (default $"+urlVariable+")")
	flags.StringVar(&env.responseFile, "relativity-response", "", "take the broker from a RelativityResponse.txt `FILE`")
	flags.StringVar(&env.caFile, "ca-file", "", "trust the certificates in this PEM `FILE`")
	flags.DurationVar(&env.timeout, "timeout", defaultTimeout, "how long to wait for each answer of the broker")
	root.MarkFlagsMutuallyExclusive("url", "relativity-response")
}

// AddJSONFlag gives a command --json, which sets JSON.
func (env *Env) AddJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&env.JSON, "json", false, "print JSON")
}

// DefaultTo names the broker, unless the user has named one.
func (env *Env) DefaultTo(url string) {
	if env.url == "" && env.responseFile == "" && env.Getenv(urlVariable) == "" {
		env.url = url
	}
}

// Conn returns the way to the broker. Call it only once the flags are parsed, since it copies --timeout.
func (env *Env) Conn() ops.Conn { return ops.Conn{Client: env.Client, Timeout: env.timeout} }

// Client returns the run's one client, which dials at first use.
func (env *Env) Client() (*servicebus.Client, error) {
	if env.client != nil {
		return env.client, nil
	}
	connectionString, err := env.connectionString()
	if err != nil {
		return nil, err
	}
	e, err := endpoint.Parse(connectionString)
	if err != nil {
		return nil, ops.Invalidf("%w", err)
	}
	options := new(env.ClientOptions)
	if env.caFile != "" {
		if e.TLS == nil {
			return nil, ops.Invalidf("--ca-file needs a connection with TLS: use amqps://, or TLSENABLED=1 in a response file")
		}
		if options.TLSConfig, err = loadCAFile(env.caFile); err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
	}
	env.client, err = servicebus.NewClientFromConnectionString(connectionString, options)
	return env.client, err
}

func (env *Env) connectionString() (string, error) {
	switch {
	case env.url != "":
		return env.url, nil
	case env.responseFile != "":
		return readResponseFile(env.responseFile)
	case env.Getenv(urlVariable) != "":
		return env.Getenv(urlVariable), nil
	}
	return "", ops.Invalidf("no broker is named: pass --url amqp://user:password@host/vhost or --relativity-response FILE, or set %s", urlVariable)
}

// Close closes the client, if there is one, even after ctx has ended.
func (env *Env) Close(ctx context.Context) error {
	if env.client == nil {
		return nil
	}
	ctx, cancel := env.Conn().LastStep(ctx)
	defer cancel()
	return env.client.Close(ctx)
}

// CompleteEntity completes a command's first argument in the shell.
func (env *Env) CompleteEntity(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	var paths []cobra.Completion
	for _, ref := range env.Conn().KnownRefs(cmd.Context()) {
		if path := view.Path(ref); strings.HasPrefix(path, prefix) && terminal.Clean(path) == terminal.Safe(path) {
			paths = append(paths, path)
		}
	}
	return paths, cobra.ShellCompDirectiveNoFileComp
}

// Printf prints a result, with its arguments cleaned.
func (env *Env) Printf(format string, args ...any) { env.Stdout.Printf(format, args...) }

// Notef is [Env.Printf] for what is not a result.
func (env *Env) Notef(format string, args ...any) { env.Stderr.Printf(format, args...) }

// Warn prints a warning, unless it is "".
func (env *Env) Warn(warning string) {
	if warning != "" {
		env.Notef("%s %s\n", env.Stderr.Paint(terminal.Yellow, "warning:"), warning)
	}
}

// PrintMessage prints a message as a line of JSON, or as a block for people.
func (env *Env) PrintMessage(m *view.Message) error {
	if env.JSON {
		return env.Stdout.PrintJSONLine(m)
	}
	return terminal.PrintMessage(env.Stdout, m)
}

// Confirm reports whether to go ahead. A dry run gives false and no error; anything but a yes is an error.
func (env *Env) Confirm(ctx context.Context, c Consent, question string) (bool, error) {
	if c.DryRun {
		env.Notef("Dry run: nothing was changed.\n")
		return false, nil
	}
	if c.Yes {
		return true, nil
	}
	env.Notef("%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() { // A read of stdin cannot be cancelled; it ends with the process.
		line, _ := bufio.NewReader(io.LimitReader(env.Stdin, 256)).ReadString('\n')
		answers <- line
	}()
	interactive := terminal.IsTerminal(env.Stdin)
	var patience <-chan time.Time
	if !interactive {
		patience = time.After(pipedAnswerWait)
	}
	var answer string
	select {
	case answer = <-answers:
	case <-patience:
	case <-ctx.Done():
	}
	if !interactive || !strings.HasSuffix(answer, "\n") {
		env.Notef("\n")
	}
	switch answer = strings.ToLower(strings.TrimSpace(answer)); {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case answer == "y", answer == "yes":
		return true, nil
	case answer == "" && !interactive:
		return false, errors.New("nothing was changed, as there is no terminal to ask: pass --yes to go ahead, or --dry-run to look")
	}
	return false, errors.New("nothing was changed")
}

// OpenInput opens a file, or stdin for "-". A regular file can be rewound; a read of anything else ends with ctx.
func (env *Env) OpenInput(ctx context.Context, path string) (_ io.Reader, release func(), _ error) {
	r, closeFile := env.Stdin, func() {}
	if path != "-" {
		file, err := os.Open(path) //nolint:gosec // Reading the file that the user names is the job.
		if err != nil {
			return nil, nil, err
		}
		r, closeFile = file, func() { _ = file.Close() }
	}
	if terminal.IsRegularFile(r) {
		return r, closeFile, nil
	}
	if terminal.IsTerminal(r) {
		env.Notef("Reading from the terminal: end with Ctrl-D.\n")
	}
	out, in := io.Pipe()
	go func() { // A read of stdin cannot be cancelled; it ends with the process.
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	stop := context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })
	return out, func() { stop(); _ = out.Close(); closeFile() }, nil
}

// loadCAFile makes a TLS configuration that trusts only the certificates in a PEM file.
func loadCAFile(caFile string) (*tls.Config, error) {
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
