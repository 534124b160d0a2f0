package e2e

import (
	"encoding/json"
	"image/png"
	"regexp"
	"strings"
	"testing"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func TestNetpipeMatchesTheOriginal(t *testing.T) {
	testhost.NeedRoot(t, "NPmpich2", "mpiexec.mpich")
	host := testhost.NewNetwork(t).Host("fry")
	// Only the measured figures may differ, and the padding that their digits decide.
	figure := regexp.MustCompile(` +\d+\.\d+`)
	shape := func(p *testhost.Process) string {
		lines := regexp.MustCompile(`(?m)^ *\d+: +\d+ bytes.*\n`).FindAllString(p.Exits(0).Output(), -1)
		return figure.ReplaceAllStringFunc(strings.Join(lines, "")+readFile(t, p.Dir(), "np.out"), func(text string) string {
			return " #" + strings.Repeat("0", len(text)-strings.IndexByte(text, '.'))
		})
	}
	// The original prints a line of progress in two pieces, and its other streams could land between them.
	progressOnly := writeFile(t, t.TempDir()+"/wrapper", "#!/bin/sh\n"+`[ "$PMI_RANK" = 0 ] || exec 2>/dev/null; exec "$@" >/dev/null`)
	for _, flags := range []string{
		"", "-l 5 -u 100", "-l 64 -u 300 -p 0", "-l 100 -u 1000 -p 5", "-u 40 -2 -a", "-u 40 -s", "-l 9 -u 96 -i", "-u 100 -i -p 7",
		"-u 40 -I", "-u 40 -O 1,3", "-u40 -S -a",
	} {
		theirs := shape(host.Start(words("mpiexec.mpich -n 2 %s NPmpich2 -n 3 %s", progressOnly, flags)...))
		if ours := shape(host.Start(words("%s -n 3 %s", netpipe, flags)...)); ours != theirs || ours == "" {
			t.Errorf("with %q, ours:\n%s\ntheirs:\n%s", flags, ours, theirs)
		}
	}
}

func TestNetpipeModes(t *testing.T) {
	for _, flags := range []string{"-B", "-B -2", "-B -s", "-z", "-touch", "-window 8", "-window 8 -2 -S", "-pairs"} {
		start(t, "%s -quick -l 1000 -u 2000 %s", netpipe, flags).Exits(0, `p99\.9`, `(?m)^ +(2003|4006) `)
	}
	for _, flags := range []string{"-s", "-2", "-window 4", "-z -a -O 1,3"} {
		start(t, "%s -n 3 -u 2000000 -i %s", netpipe, flags).Exits(0, "1572865 bytes +3 times -->  Integrity check passed")
	}
}

func isPicture(t *testing.T, path ...string) {
	t.Helper()
	if _, err := png.Decode(strings.NewReader(readFile(t, path...))); err != nil {
		t.Error(err)
	}
}

func TestNetpipeOutputs(t *testing.T) {
	run := start(t, "%s -n 50 -u 4 -json -hdr log -plot p.png", netpipe).Exits(0)
	var result struct {
		Transport string
		Points    []struct {
			Median float64 `json:"p50_seconds"`
		}
	}
	if err := json.Unmarshal([]byte(run.Await(`(?s)\{.*\}`)[0]), &result); err != nil || result.Transport != "shm" || len(result.Points) != 4 || result.Points[0].Median <= 0 {
		t.Errorf("got %+v, %v", result, err)
	}
	first, err := hdrhistogram.NewHistogramLogReader(strings.NewReader(readFile(t, run.Dir(), "log"))).NextIntervalHistogram()
	if err != nil || first.TotalCount() != 50 || first.Tag() != "1" {
		t.Errorf("the log's first histogram is wrong: %v", err)
	}
	isPicture(t, run.Dir(), "p.png")
	odd := writeFile(t, t.TempDir()+"/<b>&.out", readFile(t, run.Dir(), "np.out"))
	overlay := start(t, "%s plot %s/np.out %s -o both.svg", netpipe, run.Dir(), odd).Exits(0)
	if !strings.Contains(readFile(t, overlay.Dir(), "both.svg"), "&lt;b&gt;&amp;.out") {
		t.Error("a file's name is not text in the picture")
	}
	matrix := start(t, "%s run -n 3 -shm-group 2 %s -matrix -quick -plot m.png", mpiwire, netpipe).Exits(0, `0 +\S+ +1 +\S+ +shm`, `1 +\S+ +2 +\S+ +tcp`)
	isPicture(t, matrix.Dir(), "m.png")
	isPicture(t, start(t, "%s -size 130x70 -owners o.png", mandel).Exits(0).Dir(), "o.png")
}
