package main

import (
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

func TestTheDefaultSweep(t *testing.T) {
	if sizes := parseOptions(nil).sizes(); len(sizes) != 124 || sizes[7] != 13 || sizes[123] != 8388611 {
		t.Fatalf("got %v", sizes)
	}
}

func TestIntegrityFindsAWrongByte(t *testing.T) {
	devicetest.Run(t, 2, func(t *testing.T, c *device.Comm) {
		x := newExercise(c, &options{integrity: true})
		x.setSize(1000)
		if x.leads {
			buf := x.outgoing()
			buf[700]++
			x.note(c.Send(buf, 1, 0))
		} else if x.receive(0); x.err == nil || !strings.Contains(x.err.Error(), "byte 700 of 1000") {
			t.Fatalf("got %v", x.err)
		}
	})
}

func TestReadPoints(t *testing.T) {
	points, err := readPoints(strings.NewReader("\ufeff# run\r\n\r\n  131072 1000.000000   0.00100000\r\n"))
	if err != nil || len(points) != 1 || points[0].Seconds != 0.001 {
		t.Fatalf("got %v, %v", points, err)
	}
	if _, err := readPoints(strings.NewReader("1 2 3\n1 0 0\n")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Fatalf("got %v", err)
	}
}
