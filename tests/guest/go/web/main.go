// Serves the working directory, which Go does with sendfile and edge-triggered epoll.
package main

import (
	"log"
	"net/http"
)

func main() {
	log.Fatal(http.ListenAndServe(":8000", http.FileServer(http.Dir("."))))
}
