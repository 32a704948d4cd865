#!/bin/sh
# Run a quick part of the tests on the lowest version of each dependency that pyproject.toml allows.
set -eu
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
"${PYTHON:-python3}" -m venv "$scratch"
"$scratch/bin/python" scripts/minimum_versions.py > "$scratch/lowest.txt"
# pip itself would take several times as long as the tests.
"$scratch/bin/python" -m pip install --quiet --disable-pip-version-check uv
"$scratch/bin/uv" pip install --quiet --python "$scratch/bin/python" \
    --constraint "$scratch/lowest.txt" --editable ".[cu12,dask,hdf5,plot,sklearn]" \
    hypothesis pandas pytest pytest-timeout
"$scratch/bin/python" -m pytest -q "$@" \
    tests/cli/test_search.py tests/cli/test_index.py tests/cli/test_kmeans.py \
    tests/released/test_stored.py tests/tables/test_text.py tests/tables/test_files.py::test_hdf5 \
    tests/dask/test_search.py::test_no_duplicates tests/sklearn \
    tests/ops/test_variants_compile.py::test_the_hopper_scan_keeps_its_products_in_flight
# The oldest NVRTC refuses some C++ that the newest takes.
"$scratch/bin/python" -m pytest -q "$@" tests/ops/test_every_kernel_compiles.py -k sm_90a
