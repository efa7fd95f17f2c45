# Every target but the CUDA ones makes .venv first, with the versions in constraints.txt.
PYTHON ?= python3
BIN = .venv/bin
# Where these variables are set, they slow the peers' NumPy.
TIMED = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: demo test lint test-wheel bench suite test-cuda bench-cuda

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[demo,dev]"
	touch $@

.venv/peers: .venv/installed benchmarks/requirements.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt -r benchmarks/requirements.txt
	touch $@

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed
	$(BIN)/python -m pytest -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-wheel: .venv/installed
	$(BIN)/python .ci/check_wheel.py

bench: .venv/peers
	$(TIMED) $(BIN)/python benchmarks/passes.py
	$(TIMED) $(BIN)/python benchmarks/whole_fits.py
	$(TIMED) $(BIN)/python benchmarks/gradients.py
	$(TIMED) $(BIN)/python benchmarks/scale.py
	$(TIMED) $(BIN)/python benchmarks/growth.py
	$(TIMED) $(BIN)/python benchmarks/heldout.py

suite: .venv/peers
	PYTHONPATH=benchmarks $(TIMED) $(BIN)/python -m suite $(OPTIONS)

# These use the Python that is already there, and install nothing.
test-cuda:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'There is no CUDA device.'"
	$(PYTHON) -m pytest -q tests/test_cuda_card.py tests/test_docs.py::test_the_cuda_example

bench-cuda:
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py
