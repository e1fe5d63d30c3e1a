package move

import (
	"slices"
	"sync"

	"github.com/relbus/relbus/internal/view"
)

// maxObstacles bounds the reasons of one entity. The last stands for all further ones.
const maxObstacles = 20

// report collects what becomes of one source entity. It is safe for concurrent use.
type report struct {
	mu     sync.Mutex
	entity view.MovedEntity
}

func (r *report) add(state State, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*state.In(&r.entity.Moved) += n
}

func (r *report) addSessionState() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entity.SessionStates++
}

func (r *report) obstruct(n int, of, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	find := func() int {
		return slices.IndexFunc(r.entity.Obstacles, func(o view.Obstacle) bool { return o.Of == of && o.Reason == reason })
	}
	if find() < 0 && len(r.entity.Obstacles) >= maxObstacles {
		reason = "other reasons"
	}
	if i := find(); i >= 0 {
		r.entity.Obstacles[i].Count += n
	} else if n > 0 {
		r.entity.Obstacles = append(r.entity.Obstacles, view.Obstacle{Count: n, Of: of, Reason: reason})
	}
}

// beginPass forgets the obstacles, since the pass meets those that remain again.
func (r *report) beginPass() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entity.Obstacles = nil
}

func (r *report) view() view.MovedEntity {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entity
	e.Obstacles = view.OrEmpty(slices.Clone(e.Obstacles))
	return e
}
