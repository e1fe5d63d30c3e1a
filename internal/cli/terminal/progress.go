package terminal

import (
	"strings"
	"time"
)

const (
	barWidth    = 24
	barInterval = 100 * time.Millisecond
)

// Progress is a progress bar. It shows only on a terminal, and only if the work takes a while.
type Progress struct {
	// Label says what is being done, as in "Sending".
	Label string

	out *Output
	due time.Time
	// drawn is the width of what is on the screen.
	drawn int
}

// NewProgress makes a bar on out, and draws nothing yet.
func NewProgress(out *Output, label string) *Progress {
	return &Progress{Label: label, out: out, due: time.Now().Add(barInterval)}
}

// Set shows how much is done. A total of 0 is unknown.
func (p *Progress) Set(done, total int) {
	if !p.out.terminal || time.Now().Before(p.due) {
		return
	}
	p.due = time.Now().Add(barInterval)
	line := Sprintf("%s %d", p.Label, done)
	if total > 0 {
		full := barWidth * min(done, total) / total
		line = Sprintf("%s %s%s %d/%d", p.Label, strings.Repeat("█", full), strings.Repeat("░", barWidth-full), done, total)
	}
	p.out.Printf("\r%-*s", p.drawn, line)
	p.drawn = max(p.drawn, width(line))
}

// Clear removes the bar. Call it before printing anything else.
func (p *Progress) Clear() {
	if p.drawn > 0 {
		p.out.Printf("\r%*s\r", p.drawn+len("^C"), Safe("")) // The terminal echoes an interrupt after the bar.
		p.drawn = 0
	}
}
