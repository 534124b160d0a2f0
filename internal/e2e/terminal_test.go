package e2e

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

// habit is something that people do at a terminal: keys, what must then appear, more keys, and so on.
// $RUN starts two ranks, and $LABEL is the flag that labels their output. The terminal shows what is
// typed too, so "" splits a word that is looked for.
type habit struct {
	name  string
	steps []string
	hydra bool // it works there too
}

const (
	ctrlC, ctrlZ, ctrlBackslash = "\x03", "\x1a", "\x1c"

	// helpers tell the states of the processes whose ids are in the file pids.
	helpers = `states() { for p in $(cat pids); do sed -n 's/^State:.\([^Z]\).*/\1/p' /proc/$p/status; done 2>/dev/null | tr -d '\n'; }
until_states() { until [ "$(states)" = "$1" ]; do sleep 0.05; done; echo "sta""tes are"; }
`
	sleepers = `$RUN sh -c 'echo $$ >>pids; echo "u""p"; exec sleep 600'` + "\n"
	bothUp   = `(?s)up\r.*up\r`
)

func passes(sig syscall.Signal, hydra bool) habit {
	return habit{"passes on " + sig.String(), []string{
		fmt.Sprintf("$RUN $RANKS signals %d </dev/null &\n", sig), "listening", fmt.Sprintf("kill -%d $!\n", sig), `counted \[1 1]`,
	}, hydra}
}

var habits = []habit{
	{"a job runs in the background", []string{`$RUN sh -c 'sleep 0.3; echo "do""ne"' &` + "\n", `(?s)done\r.*done\r`}, true},
	{"a job in the background leaves what is typed ahead", []string{
		`$RUN sleep 0.3 & wait $!; echo "status $?"; read x; echo "got $x."` + "\nit\n", `status 0\s+got it\.`,
	}, true},
	{"a job in the background stops for input, and fg gives it that", []string{
		`$RUN sh -c 'read x && echo "got $x."; true' & echo $! >pids; until_states T` + "\n", "states are", "fg\n", "read x", "it\n", `got it\.`,
	}, false},
	{"rank 0 has the terminal", []string{`$RUN sh -c 'test -t 0 && echo "t""ty"; true'` + "\n", `tty\r`}, false},
	{"Ctrl-C reaches each rank once", []string{"$RUN $RANKS signals 2\n", "listening", ctrlC, `counted \[1 1]`}, true},
	{"Ctrl-C ends the job", []string{sleepers, bothUp, ctrlC, "ready>", `echo "status $?"; until_states ""` + "\n", `(?s)status 130.*states are`}, false},
	{"Ctrl-\\ reaches each rank once", []string{"$RUN $RANKS signals 3\n", "listening", ctrlBackslash, `counted \[1 1]`}, true},
	{"a signal for the launcher alone reaches each rank once", []string{"$RUN $RANKS signals 10 &\n", "listening", "kill -USR1 $!\n", `counted \[1 1]`}, true},
	{"a signal for the whole job reaches each rank once", []string{"$RUN $RANKS signals 10 &\n", "listening", "kill -USR1 -$!\n", `counted \[1 1]`}, true},
	{"Ctrl-Z stops every rank, and bg lets them go on", []string{
		sleepers, bothUp, ctrlZ, "Stopped", "until_states TT\n", "states are", "bg; until_states SS\n", "states are",
	}, false},
	{"Ctrl-Z stops a job whose reader has stalled", []string{
		`$RUN $LABEL sh -c 'echo $$ >>pids; exec yes' | (sleep 0.5; echo "fu""ll"; exec sleep 600)` + "\n", "full", ctrlZ, "Stopped", "until_states TT\n", "states are",
	}, false},
	{"Ctrl-Z works again after fg", []string{
		sleepers, bothUp, ctrlZ, "Stopped", "until_states TT; (until_states SS &) ; fg\n", "(?s)states are.*states are", ctrlZ, "Stopped", "until_states TT\n", "states are",
	}, false},
	{"a rank that is killed leaves the terminal's modes", []string{
		`$RUN sh -c 'stty -echo 2>/dev/null || exit 0; kill -9 $$'; stty -a` + "\n", ` echo echoe`,
	}, true},
	{"nohup keeps a job through a hang-up", []string{
		`nohup $RUN sh -c 'echo >>pids; until [ -e go ]; do sleep 0.05; done; echo "al""ive"' >out 2>&1 &` + "\n" +
			`until [ "$(cat pids | wc -l)" = 2 ]; do sleep 0.05; done; kill -HUP -$!; sleep 0.5; touch go; wait; cat out` + "\n", `alive\s+alive`,
	}, true},
	{"a loop keeps its input", []string{`seq 3 | while read x; do $RUN sleep 0.1; printf "<$x>"; done` + "\n", "<1><2><3>"}, false},
	{"a line with no end appears", []string{`$RUN $LABEL sh -c 'printf "5""0%%"; exec sleep 600'` + "\n", `\] 50%`}, true},
	{"nothing that detaches outlives the job", []string{
		`$RUN sh -c '(setsid sh -c "echo \$\$ >>pids; exec sleep 600" <&- >&- 2>&- &); until [ -s pids ]; do sleep 0.05; done'; until_states ""` + "\n", "states are",
	}, false},
	{"nothing outlives a job whose whole group is killed", []string{
		`$RUN setsid -w sh -c 'echo $$ >>pids; echo "u""p"; exec sleep 600' &` + "\n", bothUp, `kill -9 -$!; until_states ""` + "\n", "states are",
	}, false},
	passes(syscall.SIGTERM, true), passes(syscall.SIGHUP, false), passes(syscall.SIGUSR1, true), passes(syscall.SIGUSR2, false),
	passes(syscall.SIGALRM, true), passes(syscall.SIGABRT, false),
}

