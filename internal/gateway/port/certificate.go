package port

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"
)

// NewCertificate makes a certificate for development, for this machine and for each of addresses, with an authority of
// its own in PEM. The authority's key is thrown away, so trusting it lets nobody else in.
func NewCertificate(addresses ...*net.TCPAddr) (_ tls.Certificate, authorityPEM []byte, _ error) {
	authorityKey, authorityErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(authorityErr, err); err != nil {
		return tls.Certificate{}, nil, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "relbus development authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		SubjectKeyId: []byte(rand.Text()), // The leaf must name it, or Python 3.13 refuses the chain.
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "localhost"}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	for _, address := range addresses {
		// For AMQP on a port that is named, Go's SDK checks the certificate against "host:port".
		leaf.DNSNames = append(leaf.DNSNames, net.JoinHostPort("localhost", strconv.Itoa(address.Port)))
		if address.IP != nil && !address.IP.IsUnspecified() && !slices.ContainsFunc(leaf.IPAddresses, address.IP.Equal) {
			leaf.IPAddresses = append(leaf.IPAddresses, address.IP)
		}
	}
	authorityDER, authorityErr := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), authorityKey)
	return tls.Certificate{Certificate: [][]byte{leafDER}, PrivateKey: key},
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authorityDER}), errors.Join(authorityErr, err)
}
