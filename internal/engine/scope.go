package engine

import "context"

// maxMet bounds the contexts that are remembered as having been used once.
const maxMet = 1 << 10

// scope holds the posted requests that one context.Context cancels. A context is often made for
// one call, and canceling it starts a goroutine for a scope, so its first scope ends when empty.
// The second lasts as long as the context, so that posting under it allocates nothing.
type scope struct {
	requests []*request
	ctx      context.Context
	done     <-chan struct{}
	stop     func() bool
	lasting  bool
}

// bind puts a posted request under ctx.
func (e *Engine) bind(r *request, ctx context.Context) {
	done := ctx.Done()
	if done == nil {
		return
	}
	if err := ctx.Err(); err != nil {
		e.withdraw(r, err)
		return
	}
	s := e.scopes[done]
	if s == nil {
		s = e.newScope(ctx)
	}
	r.scope, r.scopeIndex = s, len(s.requests)
	s.requests = append(s.requests, r)
}

func (e *Engine) newScope(ctx context.Context) *scope {
	s := &scope{ctx: ctx, done: ctx.Done(), lasting: e.met[ctx.Done()]}
	if len(e.met) == maxMet {
		clear(e.met)
	}
	e.scopes[s.done], e.met[s.done] = s, true
	s.stop = context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.scopes, s.done)
		for len(s.requests) > 0 {
			e.withdraw(s.requests[0], ctx.Err())
		}
	})
	return s
}

// unbind takes a request out of its scope.
func (e *Engine) unbind(r *request) {
	s := r.scope
	last := s.requests[len(s.requests)-1]
	s.requests[r.scopeIndex], last.scopeIndex = last, r.scopeIndex
	s.requests, r.scope = s.requests[:len(s.requests)-1], nil
	if len(s.requests) == 0 && !s.lasting && s.stop() {
		delete(e.scopes, s.done)
	}
}
