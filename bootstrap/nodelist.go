package bootstrap

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errTooManyNodes = fmt.Errorf("it has over %d nodes, or a name of over 255 characters", MaxSize)

// ExpandNodeList expands a list such as n[01-03,7],gpu[1-2]b.
func ExpandNodeList(list string) (nodes []string, err error) {
	names := []string{""}
	for rest := list + ","; rest != ""; {
		end := strings.IndexAny(rest, "[],")
		text, mark := strings.TrimSpace(rest[:end]), rest[end]
		rest = rest[end+1:]
		suffixes := []string{""}
		if mark != ',' {
			ranges, after, closed := strings.Cut(rest, "]")
			if mark == ']' || !closed {
				return nil, errors.New("its brackets do not pair up")
			}
			if suffixes, err = expandRanges(ranges); err != nil {
				return nil, err
			}
			rest = after
		}
		if len(nodes)+len(names)*len(suffixes) > MaxSize || len(names[0])+len(text) > 255 {
			return nil, errTooManyNodes
		}
		var longer []string
		for _, name := range names {
			for _, suffix := range suffixes {
				longer = append(longer, name+text+suffix)
			}
		}
		if names = longer; mark == ',' {
			if names[0] == "" {
				return nil, errors.New("it lacks a node's name")
			}
			nodes, names = append(nodes, names...), []string{""}
		}
	}
	return nodes, nil
}

func expandRanges(ranges string) (numbers []string, err error) {
	for part := range strings.SplitSeq(ranges, ",") {
		first, last, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.ParseUint(first, 10, 32)
		high, highErr := strconv.ParseUint(last, 10, 32)
		if lowErr != nil || highErr != nil || high < low {
			return nil, fmt.Errorf("%q is not a number or a range", part)
		}
		if uint64(len(numbers))+high-low >= MaxSize || len(first) > 255 {
			return nil, errTooManyNodes
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(first), n))
		}
	}
	return numbers, nil
}
