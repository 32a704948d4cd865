"""Every kind of index under filters that depend on the query, and with excluded pairs."""

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.algorithms.index import post_filter
from tests.algorithms.filtering import mask_of, table
from tests.algorithms.index.kinds import (
    KINDS,
    approximate_kinds,
    checked_recall,
    embeddings,
    every_kind,
)
from tests.algorithms.reference import all_distances, assert_exact


def kept(rows, first=0, **columns):
    names = [f"row {number}" for number in range(first, first + len(rows))]
    return ferrule.vectors(table(rows, name=names, **columns), id="name", keep=[*columns])


@every_kind
@pytest.mark.parametrize("count", [1, 40])
def test_a_changed_index_gives_each_tenant_all_it_has(device, kind, count):
    rows, queries = embeddings(1500, count)
    tenant, asked = np.sqrt(np.arange(1500) * 7 % 1500).astype(int), np.arange(count) + 1
    day, until = np.arange(1500) % 9, np.arange(count) % 5 + 5
    tenant = np.ma.array(tenant, mask=np.arange(1500) % 50 == 1)
    present = (np.arange(1500) % 3 > 0) & (np.arange(1500) != 1451)
    own = {"tenant": pa.array(tenant).cast(pa.string()), "day": day}
    with kind.build(kept(rows[:1400], **{n: c[:1400] for n, c in own.items()}), device) as index:
        index.remove(rows=np.flatnonzero(~present[:1400]))
        index.add(kept(rows[1400:], 1400, **{n: c[1400:] for n, c in own.items()}))
        index.remove(rows=np.flatnonzero(~present))
        mask = mask_of(tenant, "=", asked) & mask_of(day, "<", until) & present
        exclude = np.concatenate([np.argwhere(mask)[::4], [[0, 0], [0, 1451]]])
        mask[*exclude.T] = False
        questions = table(queries, tenant=asked.astype(str), until=until)
        where = ["tenant = query.tenant", "day < query.until"]
        by_id = {"query": exclude[:-2, 0], "neighbor_id": [f"row {n}" for n in exclude[:-2, 1]]}
        for pairs in (exclude, by_id):
            found = index.search(questions, 8, where=where, exclude=pairs, **kind.knob)
            assert_exact(found, rows, queries, 8, "euclidean", mask)


def test_an_exact_index_remembers_its_rows_in_the_order_of_a_column(device, monkeypatch):
    monkeypatch.setattr("ferrule.algorithms.exact.join._QUANTIZING_QUERIES", {"cpu": 70, "gpu": 70})
    rows, queries = embeddings(4200, 150, width=4, hidden=4)
    own = {"a": np.arange(4200) % 40, "b": np.arange(4200) // 100}
    with KINDS["exact"].build(kept(rows, **own), device) as index:
        built, sizes = index.device_bytes, []
        for step, (name, sign) in enumerate(
            zip("aaabba", ["=", "=", "!=", "!=", "<", "<"], strict=True)
        ):
            asked = (np.arange(150) + step) % 41
            found = index.search(table(queries, q=asked), 2, where=f"{name} {sign} query.q")
            assert_exact(found, rows, queries, 2, "euclidean", mask_of(own[name], sign, asked))
            sizes.append(index.device_bytes)
        assert built < sizes[0] == sizes[1] and sizes[2] == sizes[-1]


@pytest.fixture
def costly_scans(monkeypatch):
    """As for a large index."""
    for kind in ("cpu", "gpu"):
        monkeypatch.setitem(post_filter._COSTS, kind, post_filter._Costs(0, 0, 1))


@approximate_kinds
@pytest.mark.usefixtures("costly_scans")
def test_a_few_queries_walk_unless_their_mask_passes_few_rows(device, kind):
    rows, queries = embeddings(20_000, 20)
    with kind.build(rows, device) as index:
        for mask, walks in ((rows[:, 0] > -1, True), (np.arange(len(rows)) % 50 == 0, False)):
            found = index.search(queries, 5, where=mask, recall=0.8)
            assert checked_recall(found, rows, queries, mask=mask) >= 0.8
            assert (found.tuning.value is not None) == walks


@approximate_kinds
@pytest.mark.usefixtures("costly_scans")
@pytest.mark.parametrize("how", ["where", "exclude"])
def test_the_recall_holds_for_the_rows_that_pass(device, kind, how):
    rows, queries = embeddings(6000, 100)
    queries[7] = np.nan
    distances = all_distances(rows, queries, "euclidean")
    # A document is a cell of space, so its rows are the nearest to its queries. One is very large.
    doc, asked = (
        all_distances(rows[:600], side, "euclidean").argmin(1) for side in (rows, queries)
    )
    for keys, side in ((doc, rows), (asked, queries)):
        keys[side[:, 0] > np.quantile(rows[:, 0], 0.95)] = -1
    mask = mask_of(doc, "!=", asked)
    if how == "exclude":
        mask = ~(distances <= np.sort(distances)[:, 4:5])
    given = {"where": "doc != query.doc"} if how == "where" else {"exclude": np.argwhere(~mask)}
    questions = ferrule.vectors(table(queries, doc=asked), invalid="skip")
    with kind.build(kept(rows, doc=doc), device) as index:
        with pytest.warns(ferrule.SkippedRowsWarning, match="1 invalid row"):
            found = index.search(questions, 5, **given, recall=0.8)
        with pytest.warns(ferrule.SkippedRowsWarning):
            assert index.search(questions, 5, **given, **kind.knob).tuning.value is not None
    assert (found.indices[7] == -1).all()
    indices, distances, mask = (np.delete(a, 7, 0) for a in (found.indices, distances, mask))
    assert (indices >= 0).all() and np.take_along_axis(mask, indices, 1).all()
    true = np.take_along_axis(distances, indices, 1)
    np.testing.assert_allclose(np.delete(found.distances, 7, 0), true, rtol=1e-12)
    assert np.mean(true <= np.sort(np.where(mask, distances, np.inf))[:, 4:5]) >= 0.8
