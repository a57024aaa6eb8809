# shellcheck shell=sh
# Builds a Go program from an empty cache, and runs it.
set -eu
export GOTOOLCHAIN=local GOPROXY=off CGO_ENABLED=0
cp "$SOURCE/main.go" .
go mod init example.invalid/hasher 2>/dev/null
go build
printf abc >input
./hasher input
