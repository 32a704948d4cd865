"""`add` and `remove`: after any history, an index answers as a search of the rows that are left."""

import contextlib
import itertools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ferrule
from ferrule.algorithms.index import segment
from ferrule.errors import SkippedRowsWarning
from ferrule.testing import Simulator
from tests.algorithms.index.kinds import (
    KINDS,
    checked_recall,
    embeddings,
    every_kind,
)
from tests.algorithms.reference import assert_exact, assert_same


def documents(data, rows, **columns):
    """Rows of `data` whose ids and columns follow from their numbers."""
    rows = np.asarray(rows)
    own = {"id": [f"d{row}" for row in rows], "tenant": rows % 7, "vector": list(data[rows])}
    return pa.table({name: v for name, v in (own | columns).items() if v is not None})


def built(kind, data, count, device="cpu", **arguments):
    source = ferrule.vectors(documents(data, range(count)), id="id", keep=["tenant"])
    return kind.build(source, device, **arguments)


def assert_holds(index, kind, data, live, queries, metric="euclidean"):
    assert len(index) == live.sum()
    found = index.search(queries, 6, **kind.knob)
    assert checked_recall(found, data, queries, metric, live) > (0.8 if kind.knob else 0.999)
    table = found.to_arrow()
    assert table["neighbor_id"].to_pylist() == [f"d{row}" for row in found.indices.ravel()]
    assert table["neighbor_tenant"].to_pylist() == (found.indices.ravel() % 7).tolist()
    rows = np.arange(len(live))
    for where, mask in [(pc.field("tenant") == 3, rows % 7 == 3), (rows % 2 == 0,) * 2]:
        assert_exact(index.search(queries, 6, where=where), data, queries, 6, metric, mask & live)


@every_kind
@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_every_step_of_a_history(device, kind, metric, tmp_path):
    """The sizes reach tails, extension, masking, dropping and building again, in mixed order."""
    data, queries = embeddings(2200, 9)
    data[1210:1230], data[1330:1340] = data[:20], data[1329]
    random, live = np.random.default_rng(0), np.ones(1200, bool)
    index = built(kind, data, 1200, device, metric=metric)
    for turn, step in enumerate([30, -50, 150, 5, -300, 10, -20, 100, 700, -1]):
        if step > 0:
            new = range(len(live), len(live) + step)
            assert index.add(documents(data, new)) == new
            live = np.concatenate([live, np.ones(step, bool)])
        else:
            going = random.choice(np.flatnonzero(live), -step, replace=False)
            assert index.remove(rows=[*going, *np.flatnonzero(~live)[:5]]) == -step
            live[going] = False
        assert_holds(index, kind, data[: len(live)], live, queries, metric)
        if turn % 3 == 0:
            index.save(tmp_path / "index")
            index = ferrule.load(tmp_path / "index", device=device)
            assert_holds(index, kind, data[: len(live)], live, queries, metric)


@every_kind
def test_an_answer_on_a_stream_has_the_same_rows(device, kind):
    data, queries = embeddings(640, 140)
    index = built(kind, data, 600, device)
    index.remove(rows=range(0, 600, 3))
    found, live = index.search(queries, 5, **kind.knob), np.arange(600) % 3 > 0
    assert checked_recall(found, data[:600], queries, mask=live) > 0.85
    index.add(documents(data, range(600, 640)))
    index.remove(rows=[601, 1])
    live = ~np.isin(np.arange(640), [*range(0, 600, 3), 601, 1])
    with device.stream() as stream:
        for asked, k in [(queries, 5), (queries[:2], 5), (queries[:3], 500)]:
            found = index.search(asked, k, stream=stream, **kind.knob)
            found.indices, found.distances = map(stream.download, (found.indices, found.distances))
            assert_same(found, index.search(asked, k, **kind.knob))
            assert checked_recall(found, data, asked, mask=live) > 0.85


@every_kind
def test_invalid_queries_of_a_batch_are_named_or_skipped_once(device, kind):
    data, queries = embeddings(630, 140)
    index = built(kind, data, 600, device)
    index.add(documents(data, range(600, 630)))
    good, queries[7] = index.search(queries, **kind.knob).indices, np.nan
    with pytest.raises(ferrule.InputError, match="row 7 holds a NaN"):
        index.search(queries, **kind.knob)
    with pytest.warns(SkippedRowsWarning, match="1 invalid row") as caught:
        found = index.search(ferrule.vectors(queries, invalid="skip"), **kind.knob)
    good[7] = -1
    assert len(caught) == 1 and good.max() >= 600 and (found.indices == good).all()


