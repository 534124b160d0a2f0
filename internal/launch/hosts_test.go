package launch

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

func TestHostFilesAsPeopleSaveThem(t *testing.T) {
	for _, file := range []string{
		"a:2\nb\n",
		"\ufeff# the cluster\r\n\r\n  A 2  \r\n\tb # spare\r\n",
		"a slots=2 max_slots=8\nb SLOTS = 1",
		"a\ra\rb\r",
		"a : 2\nb max-slots=1\n",
		"\xff\xfea\x00:\x002\x00\n\x00b\x00",
	} {
		if hosts, err := ParseHostFile(strings.NewReader(file)); err != nil || fmt.Sprint(hosts) != "[{a 2} {b 1}]" {
			t.Errorf("%q gave %v, %v", file, hosts, err)
		}
	}
	if hosts, err := ParseHosts("Ann@a:2, [fd00::1]:3,fd00::2,"); fmt.Sprint(hosts) != "[{Ann@a 2} {fd00::1 3} {fd00::2 1}]" {
		t.Errorf("got %v, %v", hosts, err)
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for _, line := range []string{"-oProxyCommand=x", "a:0", "a:two", "a:2 3", "a b", "a;b", "a slots=", "a gpus=1", "$(a)"} {
		if _, err := ParseHostFile(strings.NewReader("ok\n\n" + line)); err == nil || !strings.HasPrefix(err.Error(), "line 3") {
			t.Errorf("%q gave %v", line, err)
		}
	}
}

func TestRanksFillSlotsAndWrap(t *testing.T) {
	places, err := (&Job{Hosts: []Host{{"a", 2}, {"b", 1}}, Ranks: 4}).place()
	if want := "[{a 0 0 3} {a 1 0 3} {b 0 2 2} {a 2 0 3}]"; fmt.Sprint(places) != want {
		t.Errorf("got %v, %v; want %s", places, err, want)
	}
}

func TestLabelsKeepLinesWhole(t *testing.T) {
	var out bytes.Buffer
	o := newOutput(&out, &out, true, nil)
	for i, piece := range []string{"a", "x\ny", "b\nc", "z\n"} {
		o.write(event{Kind: eventStdout, Rank: i % 2, Data: []byte(piece)})
	}
	if o.flush(0); out.String() != "[1] x\n[0] ab\n[1] yz\n[0] c\n" {
		t.Errorf("got %q", out.String())
	}
}

func FuzzHostFile(f *testing.F) {
	f.Add("a:2\n[::1]:3\nu@b slots=4 # x")
	f.Fuzz(func(t *testing.T, file string) {
		hosts, _ := ParseHostFile(strings.NewReader(file))
		for _, host := range hosts {
			if host.Slots < 1 || host.Name == "" || host.Name[0] == '-' || strings.ContainsAny(host.Name, " \t'\"$`;") {
				t.Fatalf("accepted %+v", host)
			}
		}
	})
}
