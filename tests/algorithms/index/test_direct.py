"""The CPU's short path gives the general path's answers, and is safe beside other threads."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.algorithms.index.base import Index
from tests.algorithms.index.kinds import KINDS, approximate_kinds, embeddings
from tests.algorithms.reference import assert_same


def short(index, *arguments, **named):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Index, "_run_search", lambda *_, **__: pytest.fail("it took the long way"))
        return index.search(*arguments, **named)


def general(index, *arguments, **named):
    return index.search(*arguments, **named, progress=lambda *_: None)


def assert_alike(index, queries, **knob):
    expected, found = general(index, queries, 4, **knob), short(index, queries, 4, **knob)
    assert_same(found, expected)
    assert found.tuning == expected.tuning and found.to_arrow() == expected.to_arrow()


@approximate_kinds
def test_arrays_of_any_layout(kind):
    data, queries = embeddings(500, 40)
    index = kind.build(data, "cpu", metric="cosine")
    for own in queries[0], queries[:1], queries.astype(np.float16), np.asfortranarray(queries)[::3]:
        assert_alike(index, own, **kind.knob)
    swapped = queries.astype(">f4")
    assert_same(index.search(swapped, **kind.knob), short(index, queries, **kind.knob))


@approximate_kinds
def test_it_follows_changes_and_names_the_rows(kind):
    data, queries = embeddings(900, 6)

    def table(vectors, first):
        numbers = np.arange(first, first + len(vectors))
        columns = {"vector": vectors.tolist(), "id": numbers * 7, "note": numbers.astype(str)}
        return ferrule.vectors(pa.table(columns), id="id", keep=["note"])

    index = kind.build(table(data, 0), "cpu")
    assert_alike(index, queries, **kind.knob)
    index.remove(rows=index.search(queries, 1, **kind.knob).indices[:, 0])
    assert_alike(index, queries, **kind.knob)
    added = index.add(table(queries, 900))
    assert_alike(index, queries, **kind.knob)
    assert short(index, queries, 1, **kind.knob).indices[:, 0].tolist() == list(added)
    index.remove(rows=np.arange(600))  # so that the rest are moved
    assert_alike(index, queries, **kind.knob)


def test_a_calibrated_recall_takes_it():
    data, queries = embeddings(9000, 300)
    index = KINDS["graph"].build(data, "cpu")
    for part in np.split(queries, 10):  # the first queries are checked against exact search
        index.search(part, 4)
    assert_alike(index, queries[0])
    assert short(index, queries[0], 4).tuning.setting == "beam"


@approximate_kinds
def test_bad_queries_get_the_usual_errors(kind):
    data, queries = embeddings(300, 2)
    index = kind.build(data, "cpu")
    with pytest.raises(ferrule.InputError, match="width"):
        index.search(queries[:, 1:], **kind.knob)
    with pytest.raises(ferrule.OwnershipError):
        index.search(queries, device="cuda", **kind.knob)
    queries[1, 0] = np.nan
    with pytest.raises(ferrule.InputError, match=r"row 1 .*NaN"):
        index.search(queries, **kind.knob)


@approximate_kinds
def test_closing_frees_what_was_prepared(kind):
    data, queries = embeddings(300, 1)
    index = kind.build(data, "cpu")
    short(index, queries, **kind.knob)
    rows = weakref.ref(index._open("search").main.rows.values)
    index.close()
    assert rows() is None


@pytest.mark.parametrize("closed", ["index", "device"])
@approximate_kinds
def test_a_search_under_way_survives_a_close(kind, closed, monkeypatch):
    data, queries = embeddings(2000, 3)
    device = ferrule.Device("cpu")
    index = kind.build(data, device)
    expected, prepared = short(index, queries, **kind.knob), index._open("search").prepared
    ((key, (search, ids)),) = prepared.items()
    inside, done = threading.Event(), threading.Event()

    def paused(*arguments, run=search.run):
        inside.set()
        done.wait()
        return run(*arguments)

    prepared[key] = search._replace(run=paused), ids
    del search, prepared
    with device, ThreadPoolExecutor(1) as other:
        found = other.submit(index.search, queries, **kind.knob)
        inside.wait()
        (index if closed == "index" else device).close()
        litter = [np.full(size, -1) for size in (data.size // 2, data.size // 8, 16_000) * 8]
        done.set()
        assert_same(found.result(), expected)
        del litter
    with pytest.raises(ferrule.ClosedError):
        index.search(queries, **kind.knob)