@every_kind
def test_pairs_are_excluded_by_row_number_and_by_id(kind):
    data, _ = embeddings(640, 0)
    index = built(kind, data, 600)
    for change in (None, "remove", "add"):
        if change == "remove":
            index.remove(rows=range(300))
        elif change == "add":
            index.add(documents(data, range(600, 640)))
        row = 620 if change == "add" else 500
        for exclude in [(0, row), (0, 1)], pa.table({"query": [0], "neighbor_id": [f"d{row}"]}):
            found = index.search(data[row], 2, **kind.knob).indices[0]
            rest = index.search(data[row], 1, exclude=exclude, **kind.knob).indices[0]
            assert found.tolist() == [row, rest[0]]


def test_many_additions_leave_an_exact_index_few_parts(device, monkeypatch):
    monkeypatch.setattr("ferrule.algorithms.index.changes._SMALL_TAIL", {"cpu": 0, "gpu": 0})
    data, queries = embeddings(500, 5)
    data[400:] = data[250:350]  # ties go to the lower row, in whichever part it is
    index, live = built(KINDS["exact"], data, 300, device), np.ones(500, bool)
    for start in range(300, 500, 4):
        index.add(documents(data, range(start, start + 4)))
        live[start - 5] = index.remove(rows=start - 5) != 1
        assert len(index._open("search").tails) < 10
    for asked in data[250:350], np.concatenate([queries, data[200:350]]):
        assert_exact(index.search(asked, 7), data, asked, 7, "euclidean", live)


@every_kind
def test_a_skipped_row_replaces_nothing(kind):
    data, _ = embeddings(302, 0)
    index = built(kind, data, 300)
    data[300, 0] = np.nan
    new = ferrule.vectors(documents(data, [300, 301], id=["d5", "d6"]), invalid="skip")
    with pytest.warns(ferrule.SkippedRowsWarning):
        index.add(new, replace=True)
    found = index.search(data[5], 3, where=pc.field("id").isin(["d5", "d6"]))
    assert found.indices.tolist() == [[5, 301, -1]]


@every_kind
def test_replacing_removes_every_row_with_the_id(kind):
    data, _ = embeddings(310, 0)
    index = built(kind, data, 300)
    index.add(documents(data, [300], id=["d5"]))
    new = documents(data, [301, 302, 303], id=["d5", "fresh", None])
    assert index.add(new, replace=True) == range(301, 304) and len(index) == 302
    found = index.search(data[5], 400, where=pc.field("id") == "d5")
    assert found.indices[0, :2].tolist() == [301, -1]
    assert index.add(new.slice(2), replace=True) == range(304, 305) and len(index) == 303


@pytest.mark.parametrize(
    ("arguments", "gone"),
    [
        ({"ids": ["d1", "d1", "nobody", None]}, [1]),
        ({"ids": "d12"}, [12]),
        ({"ids": {"d3", "d4"}}, [3, 4]),
        ({"ids": np.array(["d3"])}, [3]),
        ({"ids": pa.array(["d7"]).dictionary_encode()}, [7]),
        ({"ids": []}, []),
        ({"rows": np.uint8([0, 19])}, [0, 19]),
        ({"rows": 0}, [0]),
        ({"rows": []}, []),
        ({"where": pc.field("tenant") == 6}, [6, 13]),
        ({"where": np.arange(20) >= 0}, list(range(20))),
    ],
)
def test_ways_to_name_the_rows_that_go(arguments, gone):
    data, queries = embeddings(21, 1)
    index = built(KINDS["exact"], data, 20)
    assert index.remove(**arguments) == len(gone) and index.remove(**arguments) == 0
    assert index.add(documents(data, [20])) == range(20, 21)
    assert set(index.search(queries, 30).indices[0]) == {-1, *range(21)} - {*gone}


@every_kind
def test_an_index_that_is_or_becomes_empty_takes_rows(kind, tmp_path):
    data, queries = embeddings(200, 3)
    index = kind.build(np.empty((0, 24)), "cpu")
    assert index.add(data[:100]) == range(100) and index.add(data[:0]) == range(100, 100)
    assert index.remove(rows=range(100)) == 100 and len(index) == 0
    assert (index.search(queries).indices == -1).all()
    index.save(tmp_path / "index")
    index = ferrule.load(tmp_path / "index", device="cpu")
    assert index.add(data[100:]) == range(100, 200)
    assert_exact(index.search(queries), data, queries, 10, "euclidean", np.arange(200) >= 100)


