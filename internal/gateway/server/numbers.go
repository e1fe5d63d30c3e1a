package server

// numbers hands out channels or handles. None is higher than the most that were ever in use, and so than the peer allows.
type numbers struct {
	next uint32
	free []uint32
}

func (n *numbers) take() uint32 {
	if last := len(n.free) - 1; last >= 0 {
		number := n.free[last]
		n.free = n.free[:last]
		return number
	}
	n.next++
	return n.next - 1
}

func (n *numbers) giveBack(number uint32) { n.free = append(n.free, number) }

func (n *numbers) inUse() int { return int(n.next) - len(n.free) }

// presettled follows the dispositions whose peer waits for no answer, and so takes them as done.
type presettled struct {
	last uint64
	open map[uint64]struct{}
}

// add returns a number above 0, for done.
func (p *presettled) add() uint64 {
	if p.open == nil {
		p.open = map[uint64]struct{}{}
	}
	p.last++
	p.open[p.last] = struct{}{}
	return p.last
}

func (p *presettled) done(number uint64) { delete(p.open, number) }

func (p *presettled) hasOpenUpTo(last uint64) bool {
	for number := range p.open {
		if number <= last {
			return true
		}
	}
	return false
}
