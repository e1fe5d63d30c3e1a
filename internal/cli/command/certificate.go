package command

import (
	"crypto/tls"
	"fmt"

	"github.com/relbus/relbus/internal/format/textfile"
)

const maxPEMFile = 1 << 20

// LoadCertificate reads the files of the flags --tls-cert and --tls-key, whose names start with prefix.
func LoadCertificate(certFile, keyFile, prefix string) (tls.Certificate, error) {
	chain, err := textfile.Read(certFile, maxPEMFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("--%stls-cert: %w", prefix, err)
	}
	key, err := textfile.Read(keyFile, maxPEMFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("--%stls-key: %w", prefix, err)
	}
	certificate, err := tls.X509KeyPair([]byte(chain), []byte(key))
	if err != nil {
		return certificate, fmt.Errorf("--%stls-cert and --%[1]stls-key must be a certificate and its unencrypted key, in PEM: %w", prefix, err)
	}
	return certificate, nil
}