@every_kind
def test_skipped_rows_are_numbered_and_never_found(kind):
    data, queries = embeddings(1300, 4)
    index, bad = built(kind, data, 1200), data.copy()
    bad[1203], queries[0] = np.nan, data[1203]
    with pytest.warns(SkippedRowsWarning, match="1 invalid row"):
        index.add(ferrule.vectors(documents(bad, range(1200, 1300)), invalid="skip"))
    for gone in (0, 400):
        index.remove(rows=range(gone))
        live = (np.arange(1300) != 1203) & (np.arange(1300) >= gone)
        assert checked_recall(index.search(queries, **kind.knob), data, queries, mask=live) > 0.8
        assert len(index) == 1300 - gone


@every_kind
def test_a_refused_change_leaves_the_index_as_it_was(kind, tmp_path):
    data, _ = embeddings(310, 0)
    index, bad, new = built(kind, data, 300), data.copy(), range(295, 310)
    bad[309, 2] = np.inf
    index.save(tmp_path / "before")
    keeping_more = ferrule.vectors(documents(data, new, year=list(new)), keep=["year"])
    for rows, message in [
        (documents(bad, new), "row 14 holds an infinity"),
        (documents(data[:, :5], new), "has width 5"),
        (documents(data, new, tenant=None), "no column 'tenant'"),
        (documents(data, new, id=None), "no column 'id'"),
        (documents(data, new, tenant=["7"] * 15), "'tenant' holds string, but int64"),
        (documents(data, new, id=list(new)), "'id' holds int64, but string"),
        (keeping_more, "cannot begin to keep 'year'"),
        (data[:2], "need the index's ids"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            index.add(rows, replace=True)
    for arguments, message in [
        ({}, "exactly one"),
        ({"ids": [], "rows": []}, "exactly one"),
        ({"rows": [1, 300]}, "no row 300"),
        ({"rows": [-1]}, "no row -1"),
        ({"rows": np.ones(300, bool)}, "mask as `where`"),
        ({"where": np.ones(299, bool)}, "299 entries"),
        ({"where": pc.field("year") > 1}, "year"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            index.remove(**arguments)
    index.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_ids_need_an_index_that_has_them():
    data, _ = embeddings(20, 0)
    index = KINDS["exact"].build(data, "cpu")
    for change in (
        lambda: index.remove(ids=[1]),
        lambda: index.add(data, replace=True),
        lambda: index.add(ferrule.vectors(documents(data, range(3)), id="id")),
    ):
        with pytest.raises(ferrule.InputError, match="has no ids"):
            change()


@every_kind
def test_an_interrupted_change_leaves_the_index_as_it_was(kind, monkeypatch):
    data, queries = embeddings(1400, 4)
    index = built(kind, data, 1200)
    before = index.search(queries, **kind.knob)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(index, "_publish", interrupt)
        index.add(documents(data, range(1300, 1400), id=["d1"] * 100), replace=True)
    assert_same(index.search(queries, **kind.knob), before)
    assert index.add(documents(data, range(1200, 1400))) == range(1200, 1400)
    assert_holds(index, kind, data, np.ones(1400, bool), queries)


@every_kind
@pytest.mark.parametrize("count", [100, 1300], ids=["extending", "building again"])
@pytest.mark.filterwarnings("ignore:the index has changed")
def test_under_the_race_checker_a_change_is_whole_whichever_allocation_fails(kind, count, tmp_path):
    data, queries = embeddings(1100 + count, 3, width=8)
    new, outcomes = documents(data, range(1100, len(data))), set()
    built(kind, data, 1100).save(tmp_path / "index")
    for failing in itertools.chain(range(8), range(8, 50, 7), [10**6]):
        with Simulator() as simulator, ferrule.Device(simulator) as device:
            index, live = ferrule.load(tmp_path / "index", device=device), np.arange(len(data)) > 0
            index.remove(rows=0)
            injected = ferrule.OutOfMemoryError("injected")
            simulator.fail("allocate", skip=failing, times=2, error=injected)  # one is retried
            try:
                index.add(new)
            except ferrule.OutOfMemoryError:
                live[1100:] = False
            outcomes.add(len(index))
            for _ in range(2):  # the failure may still be to come
                with contextlib.suppress(ferrule.OutOfMemoryError):
                    found = index.search(queries, **kind.knob)
            assert checked_recall(found, data, queries, mask=live) > 0.7 and len(index) == sum(live)
            injected.__traceback__ = injected.__context__ = None
            index.close()
    assert outcomes == {1099, len(data) - 1}


@every_kind
def test_without_memory_a_change_is_refused_or_waits_to_be_tidied(kind):
    data, queries = embeddings(30000, 3)
    with ferrule.Device("cpu") as device:
        index, live = kind.build(data[:2000], device, memory="1500KiB"), np.ones(2000, bool)
        if "code_bytes" not in kind.settings:  # whose rows are on the host
            with pytest.raises(ferrule.InputError, match="too little"):
                index.add(data[2000:])
        index._limit = index.device_bytes + 30_000
        index._spare_memory, live[:900] = 30_000, False
        with pytest.warns(RuntimeWarning, match="until there is memory"):
            assert index.remove(rows=range(900)) == 900
        found = index.search(queries, memory="8MiB", **kind.knob)
        assert checked_recall(found, data[:2000], queries, mask=live) > 0.8


@every_kind
def test_rows_of_another_type_are_never_rounded(kind):
    data, queries = embeddings(320, 3)
    index, data = kind.build(data[:300], "cpu"), data.astype(np.float64)
    with warnings.catch_warnings(action="error"):
        index.add(data[300:310].tolist())
    data[310:] += 1e-9
    with pytest.warns(RuntimeWarning, match="now holds all rows as float64"):
        index.add(data[310:])
    assert index.search(data[315], 1).distances[0, 0] == 0
    assert_exact(index.search(queries), data, queries, 10, "euclidean")


@every_kind
def test_the_memory_of_removed_rows_comes_back(device, kind):
    data, _ = embeddings(1500, 0)
    index = kind.build(data, device)
    for start in range(0, 1200, 100):
        index.remove(rows=range(start, start + 100))
    device.synchronize()
    held = device.pool.used
    fresh = kind.build(data[1200:], device)
    device.synchronize()
    assert held <= 1.3 * (device.pool.used - held) + 8 * len(fresh)


@every_kind
def test_a_search_beside_a_change_sees_it_whole_or_not_at_all(device, kind):
    data, _ = embeddings(1100, 0)
    index, stop = built(kind, data, 1100, device), threading.Event()

    def search():
        seen = set()
        while not stop.is_set():
            table = index.search(data[0], 200, where=pc.field("tenant") == 0).to_arrow()
            assert sorted(table["neighbor_id"].to_pylist()) == sorted(wanted["id"].to_pylist())
            seen.add(min(table["neighbor"].to_pylist()))
        return seen

    wanted = documents(data, range(0, 1100, 7))
    with ThreadPoolExecutor(4) as threads, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        searches = [threads.submit(search) for _ in range(2)]
        ranges = list(threads.map(lambda _: index.add(wanted, replace=True), range(4)))
    assert sorted(row for own in ranges for row in own) == list(range(1100, 1100 + 4 * len(wanted)))
    assert searches[0].result() | searches[1].result() <= {0, *(own.start for own in ranges)}


@every_kind
def test_additions_in_a_row_are_quantized_once(device, kind, monkeypatch):
    data, _ = embeddings(2020, 0)
    with kind.build(data[:2000], device) as index:
        sizes, quantize = [], segment._quantized
        monkeypatch.setattr(
            segment, "_quantized", lambda *given: sizes.append(given[1].count) or quantize(*given)
        )
        for row in data[2000:]:
            index.add(row[None])
        for _ in range(2):
            found = index.search(data[2000:], 1, **kind.knob)
            assert found.indices[:, 0].tolist() == list(range(2000, 2020))
    assert sizes == [20]


@every_kind
def test_a_removed_row_leaves_its_copies_in_the_index(device, kind):
    data, _ = embeddings(2000, 0)
    data[1000:1200] = data[1200:1400] = data[:200]
    with kind.build(data, device) as index:
        for first, gone in ((1000, range(100)), (1200, range(1000, 1100))):
            index.remove(rows=gone)
            for count in (1, 100):
                found = index.search(data[:count], 1, **kind.knob).indices[:, 0]
                assert not np.isin(found, gone).any()
                assert (found == first + np.arange(count)).mean() > 0.9
        others = np.arange(2000) // 100 != 12
        found = index.search(data[:100], 5, where=others, **kind.knob)
    assert (found.distances > 0).all()
