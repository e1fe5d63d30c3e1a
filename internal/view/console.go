package view

// Console is a console that is ready for a browser.
type Console struct {
	// URL is the link to open. It holds the token, if there is one.
	URL      string `json:"url"`
	Listen   string `json:"listen"`
	Broker   string `json:"broker"`
	ReadOnly bool   `json:"readOnly"`
}
