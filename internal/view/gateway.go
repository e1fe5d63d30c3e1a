package view

// Gateway is one that is ready for clients.
type Gateway struct {
	// ConnectionString is set if the gateway has made its own key. A key from a file is never shown.
	ConnectionString string `json:"connectionString,omitempty"`
	// CAFile is set if the gateway has made its own certificate. It holds the authority to trust, in PEM.
	CAFile string `json:"caFile,omitempty"`
	// Listen has the addresses, with the ports that were chosen for port 0.
	Listen []string `json:"listen"`
	// Metrics is the URL for Prometheus, if metrics are served.
	Metrics string `json:"metrics,omitempty"`
	// Console is the link to open, if the console is served. It holds the token, if there is one.
	Console string `json:"console,omitempty"`
	// Broker has no password.
	Broker string `json:"broker"`
}

// Key is a key of the gateway, with its primary secret in the connection string.
type Key struct {
	Name             string   `json:"name"`
	Rights           []string `json:"rights"`
	Entities         []string `json:"entities"`
	ConnectionString string   `json:"connectionString"`
}