// holds tries the habit. What is expected to fail gets little time to.
func (h habit) holds(t *testing.T, host *testhost.Host, expected bool, env ...string) {
	terminal := host.Terminal(t, append(env, "RANKS="+ranks)...)
	terminal.Type(helpers + `echo "se""t"` + "\n")
	terminal.Shows(`set\s+ready>`, testhost.Patience)
	limit, held := map[bool]time.Duration{true: testhost.Patience, false: 2 * time.Second}[expected], true
	for i := 0; held && i < len(h.steps); i += 2 {
		terminal.Type(h.steps[i])
		held = terminal.Shows(h.steps[i+1], limit)
	}
	if held != expected {
		t.Errorf("it holds: %v, want %v:\n%s", held, expected, terminal.Output())
	}
}

func TestTerminalHabits(t *testing.T) {
	testhost.NeedRoot(t, *hydra, "setsid")
	host := testhost.NewNetwork(t).Host("fry")
	var all sync.WaitGroup
	for _, h := range habits {
		t.Run(h.name, func(t *testing.T) { h.holds(t, host, true, "RUN="+mpiwire+" run -n 2", "LABEL=-label-io") })
		all.Go(func() {
			t.Run(h.name+" under Hydra", func(t *testing.T) { h.holds(t, host, h.hydra, "RUN="+*hydra+" -n 2", "LABEL=-prepend-rank") })
		})
	}
	all.Wait()
}

func TestATerminalWithRemoteRanks(t *testing.T) {
	fry, _, launcher, _ := sshCluster(t)
	for _, h := range []habit{
		{name: "input waits for the foreground", steps: []string{
			`$RUN sh -c 'echo "u""p"; read x && echo "got $x."; true' &` + "\n", bothUp, "fg\n", "read x", "it\n", `got it\.`,
		}},
		{name: "Ctrl-C reaches each rank once", steps: []string{"$RUN $RANKS signals 2\n", "listening", ctrlC, `counted \[1 1]`}},
		{name: "a line with no end appears", steps: []string{`$RUN sh -c 'printf "5""0%%"; exec sleep 600'` + "\n", `50%`}},
		{name: "Ctrl-Z stops every rank", steps: []string{
			`$RUN sh -c 'echo "u""p"; while :; do echo >>ticks; sleep 0.02; done'` + "\n", bothUp, ctrlZ, "Stopped",
			`until rm -f ticks; sleep 0.5; [ ! -e ticks ]; do :; done; bg; until [ -e ticks ]; do sleep 0.05; done; echo "ag""ain"` + "\n", "again",
		}},
	} {
		t.Run(h.name, func(t *testing.T) { h.holds(t, fry, true, "RUN="+strings.Join(launcher, " ")+" -hosts jazz,fry") })
	}
}
