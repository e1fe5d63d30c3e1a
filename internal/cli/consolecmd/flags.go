package consolecmd

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/console"
	"github.com/relbus/relbus/internal/console/access"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

const (
	defaultAddress = "127.0.0.1:8672"
	defaultBacklog = 100
)

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

// Flags say where a console listens, and who may use it.
type Flags struct {
	// prefix starts the name of each flag, and names has them all.
	prefix string
	names  []string

	address, usersFile, certFile, keyFile string
	hosts                                 []string
	readOnly, behindProxy                 bool
	backlog                               int
}

// AddFlags gives cmd the flags, with prefix before each name.
func (f *Flags) AddFlags(cmd *cobra.Command, prefix string) {
	f.prefix = prefix
	name := func(short string) string {
		f.names = append(f.names, prefix+short)
		return prefix + short
	}
	flags := cmd.Flags()
	flags.StringVar(&f.address, name("listen"), defaultAddress, "the console's `ADDRESS`, as HOST:PORT; port 0 picks a free one")
	flags.BoolVar(&f.readOnly, name("read-only"), false, "refuse every change through the console")
	flags.StringVar(&f.usersFile, name("users"), "", "let the users in this `FILE` log in; 'relbus console user' prints its lines")
	flags.StringVar(&f.certFile, name("tls-cert"), "", "the console's certificate with its chain, in a PEM `FILE`")
	flags.StringVar(&f.keyFile, name("tls-key"), "", "that certificate's private key, in a PEM `FILE`")
	flags.BoolVar(&f.behindProxy, name("behind-proxy"), false, "a proxy does the login and TLS, and nothing else can reach the console's address")
	flags.StringArrayVar(&f.hosts, name("host"), nil, "a `NAME` by which browsers reach the console, beside those of loopback and the certificate; may be repeated")
	flags.IntVar(&f.backlog, name("backlog"), defaultBacklog, "the `NUMBER` of waiting messages that the console calls a backlog")
	cmd.MarkFlagsRequiredTogether(prefix+"tls-cert", prefix+"tls-key")
}

// Changed reports whether any of the flags was given.
func (f *Flags) Changed(cmd *cobra.Command) bool {
	return slices.ContainsFunc(f.names, cmd.Flags().Changed)
}

// Running is a console that is being served. Its URL may hold the token, so it belongs on stdout and not in a log.
type Running struct {
	view.Console
	*console.Server
}

// Start serves the console in the background, whether or not the broker is up. It refuses what would be unsafe
// before it takes the port. The caller must close the result before the client.
func (f *Flags) Start(ctx context.Context, conn ops.Conn, log *slog.Logger) (*Running, error) {
	address, err := f.check()
	if err != nil {
		return nil, err
	}
	broker, err := conn.Endpoint() // This also makes the client, which requests then share.
	if err != nil {
		return nil, err
	}
	c := console.Config{
		Site:    shell.Config{Conn: conn, Broker: broker.String(), ReadOnly: f.readOnly, CanSignOut: f.usersFile != "", Log: log},
		Access:  access.Config{Hosts: f.hosts, TrustsProxy: f.behindProxy, Secure: f.behindProxy || f.certFile != ""},
		Backlog: f.backlog,
	}
	if err := errors.Join(f.loadUsers(&c), f.loadCertificate(&c)); err != nil {
		return nil, err
	}
	if f.usersFile == "" && !f.behindProxy {
		c.Access.Token = rand.Text()
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w: choose another port with --%slisten", err, f.prefix)
	} else if err != nil {
		return nil, err
	}
	address = l.Addr().(*net.TCPAddr)
	c.Access.Port = address.Port
	if f.behindProxy && f.usersFile == "" {
		log.Warn("the console asks for no login: whoever reaches its address past the proxy can use it", "listen", address.String())
	}
	shown := view.Console{URL: f.link(address, c.Access), Listen: address.String(), Broker: c.Site.Broker, ReadOnly: f.readOnly}
	return &Running{shown, console.Start(c, l)}, nil
}

func (f *Flags) check() (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", f.address)
	switch {
	case err != nil || f.address == "":
		return nil, ops.Invalidf("--%slisten %q is no address of this machine: write HOST:PORT, as in %s", f.prefix, f.address, defaultAddress)
	case f.backlog < 1:
		return nil, ops.Invalidf("--%sbacklog must be at least 1", f.prefix)
	case f.behindProxy && len(f.hosts) == 0:
		return nil, ops.Invalidf("--%sbehind-proxy needs --%[1]shost, with the name by which browsers reach the proxy", f.prefix)
	case !address.IP.IsLoopback() && !f.behindProxy && (f.usersFile == "" || f.certFile == ""):
		return nil, ops.Invalidf("%s is beyond loopback, so the console needs a login and TLS: "+
			"pass --%susers, --%[2]stls-cert and --%[2]stls-key, or --%[2]sbehind-proxy if a proxy does both", f.address, f.prefix)
	}
	for _, host := range f.hosts {
		if _, err := netip.ParseAddr(host); err != nil && !hostName.MatchString(host) {
			return nil, ops.Invalidf("--%shost %q is no host name: write it as in bus.example.com, with no scheme, port or path", f.prefix, host)
		}
	}
	return address, nil
}

func (f *Flags) loadUsers(c *console.Config) error {
	if f.usersFile == "" {
		return nil
	}
	text, err := textfile.Read(f.usersFile, access.MaxUsersFile)
	if err != nil {
		return fmt.Errorf("--%susers: %w", f.prefix, err)
	}
	if c.Access.Users, err = access.ParseUsers(text); err != nil {
		return fmt.Errorf("%s: %w", f.usersFile, err)
	}
	return nil
}

func (f *Flags) loadCertificate(c *console.Config) error {
	if f.certFile == "" {
		return nil
	}
	certificate, err := command.LoadCertificate(f.certFile, f.keyFile, f.prefix)
	if err != nil {
		return err
	}
	c.TLS, c.Access.Certificate = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}}, certificate.Leaf
	return nil
}

// link is the address to open, under a name that the console answers to.
func (f *Flags) link(address *net.TCPAddr, a access.Config) string {
	if f.behindProxy {
		return "https://" + strings.TrimSuffix(net.JoinHostPort(f.hosts[0], ""), ":") + "/"
	}
	link := url.URL{Scheme: "http", Path: "/"}
	names := slices.Clone(f.hosts)
	if a.Certificate != nil {
		link.Scheme = "https"
		names = append(names, slices.DeleteFunc(slices.Clone(a.Certificate.DNSNames), func(name string) bool { return !hostName.MatchString(name) })...)
	}
	if !address.IP.IsUnspecified() {
		names = append(names, address.IP.String())
	}
	link.Host = net.JoinHostPort(append(names, "localhost")[0], strconv.Itoa(address.Port))
	if a.Token != "" {
		link.RawQuery = url.Values{access.TokenField: {a.Token}}.Encode()
	}
	return link.String()
}
