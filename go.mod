module github.com/mpiwire/mpiwire

go 1.26.0

require (
	github.com/edsrzf/mmap-go v1.2.0
	github.com/valyala/bytebufferpool v1.0.0
	golang.org/x/sys v0.51.0
	golang.org/x/text v0.45.0
)
