# Nothing needs cgo, and one setting lets every build share Go's cache.
export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true
export TEMPORAL_VERSION_CHECK_DISABLED := 1
export PATH := $(CURDIR)/bin:$(CURDIR)/.tools/bin:$(CURDIR)/.tools/conda/bin:$(CURDIR)/.tools/deploy/bin:$(PATH)

# `berth version` prints the commit. The flag affects only the linker, so a new commit recompiles no library.
# Outside a Git checkout it is empty, unless you pass COMMIT.
COMMIT := $(shell test -e .git && git describe --always --dirty --abbrev=12 --exclude='*')
export VERSION_LDFLAGS := -X github.com/berth/berth/cmd/berth/internal/cli.commit=$(COMMIT)

# Many tests wait for a simulated cloud or a timer, so more of them run at once than there are processors.
# `make lint` runs all of go vet. The subset in `go test` has other flags, so it would analyze every dependency again.
TEST := go test -vet=off -parallel 16 -timeout 40m
E2E := go test -vet=off -tags e2e -count 1 -timeout 25m

.PHONY: build build-dev build-temporal build-format-1 download-modules tools conda-tools go-tools peers lint histories generate reference dist
.PHONY: test test-all test-sample test-full test-main-module test-other-modules demo bench bench-full chaos chaos-postgres race
.PHONY: e2e e2e-stock e2e-crash e2e-sweep e2e-restore e2e-guest e2e-manual e2e-service e2e-terraform e2e-upgrade e2e-vm e2e-openstack e2e-real

build: build-dev
	go build -C terraform -o ../bin/terraform-provider-berth ./cmd/terraform-provider-berth

# Builds only what `berth dev` needs.
build-dev: build-temporal
	go build -ldflags='$(VERSION_LDFLAGS)' -o bin/berth ./cmd/berth

build-temporal:
	go build -C devserver -o ../bin/berth-temporal ./cmd/berth-temporal

# ./workflows takes the longest, so it starts first and the other packages run beside it.
# With -short, a test that applies to every cloud runs on one of them, and the tests of large sizes are skipped.
test: TEST_FLAGS := -short
test test-all: build
	$(MAKE) --jobs 2 --no-print-directory test-main-module test-other-modules TEST_FLAGS=$(TEST_FLAGS)

test-main-module:
	RAPID_SEED=1 GOGC=300 $(TEST) $(TEST_FLAGS) ./workflows ./...

test-other-modules:
	go test -C devserver -vet=off -timeout 40m ./...
	go test -C terraform -vet=off ./...

# The packages in which -short makes a difference.
SHORTENED_PACKAGES = $(sort $(dir $(shell grep -rlE --include='*_test.go' 'testing\.Short|OnEachCloud|SelectClouds' ./cmd ./internal ./starter ./tools ./worker ./workflows)))

# Runs BERTH_SAMPLE_PERCENT percent of their tests as test-all does.
test-sample: build
	pattern=$$(tools/sample-tests.sh $(SHORTENED_PACKAGES)) && RAPID_SEED=1 GOGC=300 $(TEST) -run "$$pattern" $(SHORTENED_PACKAGES)

# Runs the suites of CI in full, one after the other. It needs root, and the packages in .ci/run.
test-full:
	$(MAKE) --jobs 1 lint test-all demo e2e e2e-guest e2e-upgrade e2e-manual e2e-service e2e-terraform chaos BERTH_SAMPLE_PERCENT=100

# CASES picks cases by name.
demo: build-temporal
	go run ./tools/demo $(CASES)

# An interface's cost does not depend on the number of volumes, so the larger sizes go through the command only.
bench: build
	for flags in '$(BENCH_FLAGS)' '$(BENCH_FLAGS) -round-trips'; do \
		go run ./tools/bench $$flags ec2 && \
		go run ./tools/bench -rounds 1 -volumes 1 $$flags clouds volumes && \
		go run ./tools/bench -rounds 1 -volumes 8,24 -clients command $$flags clouds volumes || exit; \
	done

bench-full: build
	go run ./tools/bench $(BENCH_FLAGS) zone-move stock script service list watchers long-queue open-attaches attaches-2000 \
		rollout-waves rollout-plans rollout-100 rollout-1000

peers:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/peers --override-channels --channel conda-forge \
		opentofu=1.11.5 terraform-provider-aws=6.46.0 terraform-provider-openstack=1.31.0

chaos: build
	go run ./tools/chaos $(CHAOS_FLAGS)

# PostgreSQL's own programs must be on the PATH.
chaos-postgres: build
	go build -C devserver -o ../bin/temporal-server go.temporal.io/server/cmd/server
	go build -C devserver -o ../bin/temporal-sql-tool go.temporal.io/server/cmd/tools/sql
	TEMPORAL_SCHEMA=$$(go list -C devserver -m -f '{{.Dir}}' go.temporal.io/server)/schema go run ./tools/chaos -postgres $(CHAOS_FLAGS)

race: build
	CGO_ENABLED=1 RAPID_SEED=1 go test -race -parallel 4 -timeout 40m ./...

PLATFORMS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64

dist: $(PLATFORMS:%=dist/berth_%.tar.gz)
	cd dist && sha256sum *.tar.gz >SHA256SUMS

