package bootstrap

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

// pmix speaks the little of libpmix's client protocol that carries one string from rank 0,
// in the fixed-width encoding ("v21") that every server since 2.1 accepts.
type pmix struct {
	conn       net.Conn
	timeout    time.Duration
	namespace  string
	rank       uint32
	index, tag uint32
}

const (
	pmixJobInfo = iota
	pmixAbort
	pmixCommit
	pmixFence
	pmixGet
	pmixFinalize

	pmixKey = "mpiwire.root"
	// A reply from another node comes in the server's own encoding, so the value is found by this.
	pmixMarker   = "@mpiwire1@"
	pmixAllRanks = 0xfffffffe
	pmixMaxReply = 256 << 20
)

// pmixBuffer packs values big-endian.
type pmixBuffer []byte

func (b pmixBuffer) raw(bytes ...byte) pmixBuffer { return append(b, bytes...) }
func (b pmixBuffer) u32(n uint32) pmixBuffer      { return binary.BigEndian.AppendUint32(b, n) }
func (b pmixBuffer) native(n int) pmixBuffer      { return binary.NativeEndian.AppendUint32(b, uint32(n)) }
func (b pmixBuffer) cString(s string) pmixBuffer  { return append(append(b, s...), 0) }
func (b pmixBuffer) text(s string) pmixBuffer     { return b.u32(uint32(len(s) + 1)).cString(s) }
func (b pmixBuffer) one() pmixBuffer              { return b.u32(1) }
func (b pmixBuffer) count(n int) pmixBuffer       { return b.one().size(n) }
func (b pmixBuffer) size(n int) pmixBuffer {
	return binary.BigEndian.AppendUint64(b.raw(0, 0x0f), uint64(n))
}

func pmixCommand(command byte) pmixBuffer { return pmixBuffer{}.one().raw(command) }

func readPMIx(env Env, job *Job) error {
	namespace, err := env.require("PMIX_NAMESPACE")
	if err != nil {
		return err
	}
	if job.Rank, err = env.number("PMIX_RANK", 0, MaxSize-1); err != nil {
		return err
	}
	if modes := env.Get("PMIX_SECURITY_MODE"); modes != "" && !slices.Contains(strings.Split(modes, ","), "native") {
		return fmt.Errorf("PMIX_SECURITY_MODE=%s lacks native, the one mode that mpiwire speaks; use srun --mpi=pmi2", modes)
	}
	uri := cmp.Or(env.Get("PMIX_SERVER_URI41"), env.Get("PMIX_SERVER_URI4"), env.Get("PMIX_SERVER_URI3"), env.Get("PMIX_SERVER_URI21"))
	_, address, ok := strings.Cut(uri, "://")
	if !ok {
		return errors.New("PMIX_NAMESPACE is set, but none of PMIX_SERVER_URI41, 4, 3 and 21 gives a TCP address")
	}
	conn, err := net.DialTimeout("tcp", address, job.Timeout)
	if err != nil {
		return fmt.Errorf("the PMIx server: %w", err)
	}
	p := &pmix{conn: conn, timeout: job.Timeout, namespace: namespace, rank: uint32(job.Rank), tag: 100}
	if job.Size, err = p.greet(uri == env.Get("PMIX_SERVER_URI21") && !env.Has("PMIX_SERVER_URI3")); err != nil {
		_ = conn.Close()
		return launcherFailed("PMIx handshake", p.timeout, err)
	}
	job.ID, job.channel = "pmix "+namespace, p
	return nil
}

// greet returns the job's size.
func (p *pmix) greet(version2 bool) (int, error) {
	body := pmixBuffer{}.cString("native").u32(8).native(os.Geteuid()).native(os.Getegid()).
		raw(0).cString(p.namespace).u32(p.rank).cString("4.2.2").cString("v21").raw(1).cString("hash")
	header := pmixBuffer(bytes.Repeat([]byte{0xff}, 8)).native(len(body)).u32(0)
	_ = p.conn.SetDeadline(time.Now().Add(p.timeout)) // a closed connection shows in the write
	if _, err := p.conn.Write(header.raw(body...)); err != nil {
		return 0, err
	}
	var status int32
	if err := binary.Read(p.conn, binary.BigEndian, &status); err != nil || status != 0 {
		return 0, cmp.Or(err, fmt.Errorf("the server refused with status %d", status))
	}
	words := make([]uint32, 1, 2)
	if version2 {
		words = words[:2]
	}
	if err := binary.Read(p.conn, binary.BigEndian, words); err != nil {
		return 0, err
	}
	p.index = words[len(words)-1]
	info, err := p.exchange(pmixCommand(pmixJobInfo))
	if err != nil {
		return 0, err
	}
	return parsePMIxSize(info)
}

