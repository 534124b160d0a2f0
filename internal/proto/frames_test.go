package proto

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/mpiwire/mpiwire/internal/transport/fake"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// A script is frames for a peer to write: each a kind, a ref, a length, an arg and a payload.
func encode(kind wire.Kind, ref byte, arg uint64, payload []byte) []byte {
	return append(binary.LittleEndian.AppendUint64([]byte{byte(kind), ref, byte(len(payload))}, arg), payload...)
}

func noted(kind wire.Kind, ref byte, arg, first uint64) []byte {
	n := makeNote(first, 0)
	return encode(kind, ref, arg, n[:])
}

// scripted returns rank 0, rank 1's end of their link, and a function by which rank 1 speaks and rank 0 listens.
func scripted() (r *simulatedRank, theirs *fake.Link, say func(script []byte)) {
	r = &simulatedRank{sim: new(simulation)}
	r.Worker = New(Config{Routes: slices.Repeat([]Route{{EagerLimit: 100}}, 2), Tuning: Tuning{Credit: 1 << 16, Fragment: 64}}, r)
	ours, theirs := fake.Pair(fake.Config{Room: 1 << 30, Piece: 10})
	lane := r.Attach(1, ours, Direct, 0)
	return r, theirs, func(script []byte) {
		for len(script) >= 11 {
			h := wire.Header{Kind: wire.Kind(script[0]), Ref: uint32(script[1]), Len: uint32(script[2]), Arg: binary.LittleEndian.Uint64(script[3:])}
			payload := script[11:min(len(script), 11+int(h.Len))]
			theirs.Write(h, payload, false)
			script = script[11+len(payload):]
		}
		if ours.Arrive(1 << 30); !lane.closed {
			r.Poll(lane, false)
		}
	}
}

// feed has rank 1 say anything to a rank that has requests of each kind pending, and hang up.
// It returns the error of a receive that nothing should match.
func feed(t *testing.T, script []byte) (err error) {
	r, theirs, say := scripted()
	world, memory := r.World(), make([]byte, 64)
	requests := []*Request{
		world.Post(OpReceive, memory[:16], 1, 0), world.Post(OpReceive, memory[32:48], AnySource, 1),
		world.Send(make([]byte, 300), 1, 0, Standard), world.Send(nil, 1, 0, Synchronous), world.Post(OpReceive, nil, 1, 123456789),
	}
	say(script)
	theirs.Close()
	say(nil)
	for _, request := range requests {
		if !request.Complete() { // any result will do, as long as there is one
			t.Fatalf("%v is left", request.Describe())
		}
		_, err = r.Collect(request)
	}
	if bytes.Count(memory[16:32], []byte{0})+bytes.Count(memory[48:], []byte{0}) != 32 {
		t.Fatal("bytes landed outside their buffer")
	}
	return err
}

var badScripts = map[string][]byte{
	"unknown kind":       encode(99, 0, 0, nil),
	"short RTS":          encode(kindRTS, 0, 0, []byte{1}),
	"negative RTS":       noted(kindRTS, 0, 0, 1<<63),
	"unknown send":       encode(kindTaken, 9, 0, nil),
	"answered twice":     append(encode(kindTaken, 0, 0, nil), encode(kindTaken, 0, 0, nil)...),
	"CTS for too much":   noted(kindCTS, 0, 1<<30, 0),
	"data for a send":    encode(kindData, 0, 0, []byte{1}),
	"data past the end":  append(noted(kindRTS, 0, 0, 1<<40), encode(kindData, 2, 15, []byte{1, 1})...),
	"invitation in vain": noted(kindInvite, 0, 1, 0),
	"garbled ending":     encode(kindEnded, 0, 0, []byte("{")),
	"garbled calls":      encode(kindCalls, 0, 1, []byte("[")),
	"unearned credit":    encode(kindCredit, 0, 1<<40, nil),
}

func TestBadFramesFailTheLink(t *testing.T) {
	for name, script := range badScripts {
		if err := feed(t, script); !errors.Is(err, wire.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAMessageIsRefusedOnce(t *testing.T) {
	r, theirs, say := scripted()
	collectives := r.World().Collectives()
	say(noted(kindRTS, 5, collectives.label(0), 1<<20))
	r.Leave(ErrFinalized)
	r.EndContext(Ending{Context: collectives.context, Blamed: -1})
	var answers []wire.Header
	for theirs.Arrive(100); ; theirs.Consume() {
		h, _, ok := theirs.Peek()
		if !ok {
			break
		}
		answers = append(answers, h)
	}
	if want := []wire.Header{{Kind: kindRefuse, Ref: 5, Arg: refusedFinalized}, {Kind: kindGoodbye}}; !slices.Equal(answers, want) {
		t.Errorf("got %v, want %v", answers, want)
	}
}

func FuzzFrames(f *testing.F) {
	for _, script := range badScripts {
		f.Add(append(encode(kindSync, 3, 1, []byte("hello")), script...))
	}
	f.Fuzz(func(t *testing.T, script []byte) { _ = feed(t, script) })
}
