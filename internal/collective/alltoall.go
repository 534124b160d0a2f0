package collective

import (
	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Records travel by Bruck's algorithm. Write the distance from a record's source to its destination
// in base hopRadix: each round takes it as far as one digit says. So a rank talks to a few others
// a round, and up to hopRadix ranks need one round.
const hopRadix = 8

// hop is one message out and one in. A record is kept where the one that goes the same distance
// and ends here belongs, so each that arrives takes the place of one that has left.
type hop struct {
	to, from int
	places   []int // in c.records
}

// Alltoall sends parts[i] to rank i, and returns the lengths of the parts received.
// It may replace entries of parts.
func (c *Comm) Alltoall(parts [][]byte, element *proto.Term, grow Grow) ([]int, error) {
	if err := c.begin(proto.Call{What: alltoall, Type: element, Root: none, Bytes: none}); err != nil {
		return nil, err
	}
	err := c.checkParts(parts)
	if err == nil {
		err = c.exchangeRecords(parts)
	}
	if err != nil {
		return nil, c.end(err)
	}
	lengths := c.place(grow, parts)
	c.receiveLarge()
	c.sendLarge(parts, c.byHost())
	cpu.Copy(c.records[c.rank].data, parts[c.rank])
	return lengths, c.end(c.wait(nil))
}

// behind returns the rank at that distance before the caller. -c.size < distance < c.size.
func (c *Comm) behind(distance int) int { return (c.rank - distance + c.size) % c.size }

func (c *Comm) planRounds() (rounds [][]hop) {
	for unit := 1; unit < c.size; unit *= hopRadix {
		var hops []hop
		for step := unit; step < min(unit*hopRadix, c.size); step += unit {
			hops = append(hops, hop{to: c.behind(-step), from: c.behind(step)})
		}
		for distance := range c.size {
			if digit := distance / unit % hopRadix; digit > 0 {
				hops[digit-1].places = append(hops[digit-1].places, c.behind(distance))
			}
		}
		rounds = append(rounds, hops)
	}
	return rounds
}

// exchangeRecords gets each rank the record of its part, and fills c.records with theirs.
func (c *Comm) exchangeRecords(parts [][]byte) (err error) {
	if c.rounds == nil {
		c.rounds = c.planRounds()
	}
	place := c.behind(-c.rank)
	for _, part := range parts { // rank i's goes the distance i-c.rank
		c.records[place] = recordOf(part)
		if place--; place < 0 {
			place += c.size
		}
	}
	in := c.space(1, (len(c.rounds)*c.size+1)*maxRecord)
	own := &c.records[c.rank]
	own.data = in[:copy(in, own.data)] // the result may overlap the part
	in = in[len(own.data):]
	for i := 0; i < len(c.rounds) && err == nil; i++ {
		in, err = c.exchangeRound(c.rounds[i], in)
	}
	return err
}

// exchangeRound receives into the front of in, and returns the rest.
func (c *Comm) exchangeRound(hops []hop, in []byte) ([]byte, error) {
	out := c.space(0, c.size*maxRecord)[:0]
	for _, h := range hops {
		for _, place := range h.places {
			out = c.records[place].appendTo(out)
		}
		c.startSend(out, h.to)
		out = out[len(out):]
	}
	for _, h := range hops {
		bundle, err := c.recvUpTo(in[:len(h.places)*maxRecord], h.from)
		if err == nil {
			in, err = in[len(bundle):], c.unpack(bundle, h.places)
		}
		if err != nil {
			return nil, c.wait(err)
		}
	}
	return in, c.wait(nil)
}
