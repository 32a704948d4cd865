"""The real cuVS and RMM on ferrule's streams and under its budgets."""

import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from tests.rapids.support import QUERIES, ROWS, nearest, needs_rapids, table
from tests.runtime.interop.card import latched

pytestmark = needs_rapids


def brute_force_search(stream, rows):
    from cuvs.neighbors import brute_force

    queries, found = stream.upload(QUERIES), stream.empty((len(QUERIES), 5), "i8")
    with ferrule.rapids.cuvs(stream, reads=[rows, queries], writes=[found]) as resources:
        index = brute_force.build(rows, resources=resources)
        brute_force.search(index, queries, 5, neighbors=found, resources=resources)
    return found, resources


def recall(found):
    return np.mean(
        [np.isin(true, row).mean() for true, row in zip(nearest(ROWS), found, strict=True)]
    )


def test_the_recipe_in_the_docs_builds_and_searches_cagra_on_a_borrowed_column():
    import cudf
    import rmm

    page = (Path(__file__).parents[2] / "docs" / "interop.md").read_text("utf-8")
    (recipe,) = [code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "cagra" in code]
    names = {"ferrule": ferrule, "frame": cudf.DataFrame.from_arrow(table()), "questions": QUERIES}
    before = rmm.mr.get_current_device_resource()
    exec(recipe, names)
    assert recall(names["neighbors"]) > 0.9, recall(names["neighbors"])
    assert rmm.mr.get_current_device_resource() is before
    budget = names["budget"]
    assert budget.used >= len(ROWS) * 64 * 4, "the graph is charged, even after the device closed"
    assert budget.peak > budget.used
    del names["index"]
    gc.collect()
    assert budget.used < 100_000, budget
    return names


def test_an_index_outlives_its_block_its_stream_and_its_device():
    from cuvs.neighbors import ivf_flat

    budget, device = ferrule.Budget("4GiB"), ferrule.Device("cuda")
    with device.stream(budget) as builder:
        rows = builder.upload(ROWS)
        with ferrule.rapids.cuvs(builder, reads=rows) as first:
            indexes = [
                ivf_flat.build(ivf_flat.IndexParams(n_lists=8), rows, resources=first)
                for _ in range(3)
            ]
    with pytest.raises(ferrule.ClosedError):
        first.sync()
    stream = device.stream()
    queries, found = stream.upload(QUERIES), stream.empty((len(QUERIES), 5), "i8")
    with ferrule.rapids.cuvs(stream, reads=queries, writes=found) as resources:
        every_list = ivf_flat.SearchParams(n_probes=8)
        ivf_flat.search(every_list, indexes[0], queries, 5, neighbors=found, resources=resources)
    assert_array_equal(stream.download(found), nearest(ROWS))
    device.synchronize()
    used = [budget.used]
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: indexes.pop() and None).result()
    device.synchronize()
    used.append(budget.used)
    device.close()
    indexes.pop()
    used.append(budget.used)
    assert (-np.diff(used) >= ROWS.nbytes).all(), used
    return indexes, resources


@pytest.mark.parametrize("kind", ["ivf_pq", "cagra"])
def test_going_over_the_budget_is_a_budget_error_and_leaves_the_device_usable(kind):
    import cuvs.neighbors
    import rmm

    module, before = getattr(cuvs.neighbors, kind), rmm.mr.get_current_device_resource()
    params = module.IndexParams(n_lists=8) if kind == "ivf_pq" else module.IndexParams()
    with ferrule.Device("cuda") as device:
        rows = device.stream().upload(ROWS)
        for limit in (1000, 200_000):
            stream = device.stream(budget := ferrule.Budget(limit))
            with (
                pytest.raises(ferrule.BudgetError, match=f"limit of {limit:,} bytes"),
                ferrule.rapids.cuvs(stream, reads=rows) as resources,
            ):
                module.build(params, rows, resources=resources)
            assert rmm.mr.get_current_device_resource() is before
            gc.collect()
            device.synchronize()
            # cuVS 26.10 never frees the empty index of an IVF-PQ build that fails.
            assert budget.peak <= limit and (kind == "ivf_pq" or not budget.used), budget
        stream = device.stream(ferrule.Budget("4GiB"))
        assert_array_equal(stream.download(brute_force_search(stream, rows)[0]), nearest(ROWS))


def test_work_is_ordered_like_a_launch_and_drained_if_the_block_raises():
    with ferrule.Device("cuda") as device:
        writer, stream, reader = (device.stream() for _ in range(3))
        source, handles = writer.upload(ROWS), []
        for seconds in (0.0, 0.5):  # The first round loads the kernels, which waits for the card.
            rows = writer.zeros(ROWS.shape, "f4")
            with latched(writer, seconds):
                writer.copy(rows, source)
                found, resources = brute_force_search(stream, rows)
                assert_array_equal(reader.download(found), nearest(ROWS))
            handles.append(resources)
        assert handles[0] is handles[1] is not brute_force_search(reader, source)[1]
        with latched(stream, 0.3):
            pending = stream.record()
            with pytest.raises(KeyError), ferrule.rapids.cuvs(stream):
                raise KeyError
            assert pending.done


def test_threads_are_charged_apart_and_rmms_resource_comes_back():
    import rmm

    outer = rmm.mr.StatisticsResourceAdaptor(rmm.mr.CudaMemoryResource())
    rmm.mr.set_current_device_resource(outer)
    all_inside, all_allocated = threading.Barrier(4, timeout=30), threading.Barrier(4, timeout=30)

    def work(number):
        stream = device.stream(budget := ferrule.Budget("4GiB"))
        with ferrule.rapids.cuvs(stream):
            all_inside.wait()
            helper = rmm.pylibrmm.stream.Stream()
            held = rmm.DeviceBuffer(size=1000 * number, stream=helper)
            all_allocated.wait()
            assert (budget.used, budget.usage()[stream].used) == (held.size, 0), budget.usage()
        found = stream.download(brute_force_search(stream, stream.upload(ROWS))[0])
        assert_array_equal(found, nearest(ROWS))

    with ferrule.Device("cuda") as device, ThreadPoolExecutor(3) as threads:
        working = [threads.submit(work, number) for number in (1, 2, 3)]
        all_inside.wait()
        bystander = rmm.DeviceBuffer(size=4096)
        all_allocated.wait()
        for one in working:
            one.result()
    assert rmm.mr.get_current_device_resource() is outer
    assert outer.allocation_counts.total_bytes == bystander.size, outer.allocation_counts
    del bystander
    assert outer.allocation_counts.current_bytes == 0
