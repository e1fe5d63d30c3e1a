package journal

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc64"
	"slices"
)

// The journal's own records are a stored format: see docs/formats.md.
//
// The first release skips them for their version, except in the settings stream. There it takes
// them for the deletion of an entity without a name, which changes nothing.
const (
	ownPrefix        = `{"v":2,"deleted":true,"journal":`
	pagePrefix       = ownPrefix + `"page","entries":"`
	checkpointPrefix = ownPrefix + `"checkpoint","checkpoint":`
	sealPrefix       = ownPrefix + `"seal","id":"`
	textSuffix       = `"}`

	keySize     = 16
	entrySize   = keySize + 8
	pageRefSize = 16 + keySize
)

type kind uint8

const (
	// kindProbe is an empty message, which means nothing.
	kindProbe kind = iota
	// kindData is a record that was appended.
	kindData
	kindPage
	kindCheckpoint
	// kindSeal follows a checkpoint. Each read fetches the stream's last record, so that should be small.
	kindSeal
)

func kindOf(body []byte) kind {
	switch {
	case len(body) == 0:
		return kindProbe
	case !bytes.HasPrefix(body, []byte(ownPrefix)):
		return kindData
	case bytes.HasPrefix(body, []byte(pagePrefix)):
		return kindPage
	case bytes.HasPrefix(body, []byte(checkpointPrefix)):
		return kindCheckpoint
	default:
		return kindSeal
	}
}

// place identifies a record. An offset alone cannot tell a stream from its successor.
type place struct {
	Offset int64  `json:"offset"`
	Digest uint64 `json:"digest,string"`
}

var digestTable = crc64.MakeTable(crc64.ECMA)

func digest(body []byte) uint64 { return crc64.Checksum(body, digestTable) }

// record is a message of the stream.
type record struct {
	place
	kind kind
	// body is nil for a page, which is read again if it is ever needed.
	body []byte
}

func newRecord(offset int64, body []byte) record {
	r := record{place{offset, digest(body)}, kindOf(body), body}
	if r.kind == kindPage {
		r.body = nil
	}
	return r
}

// checkpoint is the state after the record at Through.
type checkpoint struct {
	Through place `json:"through"`
	// Runs are the table's, oldest first.
	Runs  []run           `json:"runs,omitempty"`
	State json.RawMessage `json:"state,omitempty"`
}

func (c *checkpoint) encode() ([]byte, error) {
	text, err := json.Marshal(c)
	return slices.Concat([]byte(checkpointPrefix), text, []byte("}")), err
}

// decodeCheckpoint returns nil for one that cannot be read. The records say the same.
func decodeCheckpoint(body []byte) *checkpoint {
	var c checkpoint
	if json.Unmarshal(bytes.TrimSuffix(body[len(checkpointPrefix):], []byte("}")), &c) != nil {
		return nil
	}
	return &c
}

// MarshalText gives a key as a checkpoint has it.
func (k Key) MarshalText() ([]byte, error) {
	return hex.AppendEncode(nil, appendWords(nil, k.High, k.Low)), nil
}

// UnmarshalText undoes MarshalText.
func (k *Key) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	if err != nil || len(raw) != keySize {
		return fmt.Errorf("%.40q is no key", text)
	}
	*k = Key{word(raw, 0), word(raw, 1)}
	return nil
}

// pageRef says where a page is, and what its lowest key is.
type pageRef struct {
	place
	first Key
}

// directory lists the pages of a run, in the order of their keys.
type directory []pageRef

func (d directory) MarshalText() ([]byte, error) {
	raw := make([]byte, 0, len(d)*pageRefSize)
	for _, page := range d {
		raw = appendWords(raw, uint64(page.Offset), page.Digest, page.first.High, page.first.Low)
	}
	return base64.StdEncoding.AppendEncode(nil, raw), nil
}

func (d *directory) UnmarshalText(text []byte) error {
	raw, err := base64.StdEncoding.AppendDecode(nil, text)
	for ; len(raw) >= pageRefSize; raw = raw[pageRefSize:] {
		*d = append(*d, pageRef{place{int64(word(raw, 0)), word(raw, 1)}, Key{word(raw, 2), word(raw, 3)}})
	}
	return err
}

func encodePage(entries []entry) []byte {
	raw := make([]byte, 0, len(entries)*entrySize)
	for _, e := range entries {
		raw = appendWords(raw, e.key.High, e.key.Low, uint64(e.value))
	}
	return append(base64.StdEncoding.AppendEncode([]byte(pagePrefix), raw), textSuffix...)
}

// decodePage is given only a body whose digest shows that encodePage wrote it.
func decodePage(body []byte) []entry {
	text := bytes.TrimSuffix(bytes.TrimPrefix(body, []byte(pagePrefix)), []byte(textSuffix))
	raw, _ := base64.StdEncoding.AppendDecode(nil, text)
	entries := make([]entry, 0, len(raw)/entrySize)
	for ; len(raw) >= entrySize; raw = raw[entrySize:] {
		entries = append(entries, entry{Key{word(raw, 0), word(raw, 1)}, int64(word(raw, 2))})
	}
	return entries
}

func newSeal() []byte { return []byte(sealPrefix + rand.Text() + textSuffix) }

func appendWords(raw []byte, words ...uint64) []byte {
	for _, w := range words {
		raw = binary.BigEndian.AppendUint64(raw, w)
	}
	return raw
}

func word(raw []byte, n int) uint64 { return binary.BigEndian.Uint64(raw[8*n:]) }
