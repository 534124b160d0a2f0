package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/launch"
)

const runUsage = `Usage: mpiwire run [flags] PROGRAM [ARGS]

Starts the ranks of a job. PROGRAM is an executable or, as with go run, a Go package.
Standard input goes to rank 0. The first rank to fail ends the job, and gives its exit status.`

func run(args []string) {
	job := launch.Job{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	flags := cli.NewFlags("mpiwire run", runUsage)
	defineJobFlags(flags, &job)
	defineHostFlags(flags, &job)
	perHost := flags.Int("ppn", 0, "ranks on each host in its turn, in place of its slots")
	ssh := flags.String("ssh", "ssh", "the ssh client's `command`, with options of your own")
	_ = flags.Parse(args) // it exits on an error
	job.Command, job.SSH = flags.Args(), strings.Fields(*ssh)

	flags.Visit(func(f *flag.Flag) {
		if count, ok := f.Value.(flag.Getter); ok && slices.Contains([]string{"n", "np", "ppn", "shm-group"}, f.Name) && count.Get().(int) < 1 {
			cli.Misuse(flags, fmt.Errorf("-%s must be at least 1", f.Name))
		}
	})
	if len(job.Command) == 0 || len(job.SSH) == 0 {
		cli.Misuse(flags, errors.New("name a program to run"))
	}
	if *perHost > 0 {
		job.Hosts = withSlots(job.Hosts, *perHost)
	}
	if len(job.Hosts) == 0 {
		if job.Ranks == 0 {
			job.Ranks = *perHost
		}
		if job.Ranks == 0 {
			job.Ranks = runtime.GOMAXPROCS(0)
		}
		if job.Dir != "" {
			_, err := os.Stat(job.Dir)
			cli.Check(flags, err)
		}
	}
	status, err := launch.Run(job)
	cli.Check(flags, err)
	os.Exit(status)
}

func defineJobFlags(flags *flag.FlagSet, job *launch.Job) {
	flags.IntVar(&job.Ranks, "n", 0, "the number of ranks (default: one for each processor, or for each slot of the hosts)")
	flags.IntVar(&job.ShmGroup, "shm-group", 0, "let each `K` ranks share memory, and use TCP between the groups (default: a host's all)")
	flags.BoolVar(&job.Label, "label-io", false, "start each line of output with its rank")
	flags.BoolVar(&job.KeepGoing, "keep-going", false, "let the other ranks go on when one fails")
	flags.StringVar(&job.Dir, "wdir", "", "the ranks' working `folder`")
	flags.Func("env", "set `NAME=VALUE` in every rank, or with NAME alone, pass on its value here; may be repeated", func(entry string) error {
		if name, _, isSet := strings.Cut(entry, "="); name == "" {
			return errors.New("the name is empty")
		} else if !isSet {
			value, found := os.LookupEnv(name)
			if !found {
				return errors.New("it is not set here; write NAME=VALUE")
			}
			entry += "=" + value
		}
		job.Env = append(job.Env, entry)
		return nil
	})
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
	alias(flags, "n", "np")
	alias(flags, "env", "x")
}

func defineHostFlags(flags *flag.FlagSet, job *launch.Job) {
	flags.Func("hosts", "run through ssh on this `list`, such as a:2,b:2", func(list string) error {
		hosts, err := launch.ParseHosts(list)
		job.Hosts = append(job.Hosts, hosts...)
		return err
	})
	flags.Func("hostfile", "run through ssh on the hosts in this `file`", func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		hosts, err := launch.ParseHostFile(file)
		job.Hosts = append(job.Hosts, hosts...)
		return err
	})
	alias(flags, "hostfile", "f", "machinefile")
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
		if !seen[host.Name] {
			seen[host.Name], distinct = true, append(distinct, launch.Host{Name: host.Name, Slots: slots})
		}
	}
	return distinct
}
