package shmq

import (
	"slices"
	"testing"
)

// Tests on x86 cannot show a missing barrier, so the orderings are checked on a model. Two threads'
// accesses take effect in every order that a processor's rules allow; both processors make a store
// visible to all others at once. The accesses, their order and their barriers are read from the source
// (source_test.go). Each protocol must be safe, and unsafe without any one of its barriers.

type accessKind int

const (
	load accessKind = iota
	store
	update // a read-modify-write that adds
)

type access struct {
	text     string // how the source spells it, if it does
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
	// wrong is given what each thread has read from each word.
	wrong func(first, second map[string]int) bool
}

// violated explores every execution.
func (p protocol) violated(ordered processor) bool {
	var done [2][]bool
	read := [2]map[string]int{{}, {}}
	for t, thread := range p.threads {
		done[t] = make([]bool, len(thread))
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
				old := memory[a.word]
				finished, done[t][i], read[t][a.word] = false, true, old
				memory[a.word] = [...]int{load: old, store: a.value, update: old + a.value}[a.kind]
				if explore() {
					return true
				}
				done[t][i], memory[a.word] = false, old
			}
		}
		return finished && p.wrong(read[0], read[1])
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

func protocols(code *source) []protocol {
	type words = map[string]int
	var (
		fence       = access{text: "l.fenceScratch", word: "scratch"}
		publish     = access{text: "s.stamp", word: "stamp", value: 1}
		fill        = access{text: "copyPayload", word: "payload", kind: store, value: 1}
		label       = access{text: "s.arg", word: "header", value: 1}
		checkSleep  = access{text: "l.theirs.asleep", word: "asleep"}
		arm         = access{text: "l.mine.asleep", word: "asleep", value: 1}
		use         = []access{{kind: load, word: "header"}, {kind: load, word: "payload"}}
		inRing      = code.accesses("arrived", publish)
		inReplyLine = code.accesses("inReplyLine", publish)
		write       = code.accesses("Write", label, fill, publish)
	)
	torn := func(_, r words) bool { return r["stamp"] == 1 && r["header"]+r["payload"] != 2 }
	// A writer that has published through some other function must not miss a sleeper either.
	sleep := func(function string, published access) protocol {
		return protocol{"sleep, beside " + function, [2][]access{
			code.accesses(function+" wakePeer", published, fence, checkSleep), append(code.accesses("Arm", arm), inRing...),
		}, func(w, r words) bool { return w["asleep"] == 0 && r["stamp"] == 0 }}
	}
	by := func(call string) access {
		return access{text: call, word: "stamp", kind: store, value: 1, barrier: "s.stamp", released: true}
	}
	return []protocol{
		{"publish in the ring", [2][]access{write, append(inRing, use...)}, torn},
		{"publish in a reply line", [2][]access{write, append(inReplyLine, use...)}, torn},
		{"publish around the caches", [2][]access{
			slices.Concat(code.stream(), code.accesses("Write", label, publish)), append(inRing, use...),
		}, torn},
		{"reply line", [2][]access{
			append([]access{{kind: load, word: "request"}}, write...),
			slices.Concat(inReplyLine, use, []access{{kind: store, word: "request", value: 1, guarded: true}}),
		}, func(w, r words) bool { return torn(w, r) || r["stamp"] == 1 && w["request"] == 1 }},
		{"reuse of a slot or its chunk", [2][]access{
			append(use[1:], code.accesses("publishPosition", access{text: "l.mine.slotsRead", word: "slotsRead", value: 1})...),
			{{kind: load, word: "slotsRead"}, {kind: store, word: "payload", value: 1, guarded: true}},
		}, func(r, w words) bool { return w["slotsRead"] == 1 && r["payload"] == 1 }},
		sleep("Write", publish), sleep("writeIndirectly", by("l.startChunks")), sleep("Flush", by("l.publishBatch")),
		{"sleep for room", [2][]access{
			code.accesses("publishPosition", access{text: "l.mine.slotsRead", word: "slotsRead", value: 1}, checkSleep),
			append(code.accesses("Arm", arm), code.accesses("slotRoom", access{text: "l.theirs.slotsRead", word: "slotsRead"})...),
		}, func(r, w words) bool { return r["asleep"] == 0 && w["slotsRead"] == 0 }},
		{"helped copy", [2][]access{
			code.accesses("Help", access{text: "c.peer.write", word: "payload", kind: store, value: 1}, access{text: "c.link.theirs.helped", word: "helped", value: 1}),
			append(code.accesses("Pull", access{text: "c.link.mine.helped", word: "helped"}), use[1:]...),
		}, func(_, r words) bool { return r["helped"] == 1 && r["payload"] == 0 }},
		{"revoked send", [2][]access{
			append(code.accesses("revokeSends", access{text: "c.link.mine.revoked", word: "revoked", value: 1}), fill),
			code.accesses("Pull", access{text: "c.peer.read", word: "payload"}, access{text: "c.link.theirs.revoked", word: "revoked"}),
		}, func(_, r words) bool { return r["payload"] == 1 && r["revoked"] == 0 }},
	}
}

func TestEachBarrierIsEnoughAndNeeded(t *testing.T) {
	for _, p := range protocols(readSource(t)) {
		// On arm64, cpu.Fence is empty and cpu.Stream needs none.
		broken := func(p protocol) bool { return p.without("l.fenceScratch").violated(arm64) || p.violated(amd64) }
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
