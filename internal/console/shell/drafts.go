package shell

import (
	"crypto/rand"
	"net/url"
	"slices"
	"sync"
)

const (
	draftField     = "draft"
	reviseField    = "revise"
	mostDrafts     = 200
	mostDraftBytes = 3 * MaxBody
)

// draft is a posted form that is to be shown again.
type draft struct {
	path    string
	form    url.Values
	failure error

	id   string
	size int
}

// drafts keeps the latest drafts. An id cannot be guessed, so only whoever posted a draft can see it.
type drafts struct {
	mu          sync.Mutex
	oldestFirst []draft
	size        int
}

func (s *drafts) put(d draft) (id string) {
	const overhead = 64 // Of a value in a map, so that many empty fields count too.
	d.id = rand.Text()
	for name, values := range d.form {
		for _, value := range values {
			d.size += len(name) + len(value) + overhead
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.oldestFirst) >= mostDrafts || len(s.oldestFirst) > 0 && s.size+d.size > mostDraftBytes {
		s.size -= s.oldestFirst[0].size
		s.oldestFirst = slices.Delete(s.oldestFirst, 0, 1)
	}
	s.oldestFirst, s.size = append(s.oldestFirst, d), s.size+d.size
	return d.id
}

func (s *drafts) get(id, path string) (draft, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.oldestFirst {
		if d.id == id && d.path == path {
			return d, true
		}
	}
	return draft{}, false
}
