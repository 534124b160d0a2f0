// Package e2e tests mpiwire as its users run it: as processes, under launchers, between hosts.
package e2e
