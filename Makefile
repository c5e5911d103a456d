PYTHON ?= python3

.PHONY: demo test benchmark clean

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest -q -n 2 --dist loadfile

benchmark: .venv-benchmark/installed
	.venv-benchmark/bin/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-demo .venv-benchmark

# pip takes minutes over the test extra: it tries dozens of boto3 releases, and compiles on one core.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python -e ".[test]"
	touch $@

.venv-demo/installed: WANTED = -e ".[sklearn]"
.venv-benchmark/installed: WANTED = -e ".[sklearn,plot]" -r benchmarks/requirements.txt

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet $(WANTED)
	touch $@
