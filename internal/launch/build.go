package launch

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// resolve returns the executable to run and its arguments. A Go package is built into the folder.
// With remote, a command that this host lacks is left for the other hosts to find.
func resolve(ctx context.Context, command []string, folder *guardedFolder, remote bool, log io.Writer) (path string, args []string, err error) {
	name := command[0]
	sources := slices.IndexFunc(command, func(arg string) bool { return !strings.HasSuffix(arg, ".go") })
	if sources < 0 {
		sources = len(command)
	}
	if sources == 0 {
		path, err = exec.LookPath(name)
		if err != nil && !strings.Contains(name, "/") {
			path, _ = exec.LookPath("./" + name) // as mpiexec does
		}
		switch {
		case path != "":
			path, err = filepath.Abs(path)
			return path, command, err
		case isPackage(name):
		case remote:
			return name, command, nil
		default:
			return "", nil, fmt.Errorf("%s is neither an executable nor a Go package: %w", name, err)
		}
		sources = 1
	}
	path, err = build(ctx, command[:sources], folder, remote, log)
	return path, append([]string{filepath.Base(path)}, command[sources:]...), err
}

// isPackage reports whether the name is a folder, or looks like an import path.
func isPackage(name string) bool {
	if info, err := os.Stat(name); err == nil {
		return info.IsDir()
	}
	first, _, nested := strings.Cut(name, "/")
	return nested && first != "" && first != "." && first != ".."
}

func build(ctx context.Context, sources []string, folder *guardedFolder, portable bool, log io.Writer) (string, error) {
	if err := folder.open(); err != nil {
		return "", err
	}
	bin, err := os.MkdirTemp(folder.path, "bin")
	if err != nil {
		return "", err
	}
	bin += "/"
	if info, err := os.Stat(sources[0]); err == nil && info.IsDir() && !filepath.IsAbs(sources[0]) {
		sources = []string{"./" + sources[0]}
	}
	args := []string{"build", "-o", bin, "--"}
	if strings.Contains(sources[0], "@") {
		args = []string{"install", "--"}
	}
	cmd := exec.CommandContext(ctx, "go", append(args, sources...)...)
	cmd.Env = append(os.Environ(), "GOBIN="+bin, "GOTMPDIR="+folder.path)
	if portable && os.Getenv("CGO_ENABLED") == "" {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=0") // another host may have another C library
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, folder.member()
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("building %s: %w", sources[0], err)
	}
	built, err := os.ReadDir(bin)
	if err != nil || len(built) != 1 {
		return "", fmt.Errorf("%s is not one main package", sources[0])
	}
	return bin + built[0].Name(), nil
}
