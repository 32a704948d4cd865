#!/bin/sh
# Run the Arm wheel under qemu-user, with and without the dot product instruction, and compare its
# answers with this machine's, bit for bit. Needs Debian's apt, but installs nothing on the system.
set -eu
cd "$(dirname "$0")/.."
python=${VENV:-.venv}/bin/python
work=$PWD/build/arm

# Unpacks Debian's packages for an architecture, and what they depend on, into $work/ARCHITECTURE.
unpack() {
    root=$work/$1
    [ -e "$root/complete" ] && return
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
    touch "$root/apt/status"
    apt="apt-get -qq -o APT::Architecture=$1 -o APT::Architectures=$1 -o APT::Sandbox::User=$(id -un)
        -o Dir::State=$root/apt -o Dir::State::status=$root/apt/status -o Dir::Cache=$root/apt"
    shift
    $apt update
    $apt install --download-only --no-install-recommends "$@"
    for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
    touch "$root/complete"
}

host=$(dpkg --print-architecture)
unpack arm64 python3 libstdc++6
qemu=$(command -v qemu-aarch64) || {
    unpack "$host" qemu-user-static
    qemu=$work/$host/usr/bin/qemu-aarch64-static
}
on_arm() {
    processor=$1
    shift
    PYTHONPATH=$work/site "$qemu" -cpu "$processor" -L "$work/arm64" "$work/arm64/usr/bin/python3" "$@"
}

pip="$python -m pip --quiet --disable-pip-version-check"
rm -rf "$work/site" "$work/dist"
FERRULE_WHEEL=linux-aarch64 $pip wheel --no-deps --wheel-dir "$work/dist" .
$pip install --target "$work/site" --only-binary :all: --no-compile \
    --platform manylinux_2_17_aarch64 --platform manylinux_2_28_aarch64 \
    --python-version "$(on_arm max -c 'import sys; print(*sys.version_info[:2], sep=".")')" \
    "$work"/dist/*.whl

"$python" tests/ops/native/workload.py | tail -n +2 > "$work/expected"
for pair in neoverse-n1:dotprod cortex-a53:portable; do
    on_arm "${pair%:*}" tests/ops/native/workload.py > "$work/found"
    (echo "${pair#*:}" && cat "$work/expected") | diff - "$work/found"
    echo "The same answers on Arm: ${pair#*:}"
done
