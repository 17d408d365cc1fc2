VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

# Without cgo the binary is static and starts sooner. The tag leaves out a manual-page generator.
export CGO_ENABLED = 0
TAGS = urfave_cli_no_docs

.PHONY: build test bench lint clean

# A copy starts faster than the linker's output, whose pages the kernel caches one by one.
build:
	go build -trimpath -tags $(TAGS) -ldflags '-X main.version=$(VERSION)' -o bin/enforce.new ./cmd/enforce
	install bin/enforce.new bin/enforce && rm bin/enforce.new

test:
	go test -tags $(TAGS) ./...

bench: build
	go test -tags $(TAGS) -run '^$$' -bench . -benchtime 1x ./cmd/enforce

lint:
	golangci-lint run ./...
	for target in linux/amd64 linux/arm64 darwin/arm64 windows/amd64; do \
		GOOS=$${target%/*} GOARCH=$${target#*/} go vet ./... || exit 1; \
	done

clean:
	rm -rf bin
