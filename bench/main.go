// Bench runs the same workloads on mpiwire and on other MPI libraries, in turns, and compares them.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/picture"
)

const usage = `Usage: go run ./bench [flags]

Times mpiwire beside each MPI library that it is given or finds: those that bench/install-peers
has installed, or else one whose mpicc is on PATH. Run it on a quiet machine.`

type options struct {
	rows                  *regexp.Regexp
	rounds                int
	peers                 []string
	only                  *regexp.Regexp
	json, markdown, chart string
	isolate               bool
}

func main() {
	o := options{rows: regexp.MustCompile(""), only: regexp.MustCompile("")}
	flags := cli.NewFlags("bench", usage)
	pattern := func(into **regexp.Regexp) func(string) error {
		return func(text string) (err error) {
			*into, err = regexp.Compile("(?i)" + text)
			return err
		}
	}
	flags.Func("rows", "run only the rows whose suite/name matches this `regexp`, such as '^core/shm bounce'", pattern(&o.rows))
	flags.Func("only", "run only the peers whose name matches this `regexp`", pattern(&o.only))
	flags.IntVar(&o.rounds, "rounds", 5, "how often each contender runs each row")
	flags.Func("peer", "the installation `prefix` of an MPICH, Open MPI or Intel MPI; may be repeated", func(prefix string) error {
		o.peers = append(o.peers, prefix)
		return nil
	})
	flags.StringVar(&o.json, "json", "", "write every sample to this `file`")
	flags.StringVar(&o.markdown, "markdown", "", "write the tables to this `file`")
	flags.StringVar(&o.chart, "chart", "", "draw the core rows' ratios to this `file`, .png or .svg")
	flags.BoolVar(&o.isolate, "isolate", true, "run beside peers in a network namespace that has only loopback")
	list := flags.Bool("list", false, "list the rows")
	cli.Parse(flags, os.Args[1:])

	rows := slices.DeleteFunc(allRows(), func(r *row) bool { return !o.rows.MatchString(r.Suite + "/" + r.Name) })
	if len(rows) == 0 || o.rounds < 1 {
		cli.Misuse(flags, errors.New("there is nothing to run: see -list, and give -rounds at least 1"))
	}
	if *list {
		for _, r := range rows {
			fmt.Println(r.Suite + "/" + r.Name)
		}
		return
	}
	cli.Check(flags, errors.Join(picture.CheckName(o.chart), cli.Writable(o.json, o.markdown, o.chart)))
	cli.Check(flags, o.run(rows))
}

func (o *options) run(rows []*row) error {
	folder, inside := os.LookupEnv(isolatedVariable)
	if !inside {
		var err error
		if folder, err = os.MkdirTemp("", "mpiwire-bench-"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(folder) }()
	}
	contenders, err := findContenders(folder, o.peers, o.only)
	if err != nil {
		return err
	}
	if inside {
		err = raiseLoopback()
	} else if err = buildAll(folder, contenders); err == nil && o.isolate && len(contenders) > 1 {
		return rerunIsolated(folder)
	}
	if err != nil {
		return err
	}
	if len(contenders) == 1 {
		fmt.Println("No other MPI library is in this run, so these are mpiwire's own figures. bench/install-peers installs four.")
	}
	rows, err = measure(rows, contenders, o.rounds)
	// A failure late in a long run leaves the rows before it worth having.
	if len(rows) == 0 {
		return err
	}
	return errors.Join(err, o.report(rows, contenders))
}
