package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// expiryNotice is how long before its end a certificate is warned of.
const expiryNotice = 14 * 24 * time.Hour

func checkCertificate(x *examination, address string, state tls.ConnectionState) {
	end := state.PeerCertificates[0].NotAfter
	detail := fmt.Sprintf("%s speaks %s, with a certificate that is valid until %s", address, tls.VersionName(state.Version), end.Format(time.DateOnly))
	if time.Until(end) < expiryNotice {
		x.add(stepTLS, Warning, detail, "Renew the broker's certificate.")
	} else {
		x.add(stepTLS, OK, detail, "")
	}
}

func tlsAdvice(err error) string {
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "Pass --ca-file with the certificate of the broker's CA, or its own if that is self-signed."
	case errors.As(err, new(x509.HostnameError)):
		return "The certificate must list this host as a subject alternative name (SAN). Reissue it, or put a name that it lists in the URL as server_name_indication."
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "Check the certificate's dates and uses, and this machine's clock."
	default:
		return "Check that this is the TLS port, usually 5671, or else use amqp://. The broker may also want a client certificate: certfile and keyfile in the URL."
	}
}
