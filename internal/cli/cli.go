// Package cli holds what the commands have in common.
package cli

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// NewFlags returns a flag set with -version, whose help opens with usage.
func NewFlags(name, usage string) *flag.FlagSet {
	flags := flag.NewFlagSet(name, flag.ExitOnError)
	flags.Usage = func() {
		_, _ = fmt.Fprintf(flags.Output(), "%s\n\nFlags:\n", usage)
		flags.PrintDefaults()
	}
	flags.BoolFunc("version", "print the version", func(string) error {
		version := "(unknown)"
		if info, ok := debug.ReadBuildInfo(); ok {
			version = info.Main.Version
		}
		fmt.Printf("%s %s, wire version %d, %s\n", name, version, wire.Version, runtime.Version())
		os.Exit(0)
		return nil
	})
	return flags
}

// Parse reads the arguments, of which none may be left over.
func Parse(flags *flag.FlagSet, args []string) {
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() > 0 {
		Misuse(flags, fmt.Errorf("unexpected argument %q", flags.Arg(0)))
	}
}

// Misuse ends a command that was called wrongly.
func Misuse(flags *flag.FlagSet, err error) {
	fmt.Fprintf(os.Stderr, "%s: %v\nSee %[1]s -h.\n", flags.Name(), err)
	os.Exit(2)
}

// Check ends a command if there is an error.
func Check(flags *flag.FlagSet, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
		os.Exit(1)
	}
}

// Writable fails unless each path that is not empty could be written. It changes no file.
func Writable(paths ...string) error {
	for _, path := range paths {
		if path == "" {
			continue
		}
		_, absent := os.Lstat(path)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return err
		}
		if _ = file.Close(); absent != nil {
			_ = os.Remove(path)
		}
	}
	return nil
}

// Bytes writes a size in the largest binary unit that divides it.
func Bytes(n int) string {
	unit := 0
	for ; n >= 1024 && n%1024 == 0 && unit < 3; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%d %s", n, [...]string{"B", "KiB", "MiB", "GiB"}[unit])
}
