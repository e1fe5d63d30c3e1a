package atom

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const (
	maxBody  = 256 << 10
	maxDepth = 32

	instanceSchema = "http://www.w3.org/2001/XMLSchema-instance"
	// apiVersion goes into links, where the SDKs need one. A request may have any.
	apiVersion = "2021-05"
)

type feed struct {
	XMLName xml.Name  `xml:"http://www.w3.org/2005/Atom feed"`
	Title   title     `xml:"title"`
	ID      string    `xml:"id"`
	Updated timestamp `xml:"updated"`
	Links   []link    `xml:"link"`
	Entries []entry
}

type entry struct {
	XMLName xml.Name  `xml:"http://www.w3.org/2005/Atom entry"`
	ID      string    `xml:"id"` // JavaScript takes the names from here, and the others from the title.
	Title   title     `xml:"title"`
	Updated timestamp `xml:"updated"`
	Link    link      `xml:"link"`
	Content content   `xml:"content"`
}

type title struct {
	Type string `xml:"type,attr"`
	Text string `xml:",chardata"`
}

type link struct {
	Rel  string `xml:"rel,attr"`
	Href string `xml:"href,attr"`
}

// content has one of its descriptions.
type content struct {
	Type         string           `xml:"type,attr"`
	Queue        *description     `xml:"http://schemas.microsoft.com/netservices/2010/10/servicebus/connect QueueDescription"`
	Topic        *description     `xml:"http://schemas.microsoft.com/netservices/2010/10/servicebus/connect TopicDescription"`
	Subscription *description     `xml:"http://schemas.microsoft.com/netservices/2010/10/servicebus/connect SubscriptionDescription"`
	Rule         *ruleDescription `xml:"http://schemas.microsoft.com/netservices/2010/10/servicebus/connect RuleDescription"`
	Namespace    *namespaceInfo   `xml:"http://schemas.microsoft.com/netservices/2010/10/servicebus/connect NamespaceInfo"`
}

type namespaceInfo struct {
	CreatedTime   timestamp
	MessagingSKU  string
	ModifiedTime  timestamp
	Name          string
	NamespaceType string
}

// timestamp is written to the millisecond, as some SDKs read no more than seven digits. It is never read.
type timestamp time.Time

func (t timestamp) MarshalText() ([]byte, error) {
	return time.Time(t).UTC().Truncate(time.Millisecond).MarshalText()
}

func (*timestamp) UnmarshalText([]byte) error { return nil }

func address(host, path, query string) string {
	return (&url.URL{Scheme: "https", Host: host, Path: "/" + path, RawQuery: query + "api-version=" + apiVersion}).String()
}

func newEntry(host, path, name string, c content) entry {
	c.Type = "application/xml"
	self := address(host, path, "")
	return entry{ID: self, Title: title{"text", name}, Updated: timestamp(time.Now()), Link: link{"self", self}, Content: c}
}

func newFeed(r request, name string, entries []entry, more bool) feed {
	at := func(skip int) string {
		return address(r.host, r.path, fmt.Sprintf("%%24skip=%d&%%24top=%d&", skip, r.page.top))
	}
	f := feed{Title: title{"text", name}, ID: at(r.page.skip), Updated: timestamp(time.Now()), Entries: entries}
	f.Links = []link{{"self", f.ID}}
	if more {
		f.Links = append(f.Links, link{"next", at(r.page.skip + r.page.top)})
	}
	return f
}

// readEntry reads a request's body. It passes over the elements that it does not know, as Azure does.
func readEntry(body io.Reader) (content, error) {
	text, err := io.ReadAll(io.LimitReader(body, maxBody+1))
	if len(text) > maxBody {
		return content{}, refuse(http.StatusRequestEntityTooLarge, "the body has over %d KiB, which is the limit", maxBody>>10)
	}
	var e entry
	if err == nil {
		err = xml.NewTokenDecoder(&tokenFilter{source: xml.NewDecoder(bytes.NewReader(text))}).Decode(&e)
	}
	if err != nil {
		return content{}, refuse(http.StatusBadRequest, "the body cannot be read as an Atom entry: %.300s", err)
	}
	return e.Content, nil
}

// tokenFilter holds a document to the limits, and drops the elements that are marked nil, which would read as zero or "".
type tokenFilter struct {
	source   *xml.Decoder
	depth    int
	nilDepth int // Of the nil element that is being dropped, or 0.
}

func (f *tokenFilter) Token() (xml.Token, error) {
	for {
		token, err := f.source.RawToken()
		if err != nil {
			return nil, err
		}
		drop := f.nilDepth > 0
		switch t := token.(type) {
		case xml.Directive:
			return nil, errors.New("it has a DOCTYPE, which is not allowed")
		case xml.StartElement:
			if f.depth++; f.depth > maxDepth {
				return nil, fmt.Errorf("it nests deeper than %d, which is the limit", maxDepth)
			}
			if !drop && slices.ContainsFunc(t.Attr, func(a xml.Attr) bool { return a.Name.Local == "nil" && a.Value == "true" }) {
				f.nilDepth, drop = f.depth, true
			}
		case xml.EndElement:
			if f.depth--; f.depth < f.nilDepth {
				f.nilDepth = 0
			}
		}
		if !drop {
			return token, nil
		}
	}
}
