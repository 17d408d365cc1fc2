VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

# Without cgo the binary is static and starts sooner. The tag leaves out a manual-page generator.
export CGO_ENABLED = 0
TAGS = urfave_cli_no_docs

.PHONY: build test lint clean

build:
	go build -trimpath -tags $(TAGS) -ldflags '-X main.version=$(VERSION)' -o bin/enforce ./cmd/enforce

test:
	go test -tags $(TAGS) ./...

lint:
	golangci-lint run ./...
	for target in linux/amd64 linux/arm64 darwin/arm64 windows/amd64; do \
		GOOS=$${target%/*} GOARCH=$${target#*/} go vet ./... || exit 1; \
	done

clean:
	rm -rf bin
