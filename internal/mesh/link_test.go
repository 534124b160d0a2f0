package mesh

import (
	"errors"
	"net"
	"testing"

	"github.com/mpiwire/mpiwire/bootstrap"
)

func connected(t *testing.T) (a, b net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	if a, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		b, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func TestAConnectionThatEndsUnsettledLeavesRoomForAnother(t *testing.T) {
	var ranks [2]*Mesh
	for rank := range ranks {
		ranks[rank] = New(&bootstrap.Job{Rank: rank, Size: 2})
		ranks[rank].world = &bootstrap.World{Directory: make(bootstrap.Directory, 2)}
	}
	lower, relay := connected(t)
	_ = relay.Close()
	if _, err := ranks[0].decide(lower, 1); !errors.Is(err, errRedial) {
		t.Fatalf("got %v, want a redial", err)
	}
	lower, higher := connected(t)
	go func() {
		if link, _ := ranks[1].obey(higher); link != nil {
			link.Close()
		}
	}()
	link, err := ranks[0].decide(lower, 1)
	if link == nil {
		t.Fatalf("the second connection was not kept: %v", err)
	}
	link.Close()
}
