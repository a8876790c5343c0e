#!/usr/bin/env bash
# Run the GPU tests and the GPU benchmark. Needs the cuda, cupy, torch and test extras.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c "import hazax, jax; assert jax.default_backend() == 'gpu', 'JAX sees no GPU; install the cuda extra'"
python -m pytest -n auto --maxprocesses 12 tests/devices
python benchmarks/run.py GPU
