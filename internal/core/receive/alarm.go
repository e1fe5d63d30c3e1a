package receive

import "time"

// alarm calls ring at the earliest of the times that it was set for. Its owner guards it.
type alarm struct {
	ring      func()
	timer     *time.Timer
	at        time.Time
	isStopped bool
}

// set has ring called no later than at. The zero time asks for nothing.
func (a *alarm) set(at time.Time) {
	if a.isStopped || at.IsZero() || a.isSet() && !at.Before(a.at) {
		return
	}
	a.at = at
	if a.timer == nil {
		a.timer = time.AfterFunc(time.Until(at), a.ring)
	} else {
		a.timer.Reset(time.Until(at))
	}
}

func (a *alarm) isSet() bool { return !a.at.IsZero() }

// rang forgets the times that the alarm was set for, so whoever answers it must set it again.
func (a *alarm) rang() { a.at = time.Time{} }

func (a *alarm) stop() {
	if a.isStopped = true; a.timer != nil {
		a.timer.Stop()
	}
}
