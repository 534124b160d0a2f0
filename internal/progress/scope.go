package progress

import (
	"context"
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// maxMet bounds the contexts that are remembered as having been used once.
const maxMet = 1 << 10

// scope holds the pending requests that one context.Context cancels. A context is often made for
// one call, and canceling it starts a goroutine for a scope, so its first scope ends when empty.
// The second lasts as long as the context, so that posting under it allocates nothing.
type scope struct {
	watches []*watch
	done    <-chan struct{}
	stop    func() bool
	lasting bool
}

// scopes are known by their contexts' Done channels.
type scopes struct {
	open map[<-chan struct{}]*scope
	met  map[<-chan struct{}]bool
}

// bind puts a receive or probe under ctx.
func (e *Engine) bind(r *proto.Request, ctx context.Context) {
	w := e.watchOf(r)
	if w.ctx = ctx; !r.Posted() || ctx.Done() == nil {
		return
	}
	if ctx.Err() != nil {
		e.cancelFor(r, ctx)
		return
	}
	s := e.scopes.open[ctx.Done()]
	if s == nil {
		s = e.newScope(ctx)
	}
	w.scope, w.scopeIndex, s.watches = s, len(s.watches), append(s.watches, w)
}

func (e *Engine) cancelFor(r *proto.Request, ctx context.Context) {
	e.worker.Cancel(r, fmt.Errorf("rank %d: %v: %w", e.config.Rank, r.Describe(), ctx.Err()))
}

func (e *Engine) newScope(ctx context.Context) *scope {
	all := &e.scopes
	if all.open == nil {
		all.open, all.met = map[<-chan struct{}]*scope{}, map[<-chan struct{}]bool{}
	}
	s := &scope{done: ctx.Done(), lasting: all.met[ctx.Done()]}
	if len(all.met) == maxMet {
		clear(all.met)
	}
	all.open[s.done], all.met[s.done] = s, true
	s.stop = context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(all.open, s.done)
		for _, w := range slices.Clone(s.watches) {
			e.cancelFor(w.request, ctx)
		}
	})
	return s
}

// unbind takes a complete request out of its scope.
func (e *Engine) unbind(w *watch) {
	s := w.scope
	last := s.watches[len(s.watches)-1]
	s.watches[w.scopeIndex], last.scopeIndex = last, w.scopeIndex
	s.watches, w.scope = s.watches[:len(s.watches)-1], nil
	if len(s.watches) == 0 && !s.lasting && s.stop() {
		delete(e.scopes.open, s.done)
	}
}
