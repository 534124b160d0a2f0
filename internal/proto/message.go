package proto

import (
	"math/bits"

	"github.com/valyala/bytebufferpool"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Message is an envelope that has arrived and has no receive yet.
type Message struct {
	from    *peer
	kind    wire.Kind
	ref     uint32 // the sender's, unless the kind is eager
	size    int
	charge  int    // the credit that it holds
	address uint64 // of an RTS's bytes in the sender, or 0
	data    []byte // unless it is an RTS
	buffer  *bytebufferpool.ByteBuffer
	small   [smallMessage]byte
	serial  uint64 // rises with each reuse, so that an old handle is seen to be spent
	entry   match.Entry[Message]
}

// Serial changes when the message is received or dropped.
func (m *Message) Serial() uint64 { return m.serial }

const (
	smallMessage = 48
	// messageOverhead is the size of a message, rounded up as the allocator does.
	messageOverhead = 256
)

// bufferPool has a pool for each power of two, since bytebufferpool has no size classes.
type bufferPool [21]bytebufferpool.Pool

func sizeClass(size int) int { return bits.Len(uint(size - 1)) }

// charge is the credit that an eager message takes: what it would occupy if unexpected.
func charge(size int) int {
	if size <= smallMessage {
		return messageOverhead
	}
	return messageOverhead + 1<<sizeClass(size)
}

// newMessage makes room for the bytes too, unless the kind is an RTS.
func (w *Worker) newMessage(from *peer, h wire.Header, size int) *Message {
	var m *Message
	if last := len(w.spareMessages) - 1; last >= 0 {
		m, w.spareMessages = w.spareMessages[last], w.spareMessages[:last]
	} else {
		m = new(Message)
		m.entry.Owner = m
	}
	m.from, m.kind, m.ref, m.size, m.address = from, h.Kind, h.Ref, size, 0
	m.entry.Key = match.Key{Label: h.Arg, Source: from.rank}
	if h.Kind == kindRTS {
		return m
	}
	m.charge = charge(size)
	if from.held += m.charge; from.held > w.tuning.Credit/2 {
		w.host.CreditLow()
	}
	if size <= smallMessage {
		m.data = m.small[:size]
		return m
	}
	class := sizeClass(size)
	if m.buffer = w.buffers[class].Get(); cap(m.buffer.B) < 1<<class {
		m.buffer.B = make([]byte, 1<<class)
	}
	m.buffer.B = m.buffer.B[:1<<class] // the pool calibrates on length
	m.data = m.buffer.B[:size]
	return m
}

// freeMessage gives back a message's memory, and its sender's credit.
func (w *Worker) freeMessage(m *Message) {
	w.returnCharge(m)
	if m.buffer != nil {
		w.buffers[sizeClass(m.size)].Put(m.buffer)
	}
	m.buffer, m.data = nil, nil
	m.serial++
	if len(w.spareMessages) < maxSpares {
		w.spareMessages = append(w.spareMessages, m)
	}
}

func (w *Worker) returnCharge(m *Message) {
	m.from.held -= m.charge
	w.repay(m.from, m.charge)
	m.charge = 0
}

// repay frees the credit of one eager message, which was charged that much.
// It goes back a quarter of the whole at a time.
func (w *Worker) repay(p *peer, charged int) {
	if p.owed += charged; p.owed >= w.tuning.Credit>>2 {
		w.returnCredit(p)
	}
}

func (w *Worker) returnCredit(p *peer) {
	amount := p.owed
	p.owed = 0
	if p == w.self {
		p.credit += amount
		return
	}
	w.tell(p, frame{header: wire.Header{Kind: kindCredit, Arg: uint64(amount)}})
}

// CreditLow reports whether unreceived messages take up over half of some peer's credit.
func (w *Worker) CreditLow() bool {
	for i := range w.peers {
		if w.peers[i].held > w.tuning.Credit/2 {
			return true
		}
	}
	return false
}