func parsePMIxSize(info []byte) (int, error) {
	_, after, found := bytes.Cut(info, pmixBuffer{}.text("pmix.job.size").raw(0, 0x0e))
	if !found || len(after) < 4 {
		return 0, errors.New("the job's description lacks its size")
	}
	return int(binary.BigEndian.Uint32(after)), nil
}

func (p *pmix) exchange(body pmixBuffer) ([]byte, error) {
	p.tag++
	_ = p.conn.SetDeadline(time.Now().Add(p.timeout)) // a closed connection shows in the write
	if _, err := p.conn.Write(pmixBuffer{}.u32(p.index).u32(p.tag).u32(uint32(len(body))).u32(0).raw(body...)); err != nil {
		return nil, err
	}
	return readPMIxReply(p.conn, p.tag)
}

// readPMIxReply skips the frames that answer something else.
func readPMIxReply(conn io.Reader, tag uint32) ([]byte, error) {
	for {
		var header struct{ Index, Tag, Length, _ uint32 }
		if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
			return nil, err
		}
		if header.Length > pmixMaxReply {
			return nil, fmt.Errorf("the server announced a reply of %d bytes", header.Length)
		}
		var body bytes.Buffer
		if _, err := io.CopyN(&body, conn, int64(header.Length)); err != nil || header.Tag == tag {
			return body.Bytes(), err
		}
	}
}

// call is an exchange whose reply starts with a status.
func (p *pmix) call(step string, body pmixBuffer) ([]byte, error) {
	reply, err := p.exchange(body)
	if err == nil && !bytes.HasPrefix(reply, pmixBuffer{}.one().u32(0)) {
		err = fmt.Errorf("the server replied %.8x", reply)
	}
	if err != nil {
		return nil, launcherFailed("PMIx "+step, p.timeout, err)
	}
	return reply, nil
}

func (p *pmix) fence(collect bool) error {
	body := pmixCommand(pmixFence).count(1).one().text(p.namespace).u32(pmixAllRanks)
	if collect {
		body = body.count(1).one().text("pmix.collect").u32(0).raw(0, 1, 1)
	} else {
		body = body.count(0)
	}
	_, err := p.call("fence", body)
	return err
}

func (p *pmix) share(value string) (string, error) {
	if p.rank == 0 {
		entry := pmixBuffer{}.one().text(pmixKey).raw(0, 3).text(pmixMarker + value)
		blob := pmixBuffer{}.one().raw(1).size(len(entry)).raw(entry...)
		const thisNode, otherNodes = 1, 2
		if _, err := p.call("commit", pmixCommand(pmixCommit).one().raw(thisNode).raw(blob...).one().raw(otherNodes).raw(blob...)); err != nil {
			return "", err
		}
	}
	if err := p.fence(true); err != nil {
		return "", err
	}
	if p.rank != 0 {
		reply, err := p.call("get", pmixCommand(pmixGet).one().text(p.namespace).one().u32(0).count(0).one().text(pmixKey))
		if err != nil {
			return "", err
		}
		if value, err = parsePMIxValue(reply); err != nil {
			return "", err
		}
	}
	return value, p.fence(false) // without it, a get can hang when rank 0 runs ahead
}

func parsePMIxValue(reply []byte) (string, error) {
	_, after, _ := bytes.Cut(reply, []byte(pmixMarker))
	value, _, ended := bytes.Cut(after, []byte{0})
	if !ended {
		return "", errors.New("PMIx get: the reply lacks rank 0's address")
	}
	return string(value), nil
}

func (p *pmix) abort(code int, reason string) {
	p.timeout = abortWait
	_, _ = p.exchange(pmixCommand(pmixAbort).one().u32(uint32(code)).one().text(reason).count(0)) // we exit in any case
}

func (p *pmix) finalize() error {
	defer func() { _ = p.conn.Close() }()
	if _, err := p.call("finalize", pmixCommand(pmixFinalize)); !errors.Is(err, io.EOF) { // older servers just hang up
		return err
	}
	return nil
}
