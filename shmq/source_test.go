package shmq

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// source is this package's code, and that of the barriers in package cpu.
type source struct {
	t         *testing.T
	functions map[string]*ast.FuncDecl
	// These say that cpu.Publish is atomic where stores are not in order, and that cpu.Fence is where it is not.
	publishReleases, fenceLocks bool
	assembly                    string
}

func readSource(t *testing.T) *source {
	read := func(path string) string {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	s := &source{
		t: t, functions: map[string]*ast.FuncDecl{}, assembly: read("../internal/cpu/fast_amd64.s"),
		publishReleases: strings.Contains(read("../internal/cpu/portable.go"), "{ atomic.StoreUint32(p, v) }"),
		fenceLocks:      strings.Contains(read("../internal/cpu/fast_amd64.go"), "{ scratch.Add(0) }"),
	}
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && !strings.HasSuffix(path, "_test.go") {
				s.functions[f.Name.Name] = f
			}
		}
	}
	return s
}

// accesses returns those of the wanted that a function makes, in its order and with its barriers.
// Any further names in functions are followed where the first calls them.
func (s *source) accesses(functions string, wanted ...access) (found []access) {
	names := strings.Fields(functions)
	wanted = slices.Clone(wanted)
	var visit func(ast.Node) bool
	// note reports whether the expression is a wanted one.
	note := func(e ast.Expr, change func(*access)) bool {
		i := slices.IndexFunc(wanted, func(a access) bool { return a.text == strings.TrimPrefix(types.ExprString(e), "&") })
		if i >= 0 {
			change(&wanted[i])
			found, wanted = append(found, wanted[i]), slices.Delete(wanted, i, i+1)
		}
		return i >= 0
	}
	as := func(kind accessKind, isBarrier, released bool) func(*access) {
		return func(a *access) {
			if a.kind, a.released = kind, released; isBarrier {
				a.barrier = a.text
			}
		}
	}
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.AssignStmt:
			for _, target := range node.Lhs {
				note(target, as(store, false, false))
			}
		case *ast.SelectorExpr:
			note(node, as(load, false, false))
		case *ast.CallExpr:
			method, _ := node.Fun.(*ast.SelectorExpr)
			switch name := types.ExprString(node.Fun); {
			case note(node.Fun, func(*access) {}) || method == nil:
			case name == "cpu.Publish":
				note(node.Args[0], as(store, s.publishReleases, true))
			case name == "cpu.Fence" && s.fenceLocks:
				note(node.Args[0], as(update, true, false))
			case strings.HasPrefix(name, "atomic.Load"):
				note(node.Args[0], as(load, true, false))
			case strings.HasPrefix(name, "atomic.Store"):
				note(node.Args[0], as(store, true, false))
			case slices.Contains(names[1:], method.Sel.Name):
				ast.Inspect(s.functions[method.Sel.Name].Body, visit)
			default:
				if kind, ok := map[string]accessKind{"Load": load, "Store": store, "Add": update, "Swap": update}[method.Sel.Name]; ok {
					note(method.X, as(kind, true, false))
				}
			}
		}
		return true
	}
	ast.Inspect(s.functions[names[0]].Body, visit)
	for _, a := range wanted {
		s.t.Errorf("%s has no %s", functions, a.text)
	}
	return found
}

// stream is cpu.Stream's stores, and its fence if that follows them.
func (s *source) stream() []access {
	accesses := []access{{kind: store, word: "payload", value: 1, streamed: true}}
	afterStores := s.assembly[strings.LastIndex(s.assembly, "VMOVNTDQ"):]
	if rest, _, _ := strings.Cut(afterStores, "RET"); strings.Contains(rest, "SFENCE") {
		accesses = append(accesses, access{kind: update, word: "scratch", barrier: "l.fenceScratch"})
	}
	return accesses
}
