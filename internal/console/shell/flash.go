package shell

import (
	"encoding/base64"
	"net/http"
	"strings"
)

const (
	flashCookie = "relbus_flash"
	// mostFlashBytes keeps the cookie under the 4 KiB that browsers take.
	mostFlashBytes = 2000
	// LiveHeader marks the requests that console.js makes by itself.
	LiveHeader = "Relbus-Live"
)

// setFlash leaves a sentence for the next page to show, once.
func setFlash(w http.ResponseWriter, text string) {
	if len(text) > mostFlashBytes {
		text = strings.ToValidUTF8(text[:mostFlashBytes], "") + "…"
	}
	writeFlash(w, base64.RawURLEncoding.EncodeToString([]byte(text)), 60)
}

func takeFlash(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(flashCookie)
	if err != nil || r.Header.Get(LiveHeader) != "" {
		return ""
	}
	writeFlash(w, "", -1)
	text, _ := base64.RawURLEncoding.DecodeString(cookie.Value) // What cannot be read is not shown.
	return string(text)
}

func writeFlash(w http.ResponseWriter, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{Name: flashCookie, Value: value, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode})
}
