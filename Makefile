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

.venv/installed: WANTED = -e ".[test]"
.venv-demo/installed: WANTED = -e ".[sklearn]"
.venv-benchmark/installed: WANTED = -e ".[sklearn,plot]" -r benchmarks/requirements.txt

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet $(WANTED)
	touch $@
