package suggest

import "testing"

func TestClosest(t *testing.T) {
	candidates := []string{"order", "Orders", "invoices", "invoiced", "é", "größe"}
	for name, want := range map[string]string{
		"orders":  "Orders", // Case comes before the edit that gives "order".
		"order":   "Orders",
		"odrer":   "order",
		"invoice": "invoices",
		"nvoicd":  "invoiced",
		"grüße":   "größe",
		"É":       "é",
		"e":       "",
		"other":   "",
		"payment": "",
		"":        "",
	} {
		if got, ok := Closest(name, candidates); got != want || ok != (want != "") {
			t.Errorf("Closest(%q) = %q, %t; want %q", name, got, ok, want)
		}
	}
}
