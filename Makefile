# Each goal makes the virtual environment that it needs.
PYTHON ?= python3

demo: .venv/installed
	.venv/bin/alohac examples/digits.onnx --target neuraghe -o build/digits
	$(MAKE) -s -C build/digits check
	.venv/bin/alohac verify build/digits --data examples/digits_test.npz

test: .venv-test/installed
	.venv-test/bin/python -m pytest -q -n auto -m 'not slow'

test-slow: .venv-test/installed
	.venv-test/bin/python -m pytest -q -n auto -m slow

# mypy does not follow setuptools' package-dir, so it sees a copy laid out as the installed package.
lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && cp -r alohac "$$tree" && \
	cp -r backends grammar ir passes runtime_c "$$tree/alohac" && cd "$$tree" && \
	"$(CURDIR)/.venv-test/bin/mypy" --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" -p alohac

# MODELS may name ONNX files or folders to time as well, and OPTIONS may be "--target x86-avx2" or "--threads 2".
# OpenVINO comes without its telemetry package.
bench: .venv-bench/installed
	.venv-bench/bin/pip install --quiet --no-deps openvino
	.venv-bench/bin/python benchmarks/latency.py $(MODELS) $(OPTIONS)

.venv-test/installed: EXTRAS = [test,lint]
.venv-bench/installed: EXTRAS = [bench]
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable '.$(EXTRAS)'
	touch $@

.PHONY: demo test test-slow lint bench
