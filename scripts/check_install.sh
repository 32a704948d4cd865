#!/bin/sh
# Install ferrule outside the checkout, from a wheel, an sdist and a git URL, and run the main job.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv venv
cp "$root/examples/stdlib.parquet" .

pip() {
    venv/bin/python -m pip --quiet --disable-pip-version-check "$@"
}

kernels() {
    (cd "$1" && find . -name '*.cu' -o -name '*.cuh' -o -name '*.[ch]' -o -name py.typed | sort)
}

check() {
    pip install "$1"
    # The job runs on the CPU, so it would not show that a GPU's kernel is missing.
    kernels venv/lib/python*/site-packages/ferrule > installed
    kernels "$root/src/ferrule" | diff - installed
    if venv/bin/python -c 'import ziglang' 2> /dev/null; then
        echo "The compiler was installed with $1" >&2
        exit 1
    fi
    venv/bin/ferrule knn stdlib.parquet -k 10 --metric cosine --id id -o neighbours.csv
    grep -q ',os.remove,os.unlink$' neighbours.csv
    rm neighbours.csv
    pip uninstall --yes ferrule
    echo "Installed and ran: $1"
}

pip install build
venv/bin/python -m build --sdist --wheel --outdir dist "$root" > build.log
check dist/ferrule-*.whl
check dist/ferrule-*.tar.gz
if [ -e "$root/.git" ]; then
    check "git+file://$root"
fi
