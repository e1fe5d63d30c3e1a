package syncx

import "time"

// Alarm calls Ring at the earliest of the times that it was set for. Its owner guards it.
type Alarm struct {
	Ring      func()
	timer     *time.Timer
	at        time.Time
	isStopped bool
}

// Set has Ring called no later than at. The zero time asks for nothing.
func (a *Alarm) Set(at time.Time) {
	if a.isStopped || at.IsZero() || !a.at.IsZero() && !at.Before(a.at) {
		return
	}
	a.at = at
	if a.timer == nil {
		a.timer = time.AfterFunc(time.Until(at), a.Ring)
	} else {
		a.timer.Reset(time.Until(at))
	}
}

// Rang forgets the times that the alarm was set for, so whoever answers it must set it again.
func (a *Alarm) Rang() { a.at = time.Time{} }

// Stop silences the alarm for good.
func (a *Alarm) Stop() {
	if a.isStopped = true; a.timer != nil {
		a.timer.Stop()
	}
}
