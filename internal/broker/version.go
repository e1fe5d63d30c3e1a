package broker

import (
	"fmt"
	"slices"
)

// Version is a release of RabbitMQ: major, minor and patch.
type Version [3]int

// ParseVersion reads the numbers at the start of text. Those that are not there are 0.
func ParseVersion(text string) (v Version) {
	_, _ = fmt.Sscanf(text, "%d.%d.%d", &v[0], &v[1], &v[2])
	return v
}

// AtLeast reports whether v is other or a later release.
func (v Version) AtLeast(other Version) bool { return slices.Compare(v[:], other[:]) >= 0 }

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }
