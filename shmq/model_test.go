package shmq

import (
	"slices"
	"testing"
)

// Tests on x86 cannot show a missing barrier, so the orderings are checked on a model. Two threads'
// accesses take effect in every order that a processor's rules allow; both processors make a store
// visible to all others at once. Each protocol must be safe, and unsafe without any one of its barriers.

type accessKind int

const (
	load accessKind = iota
	store
	update // a read-modify-write that adds
)

type access struct {
	kind     accessKind
	word     string
	value    int
	barrier  string // if not empty, the access is a Go atomic, and this names it
	released bool   // through cpu.Publish: an atomic store on arm64, a plain one on amd64
	streamed bool   // through cpu.Stream
	guarded  bool   // a store that is made only after the loads before it have returned
}

// ordered reports whether a must take effect before b, which follows it in the program.
type processor func(a, b access) bool

// On arm64, Go's atomic loads acquire, its stores release, and a release stays before a later acquire.
func arm64(a, b access) bool {
	acquires := func(x access) bool { return x.barrier != "" && x.kind != store }
	releases := func(x access) bool { return x.barrier != "" && x.kind != load }
	return a.word == b.word || acquires(a) || releases(b) || releases(a) && acquires(b) || a.kind == load && b.guarded
}

// On amd64, only a plain store may be passed, and only by a load. A streamed one waits only for a fence.
func amd64(a, b access) bool {
	if a.streamed {
		return b.word == "scratch"
	}
	return a.word == b.word || a.kind != store || b.kind != load || a.barrier != "" && !a.released
}

type protocol struct {
	name    string
	threads [2][]access
	// wrong is given what each access read.
	wrong func(read [2][]int) bool
}

// violated explores every execution.
func (p protocol) violated(ordered processor) bool {
	var done [2][]bool
	var read [2][]int
	for t, thread := range p.threads {
		done[t], read[t] = make([]bool, len(thread)), make([]int, len(thread))
	}
	memory := map[string]int{}
	var explore func() bool
	explore = func() bool {
		finished := true
		for t, thread := range p.threads {
			for i, a := range thread {
				blocked := done[t][i]
				for j := range i {
					blocked = blocked || !done[t][j] && ordered(thread[j], a)
				}
				if blocked {
					continue
				}
				finished, done[t][i], read[t][i] = false, true, memory[a.word]
				memory[a.word] = [...]int{load: read[t][i], store: a.value, update: read[t][i] + a.value}[a.kind]
				if explore() {
					return true
				}
				done[t][i], memory[a.word] = false, read[t][i]
			}
		}
		return finished && p.wrong(read)
	}
	return explore()
}

func (p protocol) without(barrier string) protocol {
	for t := range p.threads {
		p.threads[t] = slices.Clone(p.threads[t])
		for i, a := range p.threads[t] {
			if a.barrier == barrier {
				p.threads[t][i].barrier = ""
			}
		}
		p.threads[t] = slices.DeleteFunc(p.threads[t], func(a access) bool { return a.word == "scratch" && a.barrier == "" })
	}
	return p
}

var protocols = []protocol{
	{"publish", [2][]access{
		{{kind: store, word: "chunk", value: 1}, {kind: store, word: "slot", value: 1}, {kind: store, word: "stamp", value: 1, barrier: "Put", released: true}},
		{{kind: load, word: "stamp", barrier: "arrived"}, {kind: load, word: "slot"}, {kind: load, word: "chunk"}},
	}, func(r [2][]int) bool { return r[1][0] == 1 && r[1][1]+r[1][2] != 2 }},
	{"publish around the caches", [2][]access{
		{{kind: store, word: "chunk", value: 1, streamed: true}, {kind: update, word: "scratch", barrier: "Fence"}, {kind: store, word: "stamp", value: 1, barrier: "Put", released: true}},
		{{kind: load, word: "stamp", barrier: "arrived"}, {kind: load, word: "chunk"}},
	}, func(r [2][]int) bool { return r[1][0] == 1 && r[1][1] == 0 }},
	{"helped copy", [2][]access{
		{{kind: store, word: "buffer", value: 1}, {kind: update, word: "helped", value: 1, barrier: "Help"}},
		{{kind: load, word: "helped", barrier: "Pull"}, {kind: load, word: "buffer"}},
	}, func(r [2][]int) bool { return r[1][0] == 1 && r[1][1] == 0 }},
	{"reuse of a slot or its chunk", [2][]access{
		{{kind: load, word: "slot"}, {kind: store, word: "slotsRead", value: 1, barrier: "publishPosition"}},
		{{kind: load, word: "slotsRead"}, {kind: store, word: "slot", value: 1, guarded: true}},
	}, func(r [2][]int) bool { return r[1][0] == 1 && r[0][0] == 1 }},
	{"turn line", [2][]access{
		{{kind: load, word: "request"}, {kind: store, word: "reply", value: 1}, {kind: store, word: "stamp", value: 1, barrier: "Put", released: true}},
		{{kind: load, word: "stamp", barrier: "arrived"}, {kind: load, word: "reply"}, {kind: store, word: "request", value: 1, guarded: true}},
	}, func(r [2][]int) bool { return r[1][0] == 1 && (r[1][1] == 0 || r[0][0] == 1) }},
	{"sleep for a frame", [2][]access{
		{{kind: store, word: "stamp", value: 1, barrier: "Put", released: true}, {kind: update, word: "scratch", barrier: "Fence"}, {kind: load, word: "asleep", barrier: "Flush"}},
		{{kind: store, word: "asleep", value: 1, barrier: "Arm"}, {kind: load, word: "stamp", barrier: "arrived"}},
	}, func(r [2][]int) bool { return r[0][len(r[0])-1] == 0 && r[1][1] == 0 }},
	{"sleep for room", [2][]access{
		{{kind: store, word: "slotsRead", value: 1, barrier: "publishPosition"}, {kind: load, word: "asleep", barrier: "the flag's load"}},
		{{kind: store, word: "asleep", value: 2, barrier: "Arm"}, {kind: load, word: "slotsRead", barrier: "slotRoom"}},
	}, func(r [2][]int) bool { return r[0][1] == 0 && r[1][1] == 0 }},
	{"revoked send", [2][]access{
		{{kind: update, word: "revoked", value: 1, barrier: "revokeSends"}, {kind: store, word: "buffer", value: 1}},
		{{kind: load, word: "buffer"}, {kind: update, word: "revoked", barrier: "Pull"}},
	}, func(r [2][]int) bool { return r[1][0] == 1 && r[1][1] == 0 }},
}

func TestEachBarrierIsEnoughAndNeeded(t *testing.T) {
	for _, p := range protocols {
		// On arm64, cpu.Fence is empty and cpu.Stream needs none.
		broken := func(p protocol) bool { return p.without("Fence").violated(arm64) || p.violated(amd64) }
		if broken(p) {
			t.Errorf("%s can go wrong", p.name)
		}
		for _, a := range slices.Concat(p.threads[:]...) {
			if a.barrier != "" && !broken(p.without(a.barrier)) {
				t.Errorf("%s: the model does not miss %s", p.name, a.barrier)
			}
		}
	}
}
