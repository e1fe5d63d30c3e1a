package servecmd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/port"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

// devKeyName is that of the key with which every namespace in Azure starts.
const devKeyName = "RootManageSharedAccessKey"

// accessFlags say where clients connect, and who may.
type accessFlags struct {
	dev, allowPlaintext            bool
	addresses                      []string
	keyFile, certFile, certKeyFile string
}

// access is the ports, keys and certificate that the flags ask for.
type access struct {
	listeners []port.Listener
	keys      *auth.Keyring
	tls       *tls.Config
	view      view.Gateway
	tempDir   string
}

// open refuses what would be unsafe before it takes any port.
func (f accessFlags) open(ctx context.Context) (_ *access, err error) {
	if f.keyFile == "" && !f.dev {
		return nil, ops.Invalidf("there are no keys: make some with 'relbus key create NAME --rights manage --keys FILE' and pass --keys FILE, or pass --dev")
	}
	addresses, err := f.resolve()
	if err != nil {
		return nil, err
	}
	a := &access{}
	defer func() {
		if err != nil {
			a.close()
		}
	}()
	for _, address := range addresses {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("%w: choose another port with --listen", err)
		} else if err != nil {
			return nil, err
		}
		*address = *l.Addr().(*net.TCPAddr)
		a.listeners = append(a.listeners, port.Listener{Listener: l, AllowsPlaintext: f.allowsPlaintext(address)})
		a.view.Listen = append(a.view.Listen, address.String())
	}
	if err := a.loadKeys(f.keyFile, addresses[0]); err != nil {
		return nil, err
	}
	if f.certFile != "" {
		return a, a.loadCertificate(f.certFile, f.certKeyFile)
	} else if f.dev {
		return a, a.makeCertificate(addresses)
	}
	return a, nil
}

func (f accessFlags) resolve() (addresses []*net.TCPAddr, _ error) {
	for _, text := range f.addresses {
		address, err := net.ResolveTCPAddr("tcp", text)
		switch {
		case err != nil || text == "":
			return nil, ops.Invalidf("--listen %q is no address of this machine: write HOST:PORT, as in 127.0.0.1:5672, or :5671 for every interface", text)
		case f.certFile == "" && !f.allowsPlaintext(address):
			return nil, ops.Invalidf("%s is beyond loopback, so it needs TLS: pass --tls-cert and --tls-key, or --allow-plaintext if a proxy ends TLS", text)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func (f accessFlags) allowsPlaintext(address net.Addr) bool {
	return f.dev || f.allowPlaintext || isLoopback(address)
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// loadKeys makes one, for clients of address, if there is no file.
func (a *access) loadKeys(path string, address *net.TCPAddr) (err error) {
	if path != "" {
		_, a.keys, err = readKeys(path)
		return err
	}
	host := address.String()
	if address.IP.IsUnspecified() || address.IP.Equal(net.IPv4(127, 0, 0, 1)) {
		host = net.JoinHostPort("localhost", strconv.Itoa(address.Port)) // Older SDKs take the emulator by no other name.
	}
	key := auth.NewKey(devKeyName, auth.Manage)
	a.view.ConnectionString = key.ConnectionString(host, true)
	a.keys, err = auth.NewKeyring(key)
	return err
}

func (a *access) loadCertificate(certFile, keyFile string) error {
	certificate, err := command.LoadCertificate(certFile, keyFile, "")
	if err == nil {
		a.present(certificate)
	}
	return err
}

func (a *access) makeCertificate(addresses []*net.TCPAddr) error {
	certificate, authority, err := port.NewCertificate(addresses...)
	if err != nil {
		return err
	}
	a.present(certificate)
	if a.tempDir, err = os.MkdirTemp("", "relbus-dev-"); err != nil {
		return fmt.Errorf("there is no place for the certificate: set TMPDIR, or pass --tls-cert and --tls-key: %w", err)
	}
	a.view.CAFile = filepath.Join(a.tempDir, "ca.pem")
	return os.WriteFile(a.view.CAFile, authority, 0o644)
}

func (a *access) present(certificate tls.Certificate) {
	a.tls = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}}
}

func (a *access) close() {
	for _, l := range a.listeners {
		_ = l.Close() // A gateway that ran has closed it.
	}
	_ = os.RemoveAll(a.tempDir)
}
