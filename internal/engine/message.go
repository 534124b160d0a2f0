package engine

import (
	"math/bits"

	"github.com/valyala/bytebufferpool"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// message is an envelope that has arrived and has no receive yet.
type message struct {
	from    *peer
	kind    wire.Kind
	ref     uint32 // the sender's, unless the kind is eager
	size    int
	charge  int    // the credit that it holds
	address uint64 // of an offer's bytes in the sender, or 0
	data    []byte // unless it is an offer
	buffer  *bytebufferpool.ByteBuffer
	small   [smallMessage]byte
	serial  uint64 // rises with each reuse, so that an old Message is seen to be spent
	next    *message
	entry   match.Entry[message]
}

const (
	smallMessage = 48
	// messageOverhead is the size of a message, rounded up as the allocator does.
	messageOverhead = 256
	// maxSpares bounds each free list, so that a burst does not pin its memory for ever.
	maxSpares = 1 << 17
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

// newMessage makes room for the bytes too, unless the kind is an offer.
func (e *Engine) newMessage(from *peer, h wire.Header, size int) *message {
	m := e.spareMessages
	if m == nil {
		m = new(message)
		m.entry.Owner = m
	} else {
		e.spareMessages = m.next
		e.spareMsgCount--
	}
	m.from, m.kind, m.ref, m.size, m.address = from, h.Kind, h.Ref, size, 0
	m.entry.Key = match.Key{Label: h.Arg, Source: from.rank}
	if h.Kind == kindOffer {
		return m
	}
	m.charge = charge(size)
	if from.held += m.charge; from.held > e.credit/2 {
		e.collectDropped()
	}
	if size <= smallMessage {
		m.data = m.small[:size]
		return m
	}
	class := sizeClass(size)
	if m.buffer = e.buffers[class].Get(); cap(m.buffer.B) < 1<<class {
		m.buffer.B = make([]byte, 1<<class)
	}
	m.buffer.B = m.buffer.B[:1<<class] // the pool calibrates on length
	m.data = m.buffer.B[:size]
	return m
}

// freeMessage gives back a message's memory, and its sender's credit.
func (e *Engine) freeMessage(m *message) {
	e.returnCharge(m)
	if m.buffer != nil {
		e.buffers[sizeClass(m.size)].Put(m.buffer)
	}
	m.buffer, m.data = nil, nil
	m.serial++
	if e.spareMsgCount < maxSpares {
		m.next, e.spareMessages = e.spareMessages, m
		e.spareMsgCount++
	}
}

func (e *Engine) returnCharge(m *message) {
	m.from.held -= m.charge
	e.repay(m.from, m.charge)
	m.charge = 0
}

// repay frees the credit of one eager message, which was charged that much.
// It goes back a quarter of the whole at a time.
func (e *Engine) repay(p *peer, charged int) {
	if p.owed += charged; p.owed >= e.credit>>2 {
		e.returnCredit(p)
	}
}

func (e *Engine) returnCredit(p *peer) {
	amount := p.owed
	p.owed = 0
	if p == e.self {
		p.credit += amount
		return
	}
	e.tell(p, frame{header: wire.Header{Kind: kindCredit, Arg: uint64(amount)}})
}
