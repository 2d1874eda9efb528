# Each target installs the Debian packages that it lacks. Without root, or a package of LLVM 22, it uses conda-forge's.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
# Cargo's profile.
PROFILE ?= release
# For `make deb`: arm64 or armhf, to build for a board.
ARCH :=
# For `make images`.
ENGINE ?= podman
BASE ?= debian:bookworm-slim

TARGET := $(or $(CARGO_TARGET_DIR),target)
BUILT := $(TARGET)/$(PROFILE:dev=debug)
FERRICL := $(BUILT)/ferricl
PARTS := client $(if $(filter armhf,$(ARCH)),,daemon compiler)
ARCHITECTURE = $(or $(ARCH),$(shell dpkg --print-architecture))
# What users run. The rest of the workspace is for tests.
CRATES := $(addprefix --package=ferricl-,icd command compiler cpu dsp opencl)
CHECKS := first-run packages arm64 armhf containers kubernetes
CFLAGS := -O2 -Wall -Wextra
SHELL_SCRIPTS := .ci/run bench/with-peer $(wildcard scripts/install-*) scripts/real-programs/run scripts/soak scripts/test-passthrough scripts/with-tcp-daemon
SHELL_SCRIPTS += scripts/cross-build scripts/unpack-packages deploy/install deploy/uninstall deploy/debian/build
SHELL_SCRIPTS += $(wildcard deploy/debian/*.p*) deploy/kubernetes/service/make-credentials
SHELL_SCRIPTS += $(filter-out %.c %.cl %/board,$(wildcard deploy/check/*)) $(addprefix deploy/check/board/,boot.bash init)
PYTHON_SCRIPTS := bench/compare examples/grpc_client.py $(wildcard scripts/real-programs/*.py) scripts/run-piglit
PYTHON_SCRIPTS += bench/conditions bench/passthrough bench/programs scripts/check-imports deploy/check/board/power
SHELL_SCRIPTS += fuzz/run scripts/portable-build scripts/run-suite scripts/rustc-for scripts/version deploy/dist/build deploy/dist/windows
PYTHON_SCRIPTS += deploy/dist/licences $(wildcard deploy/dist/ferricl/*.py)
LINTERS := $(TARGET)/linters

export PATH := $(abspath $(TARGET))/commands:$(PATH)

.PHONY: build demo test test-manual lint bench real-programs piglit piglit-sample
.PHONY: install uninstall deb dist windows release images $(CHECKS:%=check-%)
.NOTPARALLEL:

# Leaves target/release/ferricl, with its library and helper programs beside it.
build:
	@scripts/install-packages build
	cargo build --profile $(PROFILE) --locked $(CRATES)

# Runs an ordinary OpenCL program through the ICD and a private daemon.
demo: build $(TARGET)/mandelbrot
	@scripts/install-packages demo
	$(FERRICL) run --device cpu -- $(TARGET)/mandelbrot $(TARGET)/mandelbrot.png

# Under sudo, it installs what `make` has built.
install: $(if $(SUDO_USER),,build)
	PREFIX="$(PREFIX)" SYSCONFDIR="$(SYSCONFDIR)" DESTDIR="$(DESTDIR)" deploy/install $(BUILT) $(PARTS)

uninstall:
	PREFIX="$(PREFIX)" SYSCONFDIR="$(SYSCONFDIR)" DESTDIR="$(DESTDIR)" deploy/uninstall

# Leaves the packages in target/deb.
deb: $(if $(ARCH),,build)
	$(if $(ARCH),scripts/cross-build $(ARCH) $(PROFILE))
	scripts/portable-build $(ARCHITECTURE) $(PROFILE) ferricl-icd
	deploy/debian/build $(if $(ARCH),$(TARGET)/cross/$(ARCH)/built,$(BUILT)) \
		$(TARGET)/portable/$(ARCHITECTURE)/libferricl.so $(TARGET)/deb $(ARCHITECTURE) $(PARTS)

# Leaves the tarballs and wheels in target/dist. For x86-64 alone: make dist ARCH=amd64
dist:
	deploy/dist/build $(TARGET)/dist $(PROFILE) $(or $(ARCH),amd64 arm64)

# Leaves the Windows client in target/dist. It needs `rustup target add x86_64-pc-windows-gnu`.
windows:
	@scripts/install-packages windows
	deploy/dist/windows $(TARGET)/dist $(PROFILE)

# Leaves all that a release has in target/artefacts, with checksums.
release:
	rm -rf $(addprefix $(TARGET)/,artefacts deb dist)
	$(MAKE) --no-print-directory dist windows deb
	for architecture in arm64 armhf; do $(MAKE) --no-print-directory deb ARCH=$$architecture || exit; done
	mkdir $(TARGET)/artefacts
	ln $(TARGET)/deb/* $(TARGET)/dist/* $(TARGET)/artefacts
	cd $(TARGET)/artefacts && sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .

# An engine's cache may not notice that the packages have changed.
images: deb
	for part in daemon client; do \
		$(ENGINE) build --no-cache --build-arg BASE=$(BASE) --tag localhost/ferricl-$$part \
			--file deploy/container/Containerfile.$$part $(TARGET)/deb || exit; \
	done

# The long checks of deploy/, which need root. CONTRIBUTING.md says what each does.
$(CHECKS:%=check-%): check-%: deb $(TARGET)/clbench
	@scripts/install-packages test check-$*
	$(if $(filter arm%,$*),$(MAKE) --no-print-directory deb ARCH=$*)
	PROFILE=$(PROFILE) deploy/check/$* $(ARGS)

.PHONY: check-coprocessor
check-coprocessor:
	$(if $(MODULES),,$(error set MODULES to a directory of the modules that Debian's kernel lacks: see docs/coprocessors.md))
	@scripts/install-packages test $@
	$(MAKE) --no-print-directory build deb ARCH=arm64
	PROFILE=$(PROFILE) MODULES="$(abspath $(MODULES))" deploy/check/coprocessor $(ARGS)

.PHONY: check-dist check-windows
check-dist: dist
	@scripts/install-packages check-containers arm64
	deploy/check/dist $(ARGS)

check-windows: build windows
	@scripts/install-packages check-windows
	PROFILE=$(PROFILE) deploy/check/windows $(LOADER)

# A busy machine may be slow to answer.
test piglit piglit-sample: export FERRICL_CONNECT_SECONDS := 120

# The integration tests run over a Unix socket, and those that do not choose their own connections over TCP too.
# Then the vectoriser's run without masked accesses, as on ARM, and some without instructions for halves. The rest run
# on the devices of PoCL and rusticl, and some on the toy agent's.
test: export LEFT_OUT := $(abspath $(TARGET))/left-out
test: TEST := cargo test --locked --config "target.'cfg(unix)'.runner = 'scripts/run-suite'"
test:
	@scripts/install-packages build test
	cargo build --locked
	@: >"$$LEFT_OUT"
	$(TEST)
	FERRICL_TEST_TRANSPORT=tcp $(TEST) $(addprefix --test ,api builtins daemon dsp language passthrough vectoriser) \
		-- --skip firmware:: --skip hvx:: --skip processors::
	[ "$$(uname -m)" != x86_64 ] || FERRICL_CPU_TARGET=x86-64 cargo test --locked --test vectoriser
	[ "$$(uname -m)" != x86_64 ] || FERRICL_CPU_TARGET=x86-64 cargo test --locked --test builtins -- halves::arith halves::conv dot_
	scripts/test-passthrough
	FERRICL_TEST_AGENT=toy cargo test --locked --test api -- event:: image:: map:: memory:: queue::
	$(MAKE) --no-print-directory $(addprefix $(TARGET)/,mandelbrot split clbench)
	$(TARGET)/debug/ferricl run --device cpu -- $(TARGET)/mandelbrot $(TARGET)/mandelbrot.png
	$(TARGET)/debug/ferricl run -- $(TARGET)/split 200000
	CLBENCH_SECONDS=0 $(TARGET)/debug/ferricl run --device cpu -- $(TARGET)/clbench >/dev/null
	@sort --unique "$$LEFT_OUT"

# Runs the manual's grpcurl commands. It needs grpcurl, or micromamba, mamba or conda to fetch that.
test-manual:
	@scripts/install-packages build test
	cargo build --locked
	cargo test --locked --test sharing -- --ignored every_grpcurl_command

lint:
	@scripts/install-packages build lint
	cargo fmt --all --check
	scripts/check-imports
	cargo clippy --all-targets --locked -- -D warnings
	@scripts/install-from-conda $(TARGET)/cargo-deny cargo-deny cargo-deny
	PATH="$$PATH:$(abspath $(TARGET))/cargo-deny/bin" cargo-deny --locked check licenses sources
	@scripts/install-from-conda $(TARGET)/actionlint actionlint actionlint
	PATH="$$PATH:$(abspath $(TARGET))/actionlint/bin" actionlint .github/workflows/*.yml
	shellcheck --external-sources --source-path=SCRIPTDIR $(SHELL_SCRIPTS)
	test -x $(LINTERS)/bin/mypy || { /usr/bin/python3 -m venv $(LINTERS) && $(LINTERS)/bin/pip install -q mypy==2.5.0 ruff==0.17.8; }
	$(LINTERS)/bin/ruff check --no-cache --line-length 120 $(PYTHON_SCRIPTS)
	$(LINTERS)/bin/ruff format --no-cache --line-length 120 --check $(PYTHON_SCRIPTS)
	$(LINTERS)/bin/mypy --strict --scripts-are-modules --ignore-missing-imports --cache-dir $(LINTERS)/cache $(PYTHON_SCRIPTS)

# Type-checks the client for other systems, each of which needs `rustup target add`. Nothing is linked, so the
# dependencies' C need not be compiled.
SYSTEMS := aarch64-apple-darwin aarch64-linux-android x86_64-unknown-linux-musl
.PHONY: type-check
type-check:
	TARGET_CC=true TARGET_AR=true cargo check --locked --package=ferricl-icd --package=ferricl-command $(SYSTEMS:%=--target=%)

# Prints ratios against the peers. For one group of cases: make bench ARGS=kernel.
bench: build $(addprefix $(TARGET)/,clbench load split wire)
	@scripts/install-packages bench real-programs
	bench/compare --ferricl $(FERRICL) --clbench $(TARGET)/clbench --wire $(TARGET)/wire --chart $(TARGET)/performance.svg $(ARGS)
	$(if $(ARGS),,bench/programs --ferricl $(FERRICL))
	$(if $(ARGS),,bench/conditions $(TARGET))

# Ten minutes on each target. For some: make fuzz ARGS="60 ring unit"
.PHONY: fuzz
fuzz:
	@scripts/install-packages build fuzz
	fuzz/run $(ARGS)

# Runs the programs of scripts/real-programs/run over both connections. For some: ARGS="hashcat clpeak"
real-programs: build
	@scripts/install-packages real-programs
	scripts/real-programs/run $(FERRICL) $(ARGS)

piglit: build
	@scripts/install-packages piglit
	$(FERRICL) run -- scripts/run-piglit --output $(TARGET)/piglit.tsv $(ARGS)

# Part of piglit, on the debug build. It leaves out the tests that are at fault themselves: see docs/opencl.md.
PIGLIT_AT_FAULT := clget(commandqueueinfo|deviceinfo|extensionfunctionaddressforplatform)|clsetkernelarg|clz-optimizations|include-directories
piglit-sample:
	@scripts/install-packages build piglit
	cargo build --locked
	$(TARGET)/debug/ferricl run --device cpu -- \
		scripts/run-piglit --sample 24 --exclude '$(PIGLIT_AT_FAULT)' --output $(TARGET)/piglit-sample.tsv

$(TARGET)/mandelbrot: examples/mandelbrot.c
	$(CC) $(CFLAGS) -ffp-contract=off -o $@ $< -lOpenCL

$(TARGET)/split: examples/split.c
	$(CC) $(CFLAGS) -pthread -o $@ $< -lOpenCL

$(TARGET)/load $(TARGET)/wire: $(TARGET)/%: bench/%.c
	$(CC) $(CFLAGS) -o $@ $< -lOpenCL

$(TARGET)/host_pointer: bench/host_pointer.c
	$(CC) $(CFLAGS) -O3 -o $@ $< -lOpenCL

$(TARGET)/clbench: bench/clbench.c $(wildcard bench/*.h)
	$(CC) $(CFLAGS) -DMORE_KERNELS -o $@ $< -lOpenCL -lm
