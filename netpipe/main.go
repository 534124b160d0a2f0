// Netpipe measures latency and bandwidth between two ranks over a sweep of message sizes.
// It takes the flags, and writes the files, of NetPIPE 3.7's MPI program.
package main

import (
	"os"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/launch"
)

func main() {
	launch.ServeIfAgent()
	if len(os.Args) > 1 && os.Args[1] == "plot" {
		plotFiles(os.Args[2:])
		return
	}
	o := parseOptions(os.Args[1:])
	if o.pairs || o.matrix {
		launch.Self(4)
	} else {
		launch.Self(2)
	}
	device.Main(func(c *device.Comm) error {
		if err := o.checkJob(c); err != nil {
			return err
		}
		if o.matrix {
			return runMatrix(c, o)
		}
		return runSweep(c, o)
	})
}
