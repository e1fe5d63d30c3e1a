package shell

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"
)

// StaticPath is where stylesheets and scripts are. They are the same for every broker, so they need no login.
const StaticPath = "/static/"

// assets serves embedded files. An address ends with a digest of its file, so a browser may keep it for good.
type assets struct {
	files       map[string][]byte
	urls        map[string]string
	stylesheets []string
}

func newAssets() *assets { return &assets{files: map[string][]byte{}, urls: map[string]string{}} }

func (a *assets) add(files fs.FS, pattern string) {
	paths, err := fs.Glob(files, pattern)
	if err != nil || len(paths) == 0 {
		panic("console: no embedded file matches " + pattern)
	}
	for _, file := range paths {
		data, err := fs.ReadFile(files, file)
		if err != nil {
			panic(err)
		}
		name, digest := path.Base(file), sha256.Sum256(data)
		a.files[name], a.urls[name] = data, StaticPath+name+"?v="+hex.EncodeToString(digest[:6])
		if path.Ext(name) == ".css" {
			a.stylesheets = append(a.stylesheets, a.urls[name])
		}
	}
}

func (a *assets) url(name string) string { return a.urls[name] }

// contentTypes is not left to package mime, which on Windows asks a registry that other programs rewrite.
var contentTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

func (a *assets) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, StaticPath)
	data, ok := a.files[name]
	if !ok {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
}