dist/berth_%.tar.gz: export GOOS = $(word 1,$(subst _, ,$*))
dist/berth_%.tar.gz: export GOARCH = $(word 2,$(subst _, ,$*))
dist/berth_%.tar.gz: FORCE
	go build -ldflags='-s $(VERSION_LDFLAGS)' -o dist/$*/berth ./cmd/berth
	go build -C devserver -ldflags=-s -o ../dist/$*/berth-temporal ./cmd/berth-temporal
	go build -C terraform -ldflags=-s -o ../dist/$*/terraform-provider-berth ./cmd/terraform-provider-berth
	tar -czf $@ README.md CHANGELOG.md docs deploy/systemd deploy/kubernetes deploy/prometheus deploy/temporal terraform/docs terraform/examples -C dist/$* berth berth-temporal terraform-provider-berth

FORCE:

# The targets below need the programs that `make tools` installs. promtool is in Debian's package prometheus; conda-forge's lacks it.
lint:
	golangci-lint run ./...
	cd devserver && golangci-lint run ./...
	cd terraform && golangci-lint run ./...
	go vet -tags e2e ./...
	go vet -C devserver ./...
	go vet -C terraform ./...
	workflowcheck -test=false -config workflowcheck.yaml ./workflows/... ./starter
	buf lint
	promtool check rules deploy/prometheus/alerts.yaml
	promtool test rules deploy/prometheus/alerts_test.yaml
	shellcheck .ci/run tools/*.sh e2e/*/*.sh internal/guest/*.sh deploy/*/*.sh
	cat internal/guest/script/*.sh | shellcheck --shell sh -
	go mod tidy -diff
	go -C devserver mod tidy -diff
	go -C terraform mod tidy -diff

histories:
	$(TEST) -tags record -count 1 -run TestRecord ./workflows/replay

# The descriptor set has the proto's comments, which the generated Go code lacks. They are the command's help text.
generate:
	buf generate
	buf build --as-file-descriptor-set --exclude-imports -o cmd/berth/internal/requestflags/schema.binpb
	$(MAKE) --no-print-directory reference

# Writes docs/reference from the commands and from the comments in the proto and the Go source.
reference:
	go run -tags reference ./cmd/berth

e2e: e2e-stock e2e-crash e2e-sweep e2e-restore

e2e-stock: build
	$(E2E) ./e2e/stock

e2e-crash: build
	$(E2E) -timeout 60m -parallel 16 ./e2e/crash

e2e-sweep: build
	GOMEMLIMIT=8GiB $(E2E) -timeout 60m -parallel 32 ./e2e/sweep

e2e-restore: build
	$(E2E) ./e2e/restore

# Runs the commands of the README and the runbooks. MANUAL_FLAGS=-update rewrites the output that they show.
e2e-manual: build
	$(E2E) -parallel 16 ./e2e/manual $(MANUAL_FLAGS)

# This needs `make peers`.
e2e-terraform: build
	.tools/peers/bin/tofu fmt -check -recursive terraform
	$(E2E) -timeout 45m -parallel 6 ./e2e/terraform

# The commit that wrote stored format 1, and where its programs are built.
FORMAT_1_COMMIT := 6c53c4f
FORMAT_1_BIN := $(CURDIR)/.tools/format-1/bin

build-format-1: $(FORMAT_1_BIN)/terraform-provider-berth

$(FORMAT_1_BIN)/terraform-provider-berth:
	mkdir -p .tools/format-1
	git archive $(FORMAT_1_COMMIT) | tar -x -C .tools/format-1
	$(MAKE) -C .tools/format-1 build

# This needs `make peers`, and the repository's history.
e2e-upgrade: build build-format-1
	BERTH_FORMAT_1_BIN=$(FORMAT_1_BIN) $(E2E) -parallel 64 ./e2e/upgrade

download-modules:
	go mod download
	go mod download -C devserver

# These three need root. See docs/testing.md.
e2e-service: build download-modules
	$(E2E) -exec $(CURDIR)/e2e/service/isolated.sh ./e2e/service

e2e-guest: build
	$(E2E) -parallel 4 ./e2e/guest
	pattern=$$(tools/sample-tests.sh e2e/guest) && for userland in bash busybox legacy; do \
		BERTH_GUEST_USERLAND=$$userland $(E2E) -parallel 4 -run "$$pattern" -skip 'NewImage|WarmReplace|Restoring|ReplaceThatFails' ./e2e/guest || exit; \
	done

e2e-vm: .tools/vm/root.img
	BERTH_VM_IMAGE=$(CURDIR)/.tools/vm $(E2E) -timeout 90m -v ./e2e/vm

.tools/vm/root.img: e2e/vm/image.sh
	e2e/vm/image.sh $(CURDIR)/.tools/vm

# Creates and deletes servers in the cloud that OS_* names. See docs/testing.md.
e2e-openstack: build
	$(E2E) -v ./e2e/openstack

# Creates and deletes servers with real guests in the cloud that OS_* names. CASES selects cases by name. See docs/real-guests.md.
e2e-real: build
	BERTH_REAL_CASES='$(CASES)' go test -tags e2e -count 1 -timeout 3h -v ./e2e/real

tools: conda-tools go-tools

# Temporal's CLI has a replace directive, which `go install` rejects.
conda-tools:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/conda --override-channels --channel conda-forge \
		shellcheck=0.11.0 temporalio-cli=1.7.0 docker-compose=5.5.1 moto=5.1.22 flask flask-cors
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/deploy --override-channels --channel conda-forge nginx=1.31.1 kubernetes-client=1.34.3

# conda-forge lags behind the releases of these.
go-tools:
	GOBIN=$(CURDIR)/.tools/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
	GOBIN=$(CURDIR)/.tools/bin go install github.com/bufbuild/buf/cmd/buf@v1.76.0
	GOBIN=$(CURDIR)/.tools/bin go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.4
	GOBIN=$(CURDIR)/.tools/bin go install go.temporal.io/sdk/contrib/tools/workflowcheck@v0.6.0
