package testhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Network is some hosts and the bridges between them. It all ends with the test, or its process.
type Network struct {
	t       testing.TB
	folder  string
	hub     *Host
	bridges map[string]bool
	ports   int
}

// Host has its own network, name and /etc/hosts.
type Host struct {
	Name    string
	network *Network
	holder  *Process
}

// NewNetwork returns an empty network, or skips the test.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	NeedRoot(t, "ip", "nsenter", "unshare")
	if output, err := exec.Command("unshare", "--net", "--mount", "true").CombinedOutput(); err != nil {
		Skip(t, fmt.Sprintf("needs to make namespaces: %s", output))
	}
	n := &Network{t: t, folder: t.TempDir(), bridges: map[string]bool{}}
	n.hub = n.Host("hub")
	return n
}

// Host adds a host that has only loopback. As on Debian, its own name means 127.0.1.1 to it.
func (n *Network) Host(name string) *Host {
	n.t.Helper()
	const script = `cd "$1" && printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$2" >"$2.hosts" &&
		sed 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf >"$2.nss" && mount --bind "$2.nss" /etc/nsswitch.conf &&
		mount --bind "$2.hosts" /etc/hosts && echo "$2" >/proc/sys/kernel/hostname && ip link set lo up &&
		echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad && echo ready && exec cat`
	cmd := Command("sh", "-c", script, "holder", n.folder, name)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWNS}
	if _, err := cmd.StdinPipe(); err != nil {
		n.t.Fatal(err)
	}
	h := &Host{Name: name, network: n, holder: Start(n.t, cmd)}
	h.holder.Await("ready")
	return h
}

// Plug gives the host an interface on the named bridge, with these addresses in CIDR form.
func (h *Host) Plug(iface, bridge string, addresses ...string) *Host {
	n := h.network
	n.t.Helper()
	if !n.bridges[bridge] {
		n.bridges[bridge] = true
		n.hub.Sh("ip link add %s type bridge mcast_snooping 0 && ip link set %[1]s up", bridge)
	}
	n.ports++
	n.hub.Sh("ip link add port%d type veth peer name %s netns %d && ip link set port%[1]d master %[4]s up", n.ports, iface, h.holder.Pid(), bridge)
	script := "ip link set " + iface + " addrgenmode none"
	for _, address := range addresses {
		script += " && ip address add " + address + " dev " + iface
	}
	h.Sh("%s && ip link set %s up", script, iface)
	// The kernel notes the carrier, and the bridge starts to forward, a moment later.
	Eventually(func() bool {
		return strings.Contains(h.Sh("ip link show %s", iface), "state UP") &&
			strings.Contains(n.hub.Sh("ip -d link show port%d", n.ports), "state forwarding")
	})
	return h
}

// Learn adds a name to the host's /etc/hosts.
func (h *Host) Learn(name, address string) {
	h.Sh("echo %s %s >>%s", address, name, filepath.Join(h.network.folder, h.Name+".hosts"))
}

// Enter is the words that run a command on the host.
func (h *Host) Enter() []string {
	return []string{"nsenter", "--target", strconv.Itoa(h.holder.Pid()), "--net", "--uts", "--mount", "--wd=."}
}

// Command is [Command] on this host.
func (h *Host) Command(words ...string) *exec.Cmd {
	program := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") })
	return Command(slices.Concat(words[:program], h.Enter(), words[program:])...)
}

// Start starts a [Command] on this host.
func (h *Host) Start(words ...string) *Process {
	h.network.t.Helper()
	return Start(h.network.t, h.Command(words...))
}

// Sh runs a script that must succeed, and returns its output.
func (h *Host) Sh(format string, args ...any) string {
	h.network.t.Helper()
	cmd := h.Command("sh", "-ec", "true; "+fmt.Sprintf(format, args...))
	cmd.Dir = os.TempDir()
	output, err := cmd.CombinedOutput()
	if err != nil {
		h.network.t.Fatalf("on %s, %s: %v\n%s", h.Name, cmd.Args[len(cmd.Args)-1], err, output)
	}
	return string(output)
}

// Sent is the bytes that have left by an interface.
func (h *Host) Sent(iface string) int {
	_, counters, _ := strings.Cut(h.Sh("cat /proc/net/dev"), " "+iface+":")
	sent, _ := strconv.Atoi(strings.Fields(counters)[8])
	return sent
}
