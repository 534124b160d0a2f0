package sys

import (
	"fmt"
	"os"
)

// Identity returns a name for the running kernel, and one for the network that this process has in it.
func Identity() (kernel, network string, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err == nil {
		network, err = os.Readlink("/proc/self/ns/net")
	}
	if err != nil {
		return "", "", fmt.Errorf("identifying this host (is /proc mounted?): %w", err)
	}
	return string(boot), network, nil
}
