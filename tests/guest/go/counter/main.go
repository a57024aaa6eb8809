// A server that counts, with clients that never stop. At each line of input it has them do some more
// rounds, and checks that no request was lost or repeated. They keep their connections throughout.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const clients = 4

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	runtime.GOMAXPROCS(4)
	listener, err := net.Listen("tcp", ":8080")
	must(err)
	var connections, rounds atomic.Int64
	var lock sync.Mutex
	counts := map[string]int{}
	server := http.Server{
		Handler: http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
			lock.Lock()
			defer lock.Unlock()
			counts[request.URL.Path]++
			fmt.Fprint(out, counts[request.URL.Path])
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		},
	}
	go server.Serve(listener)
	for number := 0; number < clients; number++ {
		go func(url string) {
			client := http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}}
			for expected := 1; ; expected++ {
				response, err := client.Get(url)
				must(err)
				body, err := io.ReadAll(response.Body)
				must(err)
				response.Body.Close()
				if string(body) != strconv.Itoa(expected) {
					panic("a count is wrong: " + string(body))
				}
				rounds.Add(1)
				time.Sleep(200 * time.Microsecond)
			}
		}(fmt.Sprint("http://127.0.0.1:8080/", number))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		for goal := rounds.Load() + 200; rounds.Load() < goal || connections.Load() < clients; {
			runtime.GC()
			time.Sleep(5 * time.Millisecond)
		}
		fmt.Println(lines.Text(), connections.Load())
	}
}
