package bootstrap

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
)

func readPALS(env Env, job *Job) error {
	path, err := env.require("PALS_APINFO")
	if err != nil {
		return err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("PALS_APINFO: %w", err)
	}
	info, err := parseApinfo(content)
	if err != nil {
		return fmt.Errorf("PALS_APINFO=%s: %w", path, err)
	}
	job.Size, job.Root.Hosts, job.Root.Local = info.ranks, []string{info.rootHost}, info.nodes == 1
	if job.Rank, err = env.number("PALS_RANKID", 0, job.Size-1); err != nil {
		return err
	}
	id, err := env.require("PALS_APID")
	if err != nil {
		return err
	}
	job.ID = "pals " + id
	if env.Has("PMI_CONTROL_FD") { // PALS itself holds the reserved ports open
		job.derivePorts()
	} else if err := job.choosePorts(env, "PMI_CONTROL_PORT"); err != nil {
		return err
	}
	job.Secret += env.Get("PMI_SHARED_SECRET")
	return job.useKeyFile(env)
}

type apinfo struct {
	ranks, nodes int
	rootHost     string
}

// Offsets in an apinfo file, which is native-endian. Later versions only append to its header.
const (
	apinfoPEs      = 64 // a section: uint64 element size, uint64 offset, int32 count
	apinfoNodes    = 88
	apinfoHeader   = 112
	peNodeIndex    = 8 // of three int32
	peSize         = 12
	nodeName       = 4 // after an int32
	nodeNameLength = 64
)

func parseApinfo(file []byte) (info apinfo, err error) {
	if len(file) < apinfoHeader {
		return info, errors.New("it is too short for an apinfo header")
	}
	pe, ranks, err := apinfoElement(file, apinfoPEs, 0, peSize)
	if err != nil {
		return info, fmt.Errorf("its ranks: %w", err)
	}
	index := binary.NativeEndian.Uint32(pe[peNodeIndex:])
	node, nodes, err := apinfoElement(file, apinfoNodes, uint64(index), nodeName+nodeNameLength)
	if err != nil {
		return info, fmt.Errorf("its nodes: %w", err)
	}
	name, _, _ := bytes.Cut(node[nodeName:], []byte{0})
	if len(name) == 0 {
		return info, errors.New("rank 0's node has no name")
	}
	return apinfo{ranks, nodes, string(name)}, nil
}

// apinfoElement returns the first size bytes of one element of a section, and the section's count.
func apinfoElement(file []byte, section int, index, size uint64) ([]byte, int, error) {
	stride, offset := binary.NativeEndian.Uint64(file[section:]), binary.NativeEndian.Uint64(file[section+8:])
	count := uint64(binary.NativeEndian.Uint32(file[section+16:]))
	if total := uint64(len(file)); stride < size || offset > total || count > (total-offset)/stride {
		return nil, 0, fmt.Errorf("%d elements of %d bytes at offset %d do not fit the file", count, stride, offset)
	}
	if index >= count {
		return nil, 0, fmt.Errorf("there is no element %d among %d", index, count)
	}
	return file[offset+index*stride:][:size], int(count), nil
}
