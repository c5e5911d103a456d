PYTHON ?= python3
EXTRAS = $(addprefix --extra ,tables plot sklearn s3 jobqueue)

.PHONY: demo test lint test-lowest test-newest test-bounds hosts benchmark clean

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv/installed
	$(MAKE) -j 2 lint test-lowest test-newest test-bounds
	.venv/bin/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# A quick subset, on the oldest version of each library that pyproject.toml allows.
# Those use what their own, newer dependencies have since deprecated.
QUICK = tests/test_libraries.py tests/kernels/test_cache.py
test-lowest: .venv-lowest/installed
	NUMBA_CACHE_DIR=.venv-lowest/numba .venv-lowest/bin/pytest -q -p no:cacheprovider \
	    -W ignore::DeprecationWarning $(QUICK)

# The same subset on the newest libraries, some of which need a newer Python than the main tests use.
NEWEST = $(shell .venv/bin/python .ci/newest_python.py)
test-newest: .venv/installed
	@newest="$(NEWEST)"; if [ -z "$$newest" ]; then \
	    echo "No Python newer than .venv's is installed, so the newest libraries may be untested."; \
	else $(MAKE) .venv-newest/installed NEWEST="$$newest" && \
	    NUMBA_CACHE_DIR=.venv-newest/numba .venv-newest/bin/pytest -q -p no:cacheprovider $(QUICK); \
	fi

# The paths of large problems, with numba checking every index. That needs a cache of its own.
test-bounds: .venv/installed
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.venv/numba-bounds .venv/bin/pytest -q -p no:cacheprovider \
	    tests/costs/test_large_paths.py

# Hosts that share nothing, and a real S3 server. docs/clusters.md lists what this needs.
WITH_WEED = PATH="$(CURDIR)/.venv-hosts/weed/bin:$$PATH"
hosts: .venv/installed
	@$(WITH_WEED) command -v weed >/dev/null || \
	    micromamba create --quiet --yes --prefix ./.venv-hosts/weed --channel conda-forge seaweedfs
	$(WITH_WEED) .venv/bin/python -m tests.cluster.hosts.checks $(ONLY)

benchmark: .venv-benchmark/installed
	$(WITH_WEED) .venv-benchmark/bin/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-lowest .venv-newest .venv-demo .venv-benchmark .venv-hosts

# pip takes minutes over the test extra: it tries dozens of boto3 releases, and compiles on one core.
# torch comes through pip, which takes a CPU build where it has been set up with one.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python -e ".[test]"
	.venv/bin/python -m pip install --quiet --no-compile torch==2.13.0
	touch $@

# The libraries are pinned first, so that the test tools, which have no bounds, stay current.
.venv-lowest/installed: pyproject.toml | .venv/installed
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python .venv-lowest
	.venv/bin/uv pip compile --quiet --python .venv-lowest/bin/python --resolution lowest-direct \
	    $(EXTRAS) pyproject.toml -o .venv-lowest/pins.txt
	.venv/bin/uv pip install --quiet --python .venv-lowest/bin/python -r .venv-lowest/pins.txt \
	    pytest hypothesis
	touch $@

.venv-newest/installed: pyproject.toml | .venv/installed
	.venv/bin/uv venv --quiet --clear --python "$(NEWEST)" .venv-newest
	.venv/bin/uv pip install --quiet --python .venv-newest/bin/python -r pyproject.toml \
	    $(EXTRAS) pytest hypothesis
	touch $@

.venv-demo/installed: WANTED = -e ".[sklearn]"
.venv-benchmark/installed: WANTED = -e ".[sklearn,plot,s3]" -r benchmarks/requirements.txt

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet $(WANTED)
	touch $@
