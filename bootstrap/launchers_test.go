package bootstrap

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// makeApinfo lays out a file whose header has extra bytes, as version 5's has.
func makeApinfo(version uint32, extra int, nodeOfRank []uint32, nodes ...string) []byte {
	native := binary.NativeEndian
	file := make([]byte, 136+extra)
	native.PutUint32(file, version)
	section := func(at, size, count int) {
		native.PutUint64(file[at:], uint64(size))
		native.PutUint64(file[at+8:], uint64(len(file)))
		native.PutUint32(file[at+16:], uint32(count))
	}
	section(apinfoPEs, 12, len(nodeOfRank))
	for _, node := range nodeOfRank {
		file = native.AppendUint32(append(file, make([]byte, 8)...), node)
	}
	section(apinfoNodes, 68, len(nodes))
	for _, name := range nodes {
		file = append(native.AppendUint32(file, 0xffffffff), append([]byte(name), make([]byte, 64-len(name))...)...)
	}
	native.PutUint64(file[8:], uint64(len(file)))
	return file
}

func TestFluxCrayPALS(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libpals_apinfo")
	if err := os.WriteFile(path, makeApinfo(5, 48, []uint32{1, 1, 0}, "x1", "x2"), 0o600); err != nil {
		t.Fatal(err)
	}
	job, err := Detect(envOf("PALS_RANKID=2 PALS_APID=99 PMI_CONTROL_PORT=11998,11999 PMI_SHARED_SECRET=1234 PALS_APINFO=" + path))
	if err != nil {
		t.Fatal(err)
	}
	if want := "pals 2/3 [x2] [11998 11999] local=false shm={0 2}"; describe(job) != want || job.Secret != "1234" {
		t.Errorf("got %s with secret %q, want %s", describe(job), job.Secret, want)
	}
	job, err = Detect(envOf("PALS_RANKID=2 PALS_APID=99 PMI_CONTROL_PORT=11998 PMI_CONTROL_FD=7 PMI_SHARED_SECRET=1 PALS_APINFO=" + path))
	if err != nil || len(job.Root.Ports) != rootPortChoices || slices.Contains(job.Root.Ports, 11998) {
		t.Errorf("with the port held open, got %v, %v", job.Root.Ports, err)
	}
}

func TestFluxSimplePMI(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	server, last := os.NewFile(uintptr(fds[0]), "flux"), make(chan string, 1)
	go func() {
		defer func() { _ = server.Close() }()
		replies := map[string]string{
			"cmd=init pmi_version=1 pmi_subversion=1": "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1",
			"cmd=get_my_kvsname":                      "cmd=my_kvsname rc=0 kvsname=ƒ2Ab",
			"cmd=barrier_in":                          "cmd=barrier_out rc=0",
			"cmd=get kvsname=ƒ2Ab key=" + pmiKey:      "cmd=get_result rc=0 value=KEY,far,tcp://10.0.0.1:5,tcp://127.0.0.1:5 found=TRUE",
			"cmd=finalize":                            "cmd=finalize_ack rc=0",
		}
		var request string
		for lines := bufio.NewScanner(server); lines.Scan(); {
			request = lines.Text()
			_, _ = fmt.Fprintln(server, replies[request])
		}
		last <- request
	}()
	job, err := Detect(envOf(fmt.Sprintf("FLUX_JOB_SIZE=2 FLUX_TASK_RANK=1 PMI_RANK=1 PMI_SIZE=2 PMI_FD=%d", fds[1])))
	if err != nil {
		t.Fatal(err)
	}
	uris, err := job.shareRoot("near", nil)
	if err != nil || fmt.Sprint(uris) != "[tcp://10.0.0.1:5]" || job.Secret != "KEY" {
		t.Errorf("got %v with secret %q, %v", uris, job.Secret, err)
	}
	if job.Abort(1, 42, ""); <-last != "cmd=finalize" {
		t.Error("Flux was told to abort, which loses the code")
	}
}

func TestNodeLists(t *testing.T) {
	for list, want := range map[string]string{
		"n[08-10,7]": "[n08 n09 n10 n7]", "a,r[1-2]n[1,3]x": "[a r1n1x r1n3x r2n1x r2n3x]",
		"": "[]", "n[1": "[]", "n]": "[]", "n[3-1]": "[]", "n[1-999999999]": "[]", "a,,b": "[]",
	} {
		if nodes, err := ExpandNodeList(list); fmt.Sprint(nodes) != want || (err != nil) != (want == "[]") {
			t.Errorf("%q gave %v, %v", list, nodes, err)
		}
	}
}

func FuzzNodeList(f *testing.F) {
	f.Add("a,r[1-2]n[01,3]x")
	f.Fuzz(func(t *testing.T, list string) {
		if nodes, err := ExpandNodeList(list); err == nil && (len(nodes) == 0 || len(nodes) > MaxSize || strings.ContainsAny(nodes[0], "[],")) {
			t.Fatalf("%q gave %d nodes", list, len(nodes))
		}
	})
}

func FuzzApinfo(f *testing.F) {
	f.Add(makeApinfo(1, 0, []uint32{0, 1}, "a", "b"))
	f.Fuzz(func(t *testing.T, file []byte) {
		if info, err := parseApinfo(file); err == nil && (info.ranks < 1 || info.ranks > len(file) || info.rootHost == "") {
			t.Fatalf("accepted %+v", info)
		}
	})
}

func FuzzPMI(f *testing.F) {
	f.Add("cmd=get_result rc=0 value=a=b found=TRUE")
	f.Fuzz(func(t *testing.T, line string) {
		if reply, err := parsePMIReply(line, "get_result"); err == nil && !strings.Contains(line, reply["value"]) {
			t.Fatalf("%q gave %v", line, reply)
		}
	})
}

func FuzzPMIx(f *testing.F) {
	body := pmixBuffer{}.text("pmix.job.size").raw(0, 0x0e).u32(4).text(pmixMarker + "value")
	f.Add([]byte(pmixBuffer{}.u32(0).u32(101).u32(uint32(len(body))).u32(0).raw(body...)))
	f.Fuzz(func(t *testing.T, stream []byte) {
		reply, _ := readPMIxReply(bytes.NewReader(stream), 101)
		_, _ = parsePMIxSize(reply)
		if value, err := parsePMIxValue(reply); err == nil && !bytes.Contains(stream, []byte(pmixMarker+value+"\x00")) {
			t.Fatalf("made up %q", value)
		}
	})
}
