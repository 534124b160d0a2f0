package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/bootstrap"
)

func parseFile(file string) (list HostList, err error) {
	err = list.AddFile(strings.NewReader(file))
	return list, err
}

func describe(hosts []Host) string { return strings.ReplaceAll(fmt.Sprint(hosts), " 0}", "}") }

func TestHostFilesAsPeopleSaveThem(t *testing.T) {
	for _, file := range []string{
		"a:2\nb\n",
		"\ufeff# the cluster\r\n\r\n  a 2  \r\n\tb # spare\r\n",
		"a slots=2 max_slots=8\nb SLOTS = 1",
		"a\rA\rb\r",
		"a : 2\nb max-slots=1\n",
		"\xff\xfea\x00:\x002\x00\n\x00b\x00",
		"a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,0:0,1\n",
		"a count=2\nb slots-max=1\n",
	} {
		if list, err := parseFile(file); err != nil || describe(list.Hosts) != "[{a 2} {b 1}]" || list.Ignored != nil {
			t.Errorf("%q gave %v, %v", file, list, err)
		}
	}
	list, err := parseFile("GPU[08-09, 3]:2 ifhn=ib0 binding=user:0,1 user=Ann\nb port=2222 IFHN=x\n")
	if want := "[{Ann@GPU08 2} {Ann@GPU09 2} {Ann@GPU3 2} {b 1 2222}]"; describe(list.Hosts) != want || fmt.Sprint(list.Ignored) != "[ifhn binding]" {
		t.Errorf("got %v, %v; want %s", list, err, want)
	}
}

func TestHostLists(t *testing.T) {
	for text, want := range map[string]string{
		"Ann@a:2, [fd00::1]:3,fd00::2,": "[{Ann@a 2} {fd00::1 3} {fd00::2 1}]",
		"node[1-2,4]:2,Big,big":         "[{node1 2} {node2 2} {node4 2} {Big 2}]",
		"r[1-2]n[1-2]":                  "[{r1n1 1} {r1n2 1} {r2n1 1} {r2n2 1}]",
		"[10.0.0.1]:2":                  "[{10.0.0.1 2}]",
		"n[2-1]":                        "[]",
		"n[1-99999999]":                 "[]",
	} {
		var list HostList
		if err := list.AddList(text); describe(list.Hosts) != want || (err != nil) != (want == "[]") {
			t.Errorf("%s gave %v, %v", text, list.Hosts, err)
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for _, line := range []string{
		"-oProxyCommand=x", "a:0", "a:two", "a:2 3", "a b", "a;b", "a slots=", "a gpus=1", "$(a)", "a user=-x", "a port=x", "a[1", "a,2",
	} {
		if _, err := parseFile("ok\n\n" + line); err == nil || !strings.HasPrefix(err.Error(), "line 3") {
			t.Errorf("%q gave %v", line, err)
		}
	}
}

func TestAllocations(t *testing.T) {
	file := filepath.Join(t.TempDir(), "nodes")
	if err := os.WriteFile(file, []byte("a\na\nb\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	const slurm = "SLURM_JOB_NODELIST=n[1-3] SLURM_JOB_CPUS_PER_NODE=8(x3) "
	for env, want := range map[string]string{
		"":                                      "[]",
		"PBS_NODEFILE=" + file:                  "[{a 2} {b 1}]",
		"LSB_DJOB_HOSTFILE=" + file:             "[{a 2} {b 1}]",
		"PE_HOSTFILE=" + file:                   "[{a 2} {b 1}]",
		slurm:                                   "[{n1 8} {n2 8} {n3 8}]",
		slurm + "SLURM_TASKS_PER_NODE=2(x2),1":  "[{n1 2} {n2 2} {n3 1}]",
		slurm + "SLURM_STEP_NUM_TASKS=4":        "[]",
		slurm + "SLURM_TASKS_PER_NODE=2,2,many": "no number of slots for n3",
		"PBS_NODEFILE=" + file + "x":            "PBS_NODEFILE: open",
	} {
		var list HostList
		_, err := list.AddAllocation(bootstrap.NewEnv(strings.Fields(env)))
		if err == nil && describe(list.Hosts) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, %v", env, list.Hosts, err)
		}
	}
}

func TestRanksFillSlotsAndWrap(t *testing.T) {
	job := Job{Apps: []App{{Hosts: []Host{{"a", 2, 0}, {"b", 1, 0}}, Ranks: 1}, {Ranks: 3}, {Hosts: []Host{{"c", 2, 0}}}}}
	places, err := job.place()
	if want := "[{a 0 0 3} {a 1 0 3} {b 1 2 2} {a 1 0 3} {c 2 4 5} {c 2 4 5}]"; fmt.Sprint(places) != want {
		t.Errorf("got %v, %v; want %s", places, err, want)
	}
}

func FuzzHostFile(f *testing.F) {
	f.Add("a:2\n[::1]:3\nu@b slots=4 # x\nn[1-3] user=u")
	f.Fuzz(func(t *testing.T, file string) {
		list, _ := parseFile(file)
		for _, host := range list.Hosts {
			if host.Slots < 1 || host.Name == "" || host.Name[0] == '-' || strings.ContainsAny(host.Name, " \t'\"$`;") {
				t.Fatalf("accepted %+v", host)
			}
		}
	})
}
