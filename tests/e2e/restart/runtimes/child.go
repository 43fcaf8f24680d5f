// Counts through a child process, for which it waits.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

func main() {
	child := exec.Command("cat")
	child.Stdout = os.Stdout
	input, _ := child.StdinPipe()
	go func() {
		for number := 0; ; number++ {
			fmt.Fprintln(input, number)
			os.WriteFile("ready", nil, 0o600)
			time.Sleep(5 * time.Millisecond)
			if _, absent := os.Stat("go"); absent == nil {
				break
			}
		}
		input.Close()
	}()
	if child.Run() == nil {
		fmt.Println("ok")
	}
}
