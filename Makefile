VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

# Without cgo the binary is static and starts sooner. The tag leaves out a manual-page generator.
export CGO_ENABLED = 0
TAGS = urfave_cli_no_docs

.PHONY: build test test-kernels bench bench-kernel generate lint clean

# A copy starts faster than the linker's output, whose pages the kernel caches one by one.
build:
	go build -trimpath -tags $(TAGS) -ldflags '-X main.version=$(VERSION)' -o bin/enforce.new ./cmd/enforce
	install bin/enforce.new bin/enforce && rm bin/enforce.new

test:
	go test -tags $(TAGS) ./...

test-kernels: bin/tests
	.ci/kernels

bench: build
	go test -tags $(TAGS) -run '^$$' -bench . -benchtime 1x ./cmd/enforce

bench-kernel: bin/tests
	.ci/guest 6.12 -- bin/tests/sandbox.test -test.run '^$$' -test.bench . -test.benchtime 1x

.PHONY: bin/tests
bin/tests:
	go test -tags $(TAGS) -c -o bin/tests/ ./sandbox ./cmd/enforce ./internal/collector

# Another version of clang gives other bytes, which CI would take for a stale build.
generate:
	BPF2GO_CC=clang-19 BPF2GO_STRIP=llvm-strip-19 go generate ./bpf

lint:
	golangci-lint run ./...
	for target in linux/amd64 linux/arm64 darwin/arm64 windows/amd64; do \
		GOOS=$${target%/*} GOARCH=$${target#*/} go vet ./... || exit 1; \
	done

clean:
	rm -rf bin
