# The short way in. CMake does the work; see README.md.

JOBS ?= $(shell nproc)
PUMICE_TARGETS ?= all
PUMICE_MPI ?= ON
PUMICE_FORTRAN ?= ON
PREFIX ?= /usr/local
PYTHON ?= python3
export PYTHON
PUMICE_TEST_DATA ?= $(abspath ../shared/data)
export PUMICE_TEST_DATA
# Python looks for bytecode only there, so if it wrote none it would compile PyTorch at every start.
export PYTHONPYCACHEPREFIX = $(CURDIR)/build/pycache
unexport PYTHONDONTWRITEBYTECODE
COMMA = ,
MAKEFLAGS += --no-print-directory

# Either part can be switched off, and is then neither installed nor built.
PARTS = $(if $(filter ON,$(PUMICE_MPI)),mpi) $(if $(filter ON,$(PUMICE_FORTRAN)),fortran)
PEERS = build/peers/bin
LINTERS = build/linters/bin
FRAMEWORKS = build/frameworks/bin
SPHINX = build/sphinx/bin
PACKAGE = PYTHONPATH=$(CURDIR)/build/python
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir

# $(call build,FOLDER,TARGETS,CMAKE OPTIONS,BUILD OPTIONS)
define build
	cmake -S . -B $1 --log-level=WARNING -DPUMICE_TARGETS='$2' \
		-DPUMICE_MPI=$(PUMICE_MPI) -DPUMICE_FORTRAN=$(PUMICE_FORTRAN) $3 $(CMAKE_FLAGS)
	MAKEFLAGS=--no-print-directory cmake --build $1 -j $(JOBS) $4
endef

.PHONY: all run install wheel with-tests with-frameworks downloads test test-amd test-python test-torchrec test-sanitizers test-address test-thread test-aarch64 test-real bench docs lint format clean

# Every target, or those in PUMICE_TARGETS.
all:
	@scripts/install-packages build $(PARTS) $(if $(filter none,$(PUMICE_TARGETS)),,kernels)
	$(call build,build,$(PUMICE_TARGETS))

# Only the devices present, in a folder of its own, so that it never undoes a full build.
run: LOCAL = $(shell scripts/local-targets)
run: PUMICE_MPI = OFF
run: PUMICE_FORTRAN = OFF
run:
	@scripts/install-packages build $(if $(filter none,$(LOCAL)),,kernels)
	$(call build,build/local,$(LOCAL),,--target recommend)
	@build/local/examples/recommend

# It installs the build that is there, so that it never undoes a build for fewer targets.
install: $(if $(wildcard build/CMakeCache.txt),,all)
	cmake --build build -j $(JOBS)
	DESTDIR='$(DESTDIR)' cmake --install build --prefix '$(PREFIX)'

# An sdist, and a wheel for other machines, in dist/. Its kernels are those of the usual build.
wheel:
	@scripts/install-packages build $(PARTS) $(if $(filter none,$(PUMICE_TARGETS)),,kernels)
	$(call build,build,$(PUMICE_TARGETS),,--target pumice_kernels)
	scripts/wheel build dist

with-tests:
	@scripts/install-packages build $(PARTS) kernels tests
	$(call build,build,$(PUMICE_TARGETS),-DPUMICE_TESTS=ON -DPUMICE_PYTHON=$$(scripts/find-python))

test: with-tests
	$(CTEST) build

# Every AMD target's kernels, the rocBLAS layer and the C tests, on the emulator.
test-amd: with-tests
	$(CTEST) build -C amd -L amd

# PyTorch and JAX take several gigabytes, so the Python package's tests are asked for by name.
with-frameworks: all $(FRAMEWORKS)/pytest
	@scripts/install-packages python tests
	$(call build,build,$(PUMICE_TARGETS),-DPUMICE_TESTS=ON -DPUMICE_PYTHON_PACKAGE=ON,--target python_package standin emulator)

test-python: with-frameworks
	$(PACKAGE) OMP_WAIT_POLICY=passive $(FRAMEWORKS)/python -m pytest -q -rs tests/package

