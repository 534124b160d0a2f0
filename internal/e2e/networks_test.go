package e2e

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

// threeHosts gives hosts 1 to 3 an interface with each of these addresses, where %d is the host's number.
func threeHosts(t testing.TB, addresses ...string) (hosts []*testhost.Host) {
	n := testhost.NewNetwork(t)
	for i := 1; i <= 3; i++ {
		var own []string
		for _, address := range addresses {
			own = append(own, fmt.Sprintf(address, i))
		}
		hosts = append(hosts, n.Host(fmt.Sprint("h", i)).Plug("eth0", "lan", own...))
	}
	return hosts
}

const v4, v6 = "192.0.2.%d/24", "2001:db8::%d/64"

func TestAddressFamilies(t *testing.T) {
	for name, c := range map[string]struct {
		addresses  []string
		root, link string
	}{
		"IPv4 with IPv6 off":     {[]string{v4}, "192.0.2.1:1", `192\.0\.2\.3`},
		"IPv6 only":              {[]string{v6}, "[2001:db8::1]:1", `\[2001:db8::3\]`},
		"both, rooted in IPv6":   {[]string{v4, v6}, "[2001:db8::1]:1", `\[2001:db8::3\]`},
		"link-local":             {[]string{"fe80::%d/64"}, "[fe80::1]:1", `\[fe80::3%eth0\]`},
		"link-local with a zone": {[]string{"fe80::%d/64"}, "[fe80::1%eth0]:1", `\[fe80::3%eth0\]`},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := threeHosts(t, c.addresses...)
			for _, host := range hosts {
				if c.addresses[len(c.addresses)-1] == v4 {
					host.Sh("echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
				}
			}
			onHosts(hosts, "MPICH_ROOT=%s %s talk", c.root, ranks).succeeds(t)[1].Await(`link 1-2 tcp cards=1 ` + c.link)
		})
	}
}

func TestTheRightAddressIsFound(t *testing.T) {
	testhost.NeedRoot(t, "nft")
	hosts := threeHosts(t, v4, "198.51.100.%d/24")
	for i, host := range hosts {
		host.Plug("docker0", fmt.Sprint("own", i), "172.17.0.1/16")
		if i > 0 { // the address that reaches the root drops packets from anybody else
			host.Sh(dropAll, "ip saddr { 192.0.2.2, 192.0.2.3 }")
		}
	}
	j := onHosts(hosts, "MPICH_ROOT=h1:1 MPIWIRE_PORTS=40000-40009 %s talk on-cue", ranks)
	time.Sleep(time.Second) // the root's name resolves late
	hosts[1].Learn("h1", "192.0.2.1")
	hosts[2].Learn("h1", "192.0.2.1")
	j.ready().cue().succeeds(t)[1].Await(`(?s)tcp://192.0.2.2:4000\d .*link 1-2 tcp cards=1 198\.51\.100\.3`)
}

func TestWhenNothingAnswersEachAddressIsListed(t *testing.T) {
	testhost.NeedRoot(t, "nft")
	hosts := threeHosts(t, v4, v6)[:2]
	j := onHosts(hosts, "MPICH_ROOT=192.0.2.1:1 MPIWIRE_PORTS=40000 %s talk on-cue", ranks).ready()
	hosts[1].Sh(`nft 'add table inet f; add chain inet f in { type filter hook input priority 0; }; add rule inet f in tcp dport 40000 reject with tcp reset'`)
	j[:1].cue()[0].Exits(1, `cannot reach it on h2: tcp://192.0.2.2:40000: .*refused; tcp6://\[2001:db8::2\]:40000: .*refused`)
}

func TestOnlyTheNetworkCanTimeAConnectionOut(t *testing.T) {
	testhost.NeedRoot(t, "nft")
	t.Parallel()
	dialIntoSilence := func() (job, *testhost.Host) {
		hosts := threeHosts(t, v4)[:2]
		j := onHosts(hosts, "MPICH_ROOT=192.0.2.1:1 MPIWIRE_PORTS=40000 %s talk on-cue", ranks).ready()
		hosts[1].Sh(dropAll, "tcp dport 40000")
		j[:1].cue()
		testhost.Eventually(func() bool { return hosts[0].Sh("ss -Ht state syn-sent") != "" })
		return j, hosts[1]
	}
	unanswered, _ := dialIntoSilence()
	stopped, host := dialIntoSilence()
	stopped[0].Signal(syscall.SIGSTOP)
	host.Sh("nft delete table inet cut")
	time.Sleep(9 * time.Second) // past the limit on connecting, which the kernel has done meanwhile
	stopped[0].Signal(syscall.SIGCONT)
	time.Sleep(500 * time.Millisecond) // or rank 1's own connection would hide a failure
	stopped[1:].cue()
	stopped.succeeds(t)
	unanswered[0].Exits(1, `cannot reach it on h2: tcp://192.0.2.2:40000: .*timed out`)
}

// twoCards joins two hosts by the networks of eth0 and eth1.
func twoInterfaces(t testing.TB) []*testhost.Host {
	fry, jazz := twoHosts(t)
	return []*testhost.Host{fry.Plug("eth1", "fast", "198.51.100.1/24"), jazz.Plug("eth1", "fast", "198.51.100.2/24")}
}

