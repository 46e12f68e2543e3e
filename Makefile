# Static programs, as machines and test pods run them without the host's libraries.
export CGO_ENABLED := 0
export PATH := $(CURDIR)/.tools:$(PATH):/usr/sbin:/sbin

PACKAGES := containerd runc containernetworking-plugins busybox-static nftables iptables iproute2 slirp4netns uidmap
KUBERNETES := 1.34.3
# The upgrade tests start from these.
OLDER_KUBERNETES := 1.33.4 1.34.0
# A directory with setup.sh, floor.sh and kubeadm.sh, for `make bench` to compare with.
BASELINE ?=
BENCH ?= .

.PHONY: build setup demo test test-setup test-race test-cgroup2 bench lint generate

build:
	go build -o bin/coppice ./services/cmd/coppice

setup:
	@deploy/install-packages.sh $(PACKAGES)
	@test -d /proc/sys/net/bridge || { echo 'Loading br_netfilter'; $$(test $$(id -u) = 0 || echo sudo) modprobe br_netfilter; }

demo: setup build
	@deploy/demo.sh $(KUBERNETES)

test-setup: setup build .tools/grpcurl
	go build -o bin/testapp ./test/e2e/testapp
	go build -o bin/outside ./test/outside/cmd
	go test -c -o bin/conformance ./test/conformance
	bin/coppice fetch $(KUBERNETES) $(OLDER_KUBERNETES)

# One package at a time, so that real clusters have the processors to themselves.
test: test-setup
	go test -p 1 -count 1 -timeout 25m $(TESTFLAGS) ./...

test-race:
	CGO_ENABLED=1 go test -race -count 1 ./services/coordinator ./services/worker ./test/system

test-cgroup2: test-setup
	@deploy/install-packages.sh qemu-system-x86 cpio
	test/cgroup2/boot.sh "$$(bin/coppice fetch $(KUBERNETES))"

bench: test-setup
	$(if $(BASELINE),$(BASELINE)/setup.sh)
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 25m ./test/bench -baseline '$(abspath $(BASELINE))'

lint: generate .tools/golangci-lint
	buf lint proto
	buf format --diff --exit-code proto
	@test -z "$$(git status --porcelain gen)" || { echo 'gen/ is out of date: commit what `make generate` has written'; exit 1; }
	go mod tidy -diff
	go vet ./...
	golangci-lint run

generate: .tools/buf .tools/protoc-gen-go .tools/protoc-gen-go-grpc
	go run ./test/protodeps .protodeps
	buf generate

.tools/buf: MODULE := github.com/bufbuild/buf/cmd/buf@v1.75.0
.tools/protoc-gen-go: MODULE := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
.tools/protoc-gen-go-grpc: MODULE := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
.tools/golangci-lint: MODULE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
.tools/grpcurl: MODULE := github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.4
.tools/%:
	GOBIN='$(CURDIR)/.tools' go install $(MODULE)
