package engine

import "context"

// scope holds the posted requests that one context.Context cancels.
// It lasts as long as that context, so that posting under it allocates nothing.
type scope struct {
	requests []*request
	stop     func() bool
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
	s := new(scope)
	e.scopes[ctx.Done()] = s
	s.stop = context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.scopes, ctx.Done())
		for len(s.requests) > 0 {
			e.withdraw(s.requests[0], ctx.Err())
		}
	})
	return s
}

func (s *scope) remove(r *request) {
	last := s.requests[len(s.requests)-1]
	s.requests[r.scopeIndex], last.scopeIndex = last, r.scopeIndex
	s.requests, r.scope = s.requests[:len(s.requests)-1], nil
}
