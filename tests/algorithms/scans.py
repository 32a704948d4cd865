"""The fixture `scanner`: a device for every way that the scan can run."""

import pytest

from ferrule.core.devices import default_device
from ferrule.ops.native import runnable_variants

_CPU_SCANS = [(variant, "int8") for variant in runnable_variants()]
_CPU_SCANS += [(runnable_variants()[0], "float16")]
_GPU_SCANS = [
    (mainloop, precision)
    for mainloop in ("", "portable", "portable-turing")
    for precision in ("int8", "float16")
]


@pytest.fixture(
    params=[
        pytest.param(None, id="cpu"),
        *(pytest.param(scan, id=f"cpu-{scan[0]}-{scan[1]}") for scan in _CPU_SCANS),
        pytest.param("direct", marks=pytest.mark.gpu),
        *(
            pytest.param(scan, id=f"{scan[0] or 'native'}-{scan[1]}", marks=pytest.mark.gpu)
            for scan in _GPU_SCANS
        ),
    ],
    name="scanner",
)
def scanner_fixture(request, monkeypatch):
    if request.param is None:
        return default_device("cpu")
    if request.param in _CPU_SCANS and not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("ferrule.ops.exact.direct.cpu.MOST_ELEMENTS", 0)
        monkeypatch.setenv("FERRULE_CPU", request.param[0])
        monkeypatch.setenv("FERRULE_SCAN_PRECISION", request.param[1])
        return default_device("cpu")
    if request.param == "direct":  # where the search is small enough
        return default_device("cuda")
    monkeypatch.setattr("ferrule.ops.exact.direct.MOST_ELEMENTS", 0)
    monkeypatch.setenv("FERRULE_SCAN", request.param[0])
    monkeypatch.setenv("FERRULE_SCAN_PRECISION", request.param[1])
    return default_device("cuda")
