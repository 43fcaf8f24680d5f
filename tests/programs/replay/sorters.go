// Goroutines that allocate and sort, so that the collector and the preemption signal are both at work.
package main

import (
	"fmt"
	"sort"
)

func work(state uint32, sums chan<- uint32) {
	var sum uint32
	for round := 0; round < 1400; round++ {
		items := make([]uint32, 20000)
		for i := range items {
			state = state*1664525 + 1013904223
			items[i] = state
		}
		less := func(a, b int) bool { return items[a] < items[b] }
		sort.Slice(items, less)
		if !sort.SliceIsSorted(items, less) {
			panic("not sorted")
		}
		sum += items[round]
	}
	sums <- sum
}

func main() {
	sums := make(chan uint32)
	go work(1, sums)
	go work(2, sums)
	fmt.Println(<-sums + <-sums)
}
