"""Every variant gives the same bits, and stays inside its arrays."""

from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule.ops.native import runnable_variants
from tests.algorithms.reference import assert_exact
from tests.ops.native import workload
from tests.ops.native.guard_pages import assert_stays_in_bounds, guarded


def exact_answers():
    for part in (
        workload.exact_searches,
        workload.packed_bits,
        workload.rescans,
        workload.duplicates,
    ):
        yield from part(guarded)


def test_exact_search_stays_in_bounds():
    assert_stays_in_bounds(exact_answers)


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_threads_that_share_out_the_rows_give_the_same_bits(metric, monkeypatch):
    monkeypatch.setattr("ferrule.ops.exact.scan.cpu_plan._THREAD_COST", 1)
    monkeypatch.setattr("ferrule.ops.exact.direct.cpu._ELEMENTS_PER_BLOCK", 1 << 14)
    data, options = workload.two_tight_clusters(20_001, 70), {"metric": metric, "device": "cpu"}
    answers = []
    for threads in ("1", "5"):
        monkeypatch.setenv("FERRULE_THREADS", threads)
        one, many = (ferrule.knn(data, data[:count], **options) for count in (1, 29))
        near = ferrule.within(data, data[:29], radius=many.distances[0, -1], **options)
        answers.append([found.to_arrow() for found in (one, many, near)])
    assert answers[0] == answers[1]
    assert_exact(many, data, data[:29], 10, metric)


@pytest.mark.parametrize("variant", runnable_variants())
def test_every_float16_is_read_exactly(variant, monkeypatch):
    monkeypatch.setenv("FERRULE_CPU", variant)
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[:, None]
    finite = np.isfinite(values[:, 0])
    with pytest.warns(ferrule.SkippedRowsWarning):
        found = ferrule.pairwise(
            ferrule.vectors(values, invalid="skip"), [[1.0]], metric="dot", device="cpu"
        )
    assert (found[finite] == values[finite]).all() and np.isnan(found[~finite]).all()


def test_a_variant_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("FERRULE_CPU", "mmx")
    with pytest.raises(ferrule.InputError, match="FERRULE_CPU is 'mmx'.* portable"):
        ferrule.knn([[1.0], [2.0]], device="cpu")


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="Linux's flags are the reference")
def test_the_variants_follow_the_processors_flags():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512_vnni": "avx512vnni", "avx2": "avx2", "asimddp": "dotprod"}
    found = set(runnable_variants()) - {"avxvnni"}  # which older kernels do not list
    assert found == {"portable", *(variant for flag, variant in needs.items() if flag in flags)}
    assert "avx_vnni" not in flags or "avxvnni" in runnable_variants()