# Each version of TorchRec goes in a folder of its own, over that PyTorch.
TORCHREC_VERSIONS ?= 1.3.0 1.9.2
test-torchrec: with-frameworks $(TORCHREC_VERSIONS:%=build/torchrec/%)
	for version in $(TORCHREC_VERSIONS); do \
		$(PACKAGE):$(CURDIR)/build/torchrec/$$version $(FRAMEWORKS)/python -m pytest -q -rs tests/torchrec || exit; \
	done

build/torchrec/%: tests/torchrec/requirements.txt $(FRAMEWORKS)/pytest
	rm -rf $@
	$(FRAMEWORKS)/pip install -q --no-compile --no-deps --target $@ -r $< torchrec==$*

# Enough targets for the tests that pose as GPUs. Fibers and ThreadSanitizer do not mix.
SANITIZED = -DPUMICE_TESTS=ON -DPUMICE_PYTHON=$$(scripts/find-python) \
	-DCMAKE_C_COMPILER=$$(scripts/find-llvm clang) -DPUMICE_BUNDLES=$(CURDIR)/build/kernels
test-sanitizers: test-address test-thread

test-address: with-tests
	@scripts/install-packages build $(PARTS) kernels tests sanitizers
	$(call build,build/address,cpu sm_90a gfx942,$(SANITIZED) '-DPUMICE_SANITIZE=address$(COMMA)undefined')
	$(CTEST) build/address

test-thread: with-tests
	@scripts/install-packages build $(PARTS) kernels tests sanitizers
	$(call build,build/thread,$(PUMICE_TARGETS),$(SANITIZED) -DPUMICE_SANITIZE=thread,--target c_tests)
	PUMICE_DEVICE=cpu TSAN_OPTIONS=die_after_fork=0 $(CTEST) build/thread -E 'python|kernels'

test-aarch64:
	JOBS=$(JOBS) scripts/test-aarch64

# With PyTorch, FBGEMM and a real model.
test-real: all $(PEERS)/pytest
	@scripts/install-packages python
	$(call build,build,$(PUMICE_TARGETS),-DPUMICE_PYTHON_PACKAGE=ON,--target python_package)
	$(PACKAGE) $(PEERS)/python -m pytest -q -rs tests/real

bench: all $(PEERS)/pytest
	@scripts/install-packages bench python
	$(call build,build,$(PUMICE_TARGETS),-DPUMICE_PYTHON_PACKAGE=ON,--target python_package)
	$(PACKAGE) bench/run $(PEERS)/python

# The manual as a site, with a reference from the headers and docstrings. A warning is an error.
docs: $(SPHINX)/sphinx-build
	@scripts/install-packages build
	rm -rf build/site
	$(SPHINX)/python docs/site/gather.py build/site-sources
	$(SPHINX)/sphinx-build -q -W -c docs/site -d build/site-sources/.cache build/site-sources build/site
	@echo "The manual is at build/site/index.html"

lint: $(LINTERS)/ruff
	@scripts/install-packages build mpi kernels tests linters python hip
	JOBS=$(JOBS) scripts/lint $(LINTERS)

format: $(LINTERS)/ruff
	@scripts/install-packages linters
	git ls-files -z '*.c' '*.h' | xargs -0 $$(scripts/find-llvm clang-format) -i
	$(LINTERS)/ruff format .

# What pip installs for the tests, the linters and the manual, which can then come while the library builds.
downloads: $(FRAMEWORKS)/pytest $(TORCHREC_VERSIONS:%=build/torchrec/%) $(LINTERS)/ruff $(SPHINX)/sphinx-build

$(PEERS)/pytest: bench/requirements.txt
$(FRAMEWORKS)/pytest: tests/package/requirements.txt
$(LINTERS)/ruff: .ci/requirements.txt
$(SPHINX)/sphinx-build: docs/site/requirements.txt
$(PEERS)/pytest $(FRAMEWORKS)/pytest $(LINTERS)/ruff $(SPHINX)/sphinx-build:
	@scripts/install-packages venv
	$(PYTHON) -m venv $(dir $(@D))
	$(@D)/pip install -q --no-compile -r $^
	touch $@

clean:
	rm -rf build dist
