package main

import (
	_ "embed" // for the twin
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

//go:embed twin/twin.c
var twinSource []byte

// contender is one library in one configuration.
type contender struct {
	name    string
	program string
	compile []string // for the twin, but for the files
	// launch returns the environment and the launcher's command line, or nil if it cannot run the job.
	launch func(j job) (env, command []string)
}

func findContenders(folder string, prefixes []string, only *regexp.Regexp) ([]contender, error) {
	contenders := []contender{{name: ours, program: filepath.Join(folder, "workloads"), launch: func(j job) (_, command []string) {
		command = []string{filepath.Join(folder, "mpiwire"), "run", "-n", strconv.Itoa(j.Ranks)}
		if j.TCP {
			j.ShmGroup = 1
		}
		if j.ShmGroup > 0 {
			command = append(command, "-shm-group", strconv.Itoa(j.ShmGroup))
		}
		return nil, command
	}}}
	var peers []contender
	if len(prefixes) == 0 {
		cache, _ := os.UserCacheDir() // without one, nothing is installed in it
		prefixes, _ = filepath.Glob(filepath.Join(cache, "mpiwire", "peers", "*"))
		if len(prefixes) == 0 {
			peers = peerOnPath()
		}
	}
	for _, prefix := range prefixes {
		found, err := peersAt(prefix, prefixes)
		if err != nil {
			return nil, err
		}
		peers = append(peers, found...)
	}
	for i, peer := range peers {
		if only.MatchString(peer.name) {
			if slices.ContainsFunc(contenders, func(c contender) bool { return c.name == peer.name }) {
				peer.name += fmt.Sprintf(" (%d)", i+1)
			}
			peer.program = filepath.Join(folder, fmt.Sprintf("twin%d", i))
			contenders = append(contenders, peer)
		}
	}
	return contenders, nil
}

func peerOnPath() []contender {
	mpiexec, err := exec.LookPath("mpiexec")
	if _, noCompiler := exec.LookPath("mpicc"); err != nil || noCompiler != nil {
		return nil
	}
	return identify(mpiexec, "", []string{"mpicc"})
}

func peersAt(prefix string, all []string) ([]contender, error) {
	prefix, err := filepath.Abs(prefix)
	if err != nil {
		return nil, err
	}
	// Intel's runtime package has no headers. It shares MPICH's ABI, so MPICH's serve.
	include := filepath.Join(prefix, "include")
	for _, other := range all {
		if !exists(include, "mpi.h") && exists(other, "include", "mpi_proto.h") {
			include = filepath.Join(other, "include")
		}
	}
	if !exists(include, "mpi.h") {
		return nil, fmt.Errorf("%s has no include/mpi.h; for Intel MPI's runtime, also give -peer an MPICH", prefix)
	}
	lib := filepath.Join(prefix, "lib")
	found := identify(filepath.Join(prefix, "bin", "mpiexec"), prefix, []string{"cc", "-I", include, "-L", lib, "-Wl,-rpath," + lib, "-lmpi"})
	if found == nil {
		return nil, fmt.Errorf("%s/bin/mpiexec is not that of MPICH, Open MPI or Intel MPI", prefix)
	}
	return found, nil
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

var versionNumber = regexp.MustCompile(`\d+\.\d+(\.\d+)?`)

// identify returns a library's configurations, each with the settings that make it fastest.
func identify(mpiexec, prefix string, compile []string) []contender {
	path := "PATH=" + filepath.Dir(mpiexec) + ":" + os.Getenv("PATH")
	ask := exec.Command(mpiexec, "--version")
	ask.Env = append(os.Environ(), path)
	output, _ := ask.Output() // no output, no library
	banner, version := string(output), versionNumber.FindString(string(output))
	configure := func(name, env, args, shmArgs, tcpEnv, tcpArgs string, crowded func(job) string) contender {
		return contender{name: name + " " + version, compile: compile, launch: func(j job) ([]string, []string) {
			env, args := env, args+" "+crowded(j)+" -n "+strconv.Itoa(j.Ranks)+" "
			switch {
			case !j.TCP:
				args += shmArgs
			case tcpEnv == "" && tcpArgs == "":
				return nil, nil
			default:
				env, args = env+" "+tcpEnv, args+tcpArgs
			}
			return append(strings.Fields(env), path, "I_MPI_ROOT="+prefix), append([]string{mpiexec}, strings.Fields(args)...)
		}}
	}
	either := func(roomy, crowded string) func(job) string {
		return func(j job) string {
			if j.Ranks > runtime.NumCPU() {
				return crowded
			}
			return roomy
		}
	}
	switch {
	case strings.Contains(banner, "Intel"):
		return []contender{configure("Intel MPI", "I_MPI_FABRICS=shm", "", "", "", "", either("", ""))}
	case strings.Contains(banner, "HYDRA"):
		return []contender{configure("MPICH", "", "", "",
			"MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp", "", either("-bind-to core", ""))}
	case strings.Contains(banner, "Open MPI") || strings.Contains(banner, "OpenRTE"):
		const asRoot = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
		crowded := either("", "--oversubscribe")
		found := []contender{configure("Open MPI", asRoot, "--mca pml ob1", "--mca btl self,sm",
			"", "--mca btl self,tcp --mca btl_tcp_if_include lo", crowded)}
		if info, err := exec.Command(filepath.Join(filepath.Dir(mpiexec), "ucx_info"), "-v").Output(); err == nil {
			version = versionNumber.FindString(string(info))
			found = append(found, configure("UCX", asRoot, "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any", "",
				"UCX_TLS=tcp,self", "", crowded))
		}
		return found
	}
	return nil
}

func buildAll(folder string, contenders []contender) error {
	const module = "github.com/mpiwire/mpiwire/"
	source := filepath.Join(folder, "twin.c")
	err := errors.Join(os.WriteFile(source, twinSource, 0o600),
		runQuietly("go", "build", "-o", folder+"/", module+"cmd/mpiwire", module+"bench/workloads"))
	for _, c := range contenders[1:] {
		err = errors.Join(err, runQuietly(c.compile[0], append([]string{"-O2", "-o", c.program, source}, c.compile[1:]...)...))
	}
	return err
}

func runQuietly(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, output)
	}
	return nil
}
