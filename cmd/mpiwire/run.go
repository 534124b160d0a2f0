package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/launch"
)

const runUsage = `Usage: mpiwire run [flags] PROGRAM [ARGS] [: -n N [flags] PROGRAM [ARGS]]...

Starts the ranks of a job. PROGRAM is an executable or, as with go run, a Go package.
Standard input goes to rank 0. The first rank to fail ends the job, and gives its exit status.
A colon starts another program of the same job, with its own -n, -env, -wdir and hosts.`

// runLine is what the command line has said so far.
type runLine struct {
	job       launch.Job
	globalEnv []string
	perHost   int

	app   launch.App // the one being read
	hosts launch.HostList
}

func run(args []string) {
	line := &runLine{job: launch.Job{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}}
	flags := cli.NewFlags("mpiwire run", runUsage)
	line.defineJobFlags(flags)
	line.defineAppFlags(flags)
	for more := true; more; {
		_ = flags.Parse(args) // it exits on an error
		var command []string
		command, args, more = cutCommand(flags.Args())
		if err := line.addApp(command, more); err != nil {
			cli.Misuse(flags, err)
		}
	}
	cli.Check(flags, line.applyDefaults())
	if ignored := line.hosts.Ignored; ignored != nil {
		fmt.Fprintf(os.Stderr, "mpiwire: ignoring the hosts' %s=\n", strings.Join(ignored, "=, "))
	}
	status, err := launch.Run(line.job)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
	}
	os.Exit(status)
}

// cutCommand takes the words up to a colon. A colon that is an argument has a backslash before it.
func cutCommand(args []string) (command, rest []string, more bool) {
	for i, arg := range args {
		if arg == ":" {
			return command, args[i+1:], true
		}
		if strings.TrimLeft(arg, `\`) == ":" {
			arg = arg[1:]
		}
		command = append(command, arg)
	}
	return command, nil, false
}

func (l *runLine) addApp(command []string, more bool) error {
	const escape = `; to pass a colon to a program, write '\:'`
	switch several := more || len(l.job.Apps) > 0; {
	case several && (len(command) == 0 || l.app.Ranks == 0 && len(l.hosts.Hosts) == 0):
		return errors.New("each side of a colon needs its own -n and a program" + escape)
	case len(command) == 0:
		return errors.New("name a program to run")
	}
	l.app.Command, l.app.Hosts = command, l.hosts.Hosts
	l.job.Apps, l.app, l.hosts.Hosts = append(l.job.Apps, l.app), launch.App{}, nil
	return nil
}

func (l *runLine) applyDefaults() error {
	first := &l.job.Apps[0]
	if len(first.Hosts) == 0 {
		slurm, err := l.hosts.AddAllocation(bootstrap.NewEnv(os.Environ()))
		if err != nil {
			return err
		}
		first.Hosts, l.job.Srun = l.hosts.Hosts, slurm && l.job.SSH == nil
	}
	if len(first.Hosts) == 0 {
		first.Ranks = cmp.Or(first.Ranks, l.perHost, runtime.GOMAXPROCS(0))
	}
	for i := range l.job.Apps {
		app := &l.job.Apps[i]
		if app.Env = slices.Concat(l.globalEnv, app.Env); l.perHost > 0 {
			app.Hosts = withSlots(app.Hosts, l.perHost)
		}
	}
	return nil
}

func (l *runLine) defineJobFlags(flags *flag.FlagSet) {
	job := &l.job
	flags.Func("shm-group", "let each `K` ranks share memory, and use TCP between the groups (default: a host's all)", setCount(&job.ShmGroup))
	flags.Func("ppn", "put `N` ranks on each host in its turn, in place of its slots", setCount(&l.perHost))
	flags.BoolVar(&job.Label, "label-io", false, "start each line of output with its rank")
	flags.BoolVar(&job.KeepGoing, "keep-going", false, "let the other ranks go on when one fails")
	flags.Func("x", "like -env, for all programs of the job: `NAME[=VALUE]`", addVariable(&l.globalEnv))
	flags.Func("bind-to", "`core|none`: core gives each rank one processor; none, the default, leaves them free", func(to string) error {
		if job.BindCores = strings.EqualFold(to, "core"); !job.BindCores && !strings.EqualFold(to, "none") {
			return errors.New("say core or none")
		}
		return nil
	})
	flags.Func("timeout", "end the job after this `time`, such as 90 or 10m, with each rank's report", func(text string) (err error) {
		job.Timeout, err = bootstrap.ParseDuration(text)
		return err
	})
	flags.Func("ssh", "the ssh client's `command`, with options of your own", func(command string) error {
		if job.SSH = strings.Fields(command); len(job.SSH) == 0 {
			return errors.New("it is empty")
		}
		return nil
	})
	alias(flags, "x", "genv")
}

func (l *runLine) defineAppFlags(flags *flag.FlagSet) {
	flags.Func("n", "the `number` of ranks (default: one for each processor, or for each slot of the hosts)", setCount(&l.app.Ranks))
	flags.StringVar(&l.app.Dir, "wdir", "", "the ranks' working `folder`")
	flags.Func("env", "set `NAME=VALUE` in the program's ranks, or with NAME alone, pass on its value here; may be repeated", addVariable(&l.app.Env))
	flags.Func("hosts", "run on this `list`, such as a:2,node[1-4]:2 (default: the batch system's, or this host)", l.hosts.AddList)
	flags.Func("hostfile", "run on the hosts in this `file`", l.hosts.AddPath)
	alias(flags, "n", "np")
	alias(flags, "hostfile", "f", "machinefile")
}

func setCount(count *int) func(string) error {
	return func(text string) (err error) {
		if *count, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || *count < 1 {
			return errors.New("it must be a whole number, and at least 1")
		}
		return nil
	}
}

func addVariable(env *[]string) func(string) error {
	return func(entry string) error {
		if name, _, isSet := strings.Cut(entry, "="); name == "" {
			return errors.New("the name is empty")
		} else if !isSet {
			value, found := os.LookupEnv(name)
			if !found {
				return errors.New("it is not set here; write NAME=VALUE")
			}
			entry += "=" + value
		}
		*env = append(*env, entry)
		return nil
	}
}

func alias(flags *flag.FlagSet, name string, aliases ...string) {
	for _, other := range aliases {
		flags.Var(flags.Lookup(name).Value, other, "the same as -"+name)
	}
}

// withSlots names each host once, with that many slots.
func withSlots(hosts []launch.Host, slots int) (distinct []launch.Host) {
	seen := map[string]bool{}
	for _, host := range hosts {
		if host.Slots = slots; !seen[host.Name] {
			seen[host.Name], distinct = true, append(distinct, host)
		}
	}
	return distinct
}
