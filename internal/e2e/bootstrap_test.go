package e2e

import (
	"crypto/rand"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func TestNetpipeBetweenTwoHosts(t *testing.T) {
	fry, jazz := twoHosts(t)
	const line = "MPICH_JOBID=fry.123 MPICH_IPROC=%d MPICH_NPROC=2 %s %s -quick -u 4096"
	for range 2 { // the same id and port work again at once
		second := jazz.Start(words(line, 1, "MPICH_ROOTHOST=fry:12345", netpipe)...)
		first := fry.Start(words(line, 0, "MPICH_EXTRA=extra MPICH_ROOT=fry:12345", netpipe)...).Exits(0, "fry to jazz over tcp", "no secret")
		second.Exits(0)
		if _, err := os.Stat(first.Dir() + "/extra"); err == nil {
			t.Error("MPICH_EXTRA was written although a port was given")
		}
	}
}

func TestNetpipeOnOneHost(t *testing.T) {
	fry, _ := twoHosts(t)
	for env, transport := range map[string]string{"MPICH_SHM_LOW=0 MPICH_SHM_HIGH=1": "shm", "": "tcp"} {
		onHosts([]*testhost.Host{fry, fry}, "MPICH_ROOT=fry:12345 %s %s -quick -u 4096", env, netpipe).succeeds(t)[0].Await("fry to fry over " + transport)
	}
}

func TestMandelOnTwoHosts(t *testing.T) {
	fry, jazz := twoHosts(t)
	var j job
	for rank, host := range []*testhost.Host{fry, fry, jazz, jazz} {
		j = append(j, host.Start(words("MPICH_JOBID=j MPICH_NPROC=4 MPICH_ROOT=fry:12345 MPICH_IPROC=%d MPICH_SHM_LOW=%d MPICH_SHM_HIGH=%d %s -size 500x300",
			rank, rank&2, rank|1, mandel)...))
	}
	j.succeeds(t)[0].Await(`1 +fry +shm +[1-9].*\n2 +jazz +tcp +[1-9]`)
	alone := start(t, "%s run -n 1 %s -size 500x300", mpiwire, mandel).Exits(0)
	if readFile(t, j[0].Dir(), "mandel.png") != readFile(t, alone.Dir(), "mandel.png") {
		t.Error("the picture differs from that of one rank")
	}
}

func TestARangeAcrossHostsWarnsOnceAndUsesTCP(t *testing.T) {
	fry, jazz := twoHosts(t)
	j := onHosts([]*testhost.Host{fry, jazz, jazz}, "MPICH_ROOT=fry:1 MPICH_SHM_LOW=0 MPICH_SHM_HIGH=2 %s hello -all", mpiwire).succeeds(t)
	if j[0].Await("1 by shm, 2 by tcp"); strings.Count(j[0].Output(), "cannot share memory") != 1 {
		t.Errorf("want one warning:\n%s", j[0].Output())
	}
}

func TestRanksThatContradictEachOther(t *testing.T) {
	root, env := startRoot(t, 3, "MPIWIRE_DEBUG=1 "+mpiwire+" hello")
	first := start(t, "%s MPICH_IPROC=1 %s hello", env, mpiwire)
	root.Await("rank joined")
	for _, p := range (job{root, first, start(t, "%s MPICH_IPROC=1 %s hello", env, mpiwire)}) {
		p.Exits(1, "rank 1 is claimed twice")
	}
	root, env = startRoot(t, 2, mpiwire+" hello")
	for _, p := range (job{root, start(t, "%s MPICH_IPROC=1 MPICH_NPROC=3 %s hello", env, mpiwire)}) {
		p.Exits(1, "rank 1 says that the job has 3 ranks, and rank 0 says 2")
	}
}

func TestATimeOutNamesWhoIsMissing(t *testing.T) {
	t.Parallel()
	root, env := startRoot(t, 6, "MPIWIRE_TIMEOUT=7 "+mpiwire+" hello")
	member := start(t, "%s MPICH_IPROC=2 %s hello", env, mpiwire)
	root.Exits(1, "still waiting for ranks 1, 3-5", "gave up after 7s .* on ranks 1, 3-5")
	member.Exits(1, "still waiting", "on ranks 1, 3-5")
	start(t, "%s MPICH_IPROC=2 MPIWIRE_TIMEOUT=0.2 %s hello", env, mpiwire).Exits(1, `could not reach rank 0 .*tcp://localhost:\d+: .*refused`)
}

func TestADeathDuringInit(t *testing.T) {
	for victim := range 2 {
		root, env := startRoot(t, 4, "MPIWIRE_DEBUG=1 "+mpiwire+" hello")
		j := job{root, start(t, "%s MPICH_IPROC=1 %s hello", env, mpiwire), start(t, "%s MPICH_IPROC=2 %s hello", env, mpiwire)}
		root.Await("(?s)rank joined.*rank joined")
		j[victim].Signal(syscall.SIGKILL)
		for _, p := range (job{j[1-victim], j[2]}) {
			p.Exits(1, words("peer.rank.%d:.died.during.Init", victim)...)
		}
	}
}

// pester connects to one of our listeners as strangers of every kind, and leaves them connected.
func pester(t *testing.T, network, address string) {
	t.Helper()
	junk := make([]byte, 4000)
	_, _ = rand.Read(junk)
	for i := range 400 {
		conn, err := net.Dial(network, address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = conn.Write([][]byte{nil, []byte("mpiw"), junk, []byte("mpiwire\n\x63\x00\x00\x000123456789abcdef")}[i%4])
		if i%10 == 0 {
			_ = conn.Close()
		}
	}
}

func TestStrangersNeitherStallNorJoin(t *testing.T) {
	const shm = "MPICH_SHM_LOW=0 MPICH_SHM_HIGH=1 "
	root, env := startRoot(t, 3, "MPIWIRE_SECRET=right "+shm+ranks+" talk on-cue")
	rootAddress := "127.0.0.1:" + env[strings.LastIndexByte(env, '=')+1:]
	pester(t, "tcp", rootAddress)
	start(t, "%s MPICH_IPROC=1 MPIWIRE_SECRET=wrong %s hello", env, mpiwire).Exits(1, "another MPIWIRE_SECRET")
	start(t, "%s MPICH_IPROC=1 MPIWIRE_SECRET=right MPICH_JOBID=other %s hello", env, mpiwire).Exits(1, "another job")
	start(t, "%s MPICH_IPROC=0 MPICH_JOBID=other %s hello", env, mpiwire).Exits(1, "does another job.*have the port")
	j := job{
		root, start(t, "%s MPICH_IPROC=1 MPIWIRE_SECRET=right %s %s talk on-cue", env, shm, ranks),
		start(t, "%s MPICH_IPROC=2 MPIWIRE_SECRET=right %s talk on-cue", env, ranks),
	}.ready()
	if conn, err := net.Dial("tcp", rootAddress); err == nil {
		_ = conn.Close()
		t.Error("the root's port is still open")
	}
	uris := root.Await(`shm://(\S+) tcp://(127\S+)\]`)
	pester(t, "unix", "@"+uris[1])
	pester(t, "tcp", uris[2])
	if open, _ := os.ReadDir(words("/proc/%d/fd", root.Pid())[0]); len(open) > 100 {
		t.Errorf("strangers hold %d descriptors", len(open))
	}
	j.cue().succeeds(t)
}

func TestAChildOfARankIsAJobOfItsOwn(t *testing.T) {
	start(t, "%s run -n 2 %s child parent", mpiwire, ranks).Exits(0, "parent is rank 1 of 2", "(?s)child is rank 0 of 1.*child is rank 0 of 1")
}
