package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

// sshCluster runs sshd on two hosts. It returns them, the launcher's command line,
// and the hosts' folder for temporary files.
func sshCluster(t testing.TB) (fry, jazz *testhost.Host, launcher []string, tmp string) {
	testhost.NeedRoot(t, "/usr/sbin/sshd", "ssh", "ssh-keygen")
	fry, jazz = twoHosts(t)
	dir, tmp := t.TempDir(), t.TempDir()
	fry.Sh("cd %s; ssh-keygen -q -t ed25519 -N '' -f host; ssh-keygen -q -t ed25519 -N '' -f user; echo \"* $(cat host.pub)\" >known", dir)
	server := writeFile(t, dir+"/sshd_config", fmt.Sprintf(
		"HostKey %s/host\nAuthorizedKeysFile %[1]s/user.pub\nPidFile none\nStrictModes no\nUsePAM yes\nSetEnv TMPDIR=%s HOME=%[1]s\n", dir, tmp))
	client := writeFile(t, dir+"/ssh_config", fmt.Sprintf("IdentityFile %s/user\nUserKnownHostsFile %[1]s/known\n", dir))
	for _, host := range []*testhost.Host{fry, jazz} {
		host.Sh("mount -t tmpfs none /run; mkdir /run/sshd")
		host.Start("/usr/sbin/sshd", "-D", "-e", "-f", server).Await("listening")
	}
	wrapper := writeFile(t, dir+"/ssh", "#!/bin/sh\necho \"ssh $$ $*\" >&2\nexec ssh -F "+client+` "$@"`)
	return fry, jazz, []string{mpiwire, "run", "-ssh", wrapper}, tmp
}

func TestSSH(t *testing.T) {
	fry, jazz, launcher, tmp := sshCluster(t)
	line := strings.Join(launcher, " ")
	checkLauncher(t, fry, "mpich", line+" -hosts fry:2,jazz:2")
	hostFile := writeFile(t, t.TempDir()+"/hosts", "fry slots=9\r\n\r\njazz\r\n")
	fry.Start(words("%s -f %s -ppn 1 -n 4 %s hello -all", line, hostFile, mpiwire)...).Exits(0, "2 by shm, 4 by tcp")
	nodes := writeFile(t, t.TempDir()+"/nodes", "jazz\njazz\nfry\n")
	fry.Start(words("PBS_NODEFILE=%s %s %s hello -all", nodes, line, mpiwire)...).Exits(0, "tasks 3, hosts 2", "1 by shm, 2 by tcp")
	fry.Start(words("%s -hosts jazz -n 1 %s whoami a : -hosts fry:2 %[2]s whoami b", line, ranks)...).Exits(0, "a 0/3", "b 2/3")
	fry.Start(words("%s -hosts fry,nowhere true", line)...).Exits(1, "host nowhere")

	// A program that jazz lacks, with arguments that a shell would spoil.
	private := t.TempDir()
	program := writeFile(t, private+"/show", "#!/bin/sh\nprintf '<%s>' \"$@\" \"$X\" \"$PWD\" \"$(cat)\"; echo \" $MPIWIRE_SECRET\"")
	jazz.Sh("mount -t tmpfs none %s", private)
	cmd := fry.Command(append(launcher, "-hosts", "jazz,fry", "-label-io", "-x", "X=$(x) y", "-wdir", "/usr", program, "a b", `'"`, "$HOME;", "")...)
	cmd.Stdin = strings.NewReader("typed")
	const shown = `<a b><'"><\$HOME;><><\$\(x\) y></usr>`
	run := testhost.Start(t, cmd).Exits(0, `\[1\] `+shown+"<>")
	if secret := run.Await(`\[0\] ` + shown + `<typed> (\w+)`)[1]; strings.Count(run.Output(), secret) != 2 {
		t.Errorf("the secret is on a command line:\n%s", run.Output())
	}
	emptied(t, tmp)
}

func TestASlowReaderGetsAllTheOutputOfAJobThatFails(t *testing.T) {
	t.Parallel()
	fry, _, launcher, _ := sshCluster(t)
	// Rank 1 fails once all have printed. Reading takes longer than the launcher gives a job to end.
	script := writeFile(t, t.TempDir()+"/rank", `#!/bin/sh
seq 10000; touch "$0.$MPICH_IPROC"
[ $MPICH_IPROC = 1 ] || exit 0
until [ "$(ls "$0".* | wc -l)" = 12 ]; do sleep 0.1; done; exit 7`)
	const read = `for i in $(seq 90); do dd bs=8k count=1 status=none; sleep 0.1; done; cat`
	line := fmt.Sprintf(`%s -hosts fry -n 12 -label-io %s 2>&1 | (%s) | grep -c '^\['`, strings.Join(launcher, " "), script, read)
	testhost.Start(t, fry.Command("sh", "-c", line)).Exits(0, "^120000\n$")
}

func TestNoRankSurvivesALostConnection(t *testing.T) {
	fry, _, launcher, tmp := sshCluster(t)
	for _, victim := range []string{"ssh", "launcher"} {
		run := fry.Start(append(launcher, "-hosts", "fry,jazz", ranks, "stuck", "tag")...)
		pids, pid := run.Await(`(?s)ready (\d+)\n.*ready (\d+)\n`), run.Pid()
		if victim == "ssh" {
			_, _ = fmt.Sscan(run.Await(`ssh (\d+) .* jazz `)[1], &pid)
		}
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil || run.Wait() == 0 {
			t.Fatalf("the job ended well (%v):\n%s", err, run.Output())
		}
		gone(t, pids[1])
		gone(t, pids[2])
		emptied(t, tmp)
	}
}