func TestComnicConfinesTraffic(t *testing.T) {
	hosts := twoInterfaces(t)
	hosts[0].Learn("own-fast", "198.51.100.1")
	hosts[1].Learn("own-fast", "198.51.100.2")
	for _, name := range []string{"eth1", "198.51.100.0/24", "own-fast"} {
		onHosts([]*testhost.Host{hosts[0], hosts[1], hosts[1]}, "MPICH_ROOT=fry:1 MPICH_COMNIC=%s %s talk", name, ranks).succeeds(t)
	}
	for _, host := range hosts {
		if slow, fast := host.Sent("eth0"), host.Sent("eth1"); slow > 100_000 || fast < 100*mib {
			t.Errorf("%s sent %d bytes by eth0, and %d by eth1", host.Name, slow, fast)
		}
	}
	onHosts(hosts[:1], "MPICH_COMNIC=198.51.100.1 %s hello", mpiwire).succeeds(t)
	onHosts(hosts[:1], "MPICH_COMNIC=ib0 %s hello", mpiwire)[0].Exits(1, `MPICH_COMNIC: "ib0" names no network interface.*eth0 \[192.0.2.1/24\] eth1`)
}

func shape(hosts []*testhost.Host, megabits ...int) {
	for iface, rate := range megabits {
		hosts[0].Sh("tc qdisc replace dev eth%d root tbf rate %dmbit burst 128kb latency 20ms", iface, rate)
	}
}

func TestTwoInterfacesShareLargeMessages(t *testing.T) {
	hosts := twoInterfaces(t)
	shape(hosts, 800, 800)
	onHosts(hosts, "MPICH_ROOT=fry:1 MPICH_COMNIC=eth0,eth1 %s talk", ranks).succeeds(t)[1].Await("link 1-0 tcp cards=2")
	if first, second := hosts[0].Sent("eth0"), hosts[0].Sent("eth1"); min(first, second) < 8*mib {
		t.Errorf("the interfaces carried %d and %d bytes", first, second)
	}
}

// BenchmarkCards sends 4 MiB messages over links of 400 and 100 Mbit/s.
func BenchmarkInterfaces(b *testing.B) {
	for _, c := range []struct {
		name, ifaces string
		second       int
	}{{"400", "eth0", 400}, {"100", "eth1", 100}, {"400+400", "eth0,eth1", 400}, {"400+100", "eth0,eth1", 100}} {
		b.Run(c.name, func(b *testing.B) {
			hosts := twoInterfaces(b)
			shape(hosts, 400, c.second)
			for b.Loop() {
				j := onHosts(hosts, "MPICH_ROOT=fry:1 MPICH_COMNIC=%s %s bandwidth", c.ifaces, ranks).succeeds(b)
				rate, _ := strconv.ParseFloat(j[0].Await(`(\S+) MB/s`)[1], 64)
				b.ReportMetric(rate, "MB/s")
			}
		})
	}
}

// cells is a dual-stack root, an IPv4-only rank and an IPv6-only rank.
func cells(t *testing.T) []*testhost.Host {
	n := testhost.NewNetwork(t)
	hosts := []*testhost.Host{
		n.Host("both").Plug("eth0", "lan", "192.0.2.1/24", "2001:db8::1/64"),
		n.Host("four").Plug("eth0", "lan", "192.0.2.2/24"), n.Host("six").Plug("eth0", "lan", "2001:db8::3/64"),
	}
	hosts[1].Learn("both", "192.0.2.1")
	hosts[2].Learn("both", "2001:db8::1")
	return hosts
}

func TestARouteJoinsTwoFamilies(t *testing.T) {
	j := onHosts(cells(t), "MPICH_ROOT=both:1 MPIWIRE_DEBUG=1 %s talk", ranks).succeeds(t)
	j[1].Await(`(?s)link made.*through rank 0.*link 1-2 tcp cards=1 through rank 0`)
	j[2].Await(`link 2-1 tcp cards=1 through rank 0`)
}

func TestARouteJoinsTwoSubnets(t *testing.T) {
	n := testhost.NewNetwork(t)
	hosts := []*testhost.Host{
		n.Host("both").Plug("eth0", "left", "192.0.2.1/24").Plug("eth1", "right", "198.51.100.1/24"),
		n.Host("a").Plug("eth0", "left", "192.0.2.2/24"), n.Host("b").Plug("eth0", "right", "198.51.100.3/24"),
	}
	hosts[1].Learn("both", "192.0.2.1")
	hosts[2].Learn("both", "198.51.100.1")
	hosts[1].Sh("ip route add default via 192.0.2.1") // which forwards nothing, so packets are lost
	onHosts(hosts, "MPICH_ROOT=both:1 %s talk", ranks).succeeds(t)[1].Await(`link 1-2 tcp cards=1 through rank 0`)
}

func TestWhenTheRelayDiesBothEndsHear(t *testing.T) {
	j := onHosts(cells(t), "MPICH_ROOT=both:1 %s outlive", ranks).ready()
	j[0].Signal(syscall.SIGKILL)
	j[1].Exits(3, "peer rank 2: ")
	j[2].Exits(3, "peer rank 1: ")
}
