package codec

import (
	"fmt"
	"slices"
	"strings"
)

// maxSteps is how much of a long path is shown, at each end.
const maxSteps = 8

// pathError says where in a value a fault lies.
type pathError struct {
	steps []string // innermost first
	err   error
}

// within adds an outer step, such as ".Name" or "[3]", to an error's path.
func within(step string, err error) error {
	e, ok := err.(*pathError) //nolint:errorlint // ours is never wrapped here
	if !ok {
		e = &pathError{err: err}
	}
	if e.steps = append(e.steps, step); len(e.steps) > 2*maxSteps {
		e.steps = slices.Replace(e.steps, maxSteps-1, maxSteps+1, "…")
	}
	return e
}

func atIndex(i int, err error) error { return within(fmt.Sprintf("[%d]", i), err) }

func (e *pathError) Error() string {
	steps := slices.Clone(e.steps)
	slices.Reverse(steps)
	return fmt.Sprintf("at %s: %v", strings.Join(steps, ""), e.err)
}

func (e *pathError) Unwrap() error { return e.err }

// levelsPerStack is how many references deep one goroutine follows a value. Go bounds each
// goroutine's stack, and nothing bounds a linked list.
const levelsPerStack = 10_000

func onNewStack(f func() error) error {
	result := make(chan error)
	go func() { result <- f() }()
	return <-result
}
