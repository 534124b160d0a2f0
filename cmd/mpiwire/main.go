// Mpiwire starts jobs, and checks that a cluster can run them.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/launch"
)

const usage = `Usage:
  mpiwire run [flags] PROGRAM [ARGS]   start a job, on this host or on others
  mpiwire hello [flags]                under any launcher, check that the ranks find each other

Each has its own -h.`

func main() {
	launch.ServeIfAgent()
	flags := cli.NewFlags("mpiwire", usage)
	_ = flags.Parse(os.Args[1:]) // it exits on an error
	switch flags.Arg(0) {
	case "run":
		run(flags.Args()[1:])
	case "hello":
		hello(flags.Args()[1:])
	case "":
		cli.Misuse(flags, errors.New("say run or hello"))
	default:
		cli.Misuse(flags, fmt.Errorf("%q is neither run nor hello", flags.Arg(0)))
	}
}
