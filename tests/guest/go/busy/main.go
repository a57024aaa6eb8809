// Command busy works the parts of Go's runtime that lean on the kernel: goroutines, timers, the
// garbage collector, preemption by signal, the poller and child processes. Its output depends only
// on its argument, which is a number of rounds.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// goroutines passes numbers down a chain in which each link adds one.
func goroutines() any {
	first := make(chan int)
	last := first
	for link := 0; link < 1000; link++ {
		next := make(chan int)
		go func(in, out chan int) {
			defer close(out)
			for number := range in {
				out <- number + 1
			}
		}(last, next)
		last = next
	}
	go func() {
		defer close(first)
		for number := 0; number < 20; number++ {
			first <- number
		}
	}()
	sum := 0
	for number := range last {
		sum += number
	}
	return sum
}

// timers counts the timers that did not fire early.
func timers() any {
	var punctual atomic.Int32
	var all sync.WaitGroup
	for i := 0; i < 100; i++ {
		start, delay := time.Now(), time.Duration(i)*100*time.Microsecond
		all.Add(1)
		time.AfterFunc(delay, func() {
			defer all.Done()
			if time.Since(start) >= delay {
				punctual.Add(1)
			}
		})
	}
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for tick := 0; tick < 5; tick++ {
		<-ticker.C
	}
	all.Wait()
	return punctual.Load()
}

type tree struct{ left, right *tree }

func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

func (t *tree) size() int {
	if t == nil {
		return 0
	}
	return 1 + t.left.size() + t.right.size()
}

// garbage keeps one tree alive while it drops many, and has the freed pages returned.
func garbage() any {
	kept, total := grow(16), 0
	for i := 0; i < 20; i++ {
		total += grow(15).size()
	}
	debug.FreeOSMemory()
	return total + kept.size()
}

// preemption collects garbage while every thread is in a loop that makes no call. Only a signal
// can stop them, and the sums come out right only if their registers survive it.
func preemption() any {
	var stop, wrong atomic.Bool
	var started, ended sync.WaitGroup
	for i := 0; i < runtime.GOMAXPROCS(0); i++ {
		started.Add(1)
		ended.Add(1)
		go func() {
			defer ended.Done()
			started.Done()
			whole, half := 0, 0.0
			for !stop.Load() {
				whole, half = whole+1, half+0.5
			}
			if float64(whole) != 2*half {
				wrong.Store(true)
			}
		}()
	}
	started.Wait()
	runtime.GC()
	stop.Store(true)
	ended.Wait()
	return !wrong.Load()
}

// signals turns a fault into a panic, and receives a signal on a channel.
func signals() (result any) {
	received := make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGUSR1)
	defer signal.Stop(received)
	check(syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	defer func() { result = fmt.Sprint(<-received, ", ", recover()) }()
	return grow(0).left
}

// files sends many small files through a pipe, whose ends wait in the poller.
func files() any {
	folder := must(os.MkdirTemp("", "busy"))
	defer os.RemoveAll(folder)
	for i := 0; i < 500; i++ {
		name := strconv.Itoa(i)
		check(os.WriteFile(filepath.Join(folder, name), []byte(strings.Repeat(name, i)), 0o600))
	}
	reader, writer, err := os.Pipe()
	check(err)
	defer reader.Close()
	go func() {
		defer writer.Close()
		for _, entry := range must(os.ReadDir(folder)) {
			must(writer.Write(must(os.ReadFile(filepath.Join(folder, entry.Name())))))
		}
	}()
	hash := sha256.New()
	return fmt.Sprintf("%d %x", must(io.Copy(hash, reader)), hash.Sum(nil))
}

// child runs this program for no rounds.
func child() any {
	return strings.TrimSpace(string(must(exec.Command(must(os.Executable()), "0").Output())))
}

func main() {
	rounds := must(strconv.Atoi(os.Args[1]))
	for round := 0; round < rounds; round++ {
		fmt.Println("goroutines:", goroutines())
		fmt.Println("timers:", timers())
		fmt.Println("garbage:", garbage())
		fmt.Println("preemption:", preemption())
		fmt.Println("signals:", signals())
		fmt.Println("files:", files())
		fmt.Println("child:", child())
	}
	fmt.Println("finished", rounds, "rounds")
}
