// Hashes a file in many goroutines, and has another program do the same.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
)

func must(data []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return data
}

func main() {
	sums := make(chan [sha256.Size]byte)
	for i := 0; i < 50; i++ {
		go func() { sums <- sha256.Sum256(must(os.ReadFile(os.Args[1]))) }()
	}
	counts := map[[sha256.Size]byte]int{}
	for i := 0; i < 50; i++ {
		counts[<-sums]++
	}
	for sum, count := range counts {
		fmt.Printf("%x %d\n", sum, count)
	}
	fmt.Printf("%s", must(exec.Command("sha256sum", os.Args[1]).Output()))
}
